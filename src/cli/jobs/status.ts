import { Status } from "../../core/queue/job.ts";

/** Ads from files may also hold the two statuses that only HTCondor gives. */
export const JOB_STATUS = { ...Status, transferringOutput: 6, suspended: 7 } as const;
