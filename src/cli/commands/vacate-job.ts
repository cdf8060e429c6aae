import { defineCommand } from "../../client/command.ts";
import { ACTION_OPTIONS, actOnJobs } from "../jobs/actions.ts";
import { TARGET_OPERANDS } from "../jobs/targets.ts";

export const command = defineCommand({
  summary: "Stop running jobs and put them back in the queue",
  operands: TARGET_OPERANDS,
  options: {
    ...ACTION_OPTIONS,
    fast: { help: "Kill them now, without their kill signal and vacate time", shortest: 1 },
  },
  run: (args) => actOnJobs(args, { action: args.has("fast") ? "vacateFast" : "vacate" }),
});
