import { defineCommand } from "../../client/command.ts";
import { ACTION_OPTIONS, actOnJobs } from "../jobs/actions.ts";
import { TARGET_OPERANDS } from "../jobs/targets.ts";

export const command = defineCommand({
  summary: "Resume jobs that condor_suspend has paused",
  operands: TARGET_OPERANDS,
  options: ACTION_OPTIONS,
  run: (args) => actOnJobs(args, { action: "continue" }),
});
