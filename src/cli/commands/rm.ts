import { defineCommand } from "../../client/command.ts";
import { ACTION_OPTIONS, actOnJobs } from "../jobs/actions.ts";
import { JOB_STATUS } from "../jobs/status.ts";
import { TARGET_OPERANDS } from "../jobs/targets.ts";

export const command = defineCommand({
  summary: "Remove jobs from the queue, and stop any that are running",
  operands: TARGET_OPERANDS,
  options: {
    ...ACTION_OPTIONS,
    forcex: { help: "Drop jobs that are already removed but still listed", shortest: 1 },
    held: { help: "Only held jobs", shortest: 4, aliases: { hold: 2 } },
    transfer: { help: "a removed job's output is not fetched; leave the option out", shortest: 2, unsupported: true },
  },
  run: (args) =>
    actOnJobs(args, {
      action: args.has("forcex") ? "forceRemove" : "remove",
      onlyIf: args.has("held") ? `JobStatus == ${JOB_STATUS.held}` : undefined,
    }),
});
