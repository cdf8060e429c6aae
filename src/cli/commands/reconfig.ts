import { defineCommand } from "../../client/command.ts";
import { targetOptions } from "../daemons/options.ts";
import { sendOrder } from "../daemons/send.ts";

export const command = defineCommand({
  summary: "Make running daemons reread their configuration",
  operands: "[HOST]...",
  details:
    "It returns when the new settings are in force, and names the changed knobs that need a restart. A daemon that " +
    "finds an error keeps its last good settings; the command then names the error, and its exit status is 1.",
  options: { ...targetOptions, full: { help: "Reread everything, which is always done", shortest: 2 } },
  run: (args) => sendOrder(args, (daemon) => ({ title: "Reconfig", request: { kind: "reconfig", daemon } })),
});
