import type { Arguments, Command, Option } from "../../client/command.ts";
import { ACTION_OPTIONS, actOnJobs, type JobCommand } from "../jobs/actions.ts";
import { JOB_STATUS } from "../jobs/status.ts";
import { TARGET_OPERANDS } from "../jobs/targets.ts";

function acting(
  summary: string,
  commandOf: (args: Arguments) => JobCommand,
  own: Record<string, Option> = {},
): Command {
  const options = { ...ACTION_OPTIONS, ...own };
  return { summary, operands: TARGET_OPERANDS, options, run: (args) => actOnJobs(args, commandOf(args)) };
}

export const rm = acting(
  "Remove jobs from the queue, and stop any that are running",
  (args) => ({
    action: args.has("forcex") ? "forceRemove" : "remove",
    onlyIf: args.has("held") ? `JobStatus == ${JOB_STATUS.held}` : undefined,
  }),
  {
    forcex: { help: "Drop jobs that are already removed but still listed", shortest: 1 },
    held: { help: "Only held jobs", shortest: 4, aliases: { hold: 2 } },
    transfer: { help: "a removed job's output is not fetched; leave the option out", shortest: 2, unsupported: true },
  },
);

export const hold = acting(
  "Keep jobs from running until they are released, and stop any that are running",
  (args) => ({ action: "hold", subcode: args.integer("subcode") }),
  { subcode: { help: "Set HoldReasonSubCode", values: ["N"], shortest: 1 } },
);

export const release = acting("Let held jobs run again", () => ({ action: "release" }));

export const suspend = acting("Pause running jobs in their slots, until condor_continue", () => ({
  action: "suspend",
}));

export const resume = acting("Resume jobs that condor_suspend has paused", () => ({ action: "continue" }));

export const vacateJob = acting(
  "Stop running jobs and put them back in the queue",
  (args) => ({ action: args.has("fast") ? "vacateFast" : "vacate" }),
  { fast: { help: "Kill them now, without their kill signal and vacate time", shortest: 1 } },
);
