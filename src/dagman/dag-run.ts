import type { Connection } from "../client/pool.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import type { Journal } from "./journal.ts";
import type { DagRequest } from "./load.ts";
import type { OwnJob } from "./own-job.ts";
import type { Report } from "./report.ts";
import type { RetryPauses } from "./retry-pauses.ts";
import type { RunFiles } from "./run-files.ts";
import type { DagSettings } from "./settings.ts";
import type { NodeJobs } from "./workflow/node-jobs.ts";
import type { Workflow } from "./workflow/workflow.ts";

/** What the parts of a running `condor_dagman` share. */
export interface DagRun extends DagRequest {
  /** Where the DAG runs. The process moves to a node's folder to read its submit file, so all other paths are absolute. */
  readonly folder: string;
  readonly files: RunFiles;
  readonly settings: DagSettings;
  readonly workflow: Workflow;
  readonly jobs: NodeJobs;
  readonly pauses: RetryPauses;
  readonly journal: Journal;
  readonly report: Report;
  readonly queue: Connection<QueueRequest>;
  /** Absent if `condor_dagman` was started by hand. */
  readonly ownJob?: OwnJob;
}
