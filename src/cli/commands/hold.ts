import { defineCommand } from "../../client/command.ts";
import { ACTION_OPTIONS, actOnJobs } from "../jobs/actions.ts";
import { TARGET_OPERANDS } from "../jobs/targets.ts";

export const command = defineCommand({
  summary: "Keep jobs from running until they are released, and stop any that are running",
  operands: TARGET_OPERANDS,
  options: {
    ...ACTION_OPTIONS,
    subcode: { help: "Set HoldReasonSubCode", values: ["N"], shortest: 1 },
  },
  run: (args) => actOnJobs(args, { action: "hold", subcode: args.integer("subcode") }),
});
