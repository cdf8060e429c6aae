import { defineCommand } from "../../client/command.ts";
import { ACTION_OPTIONS, actOnJobs } from "../jobs/actions.ts";
import { JOB_STATUS } from "../jobs/status.ts";
import { TARGET_OPERANDS } from "../jobs/targets.ts";

export const rm = defineCommand({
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

export const hold = defineCommand({
  summary: "Keep jobs from running until they are released, and stop any that are running",
  operands: TARGET_OPERANDS,
  options: {
    ...ACTION_OPTIONS,
    subcode: { help: "Set HoldReasonSubCode", values: ["N"], shortest: 1 },
  },
  run: (args) => actOnJobs(args, { action: "hold", subcode: args.integer("subcode") }),
});

export const release = defineCommand({
  summary: "Let held jobs run again",
  operands: TARGET_OPERANDS,
  options: ACTION_OPTIONS,
  run: (args) => actOnJobs(args, { action: "release" }),
});

export const suspend = defineCommand({
  summary: "Pause running jobs in their slots, until condor_continue",
  operands: TARGET_OPERANDS,
  options: ACTION_OPTIONS,
  run: (args) => actOnJobs(args, { action: "suspend" }),
});

export const resume = defineCommand({
  summary: "Resume jobs that condor_suspend has paused",
  operands: TARGET_OPERANDS,
  options: ACTION_OPTIONS,
  run: (args) => actOnJobs(args, { action: "continue" }),
});

export const vacateJob = defineCommand({
  summary: "Stop running jobs and put them back in the queue",
  operands: TARGET_OPERANDS,
  options: {
    ...ACTION_OPTIONS,
    fast: { help: "Kill them now, without their kill signal and vacate time", shortest: 1 },
  },
  run: (args) => actOnJobs(args, { action: args.has("fast") ? "vacateFast" : "vacate" }),
});
