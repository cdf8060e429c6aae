import { defineCommand } from "../../client/command.ts";
import { paceOf, stoppingOptions, targetOptions } from "../daemons/options.ts";
import { sendOrder } from "../daemons/send.ts";

const TITLE_ENDINGS = { peaceful: "-Peacefully", graceful: "", fast: "-Fast" };

export const command = defineCommand({
  summary: "Stop a machine's daemons, or one of them",
  operands: "[HOST]...",
  details:
    "The condor_master stays, for condor_on, unless -master is given. The command does not wait for jobs to end, " +
    "and a later one can make the stop faster.",
  options: {
    ...targetOptions,
    graceful: {
      help: "Give jobs their kill signal and their vacate time, which is the default",
      shortest: 1,
      aliases: { "force-graceful": 2 },
    },
    fast: { help: "Kill jobs at once", shortest: 1 },
    peaceful: { help: "Start no more jobs, and let those that run finish", shortest: 2 },
    ...stoppingOptions,
    annex: { help: "name the machines, or give -constraint", values: ["NAME"], unsupported: true },
  },
  run(args) {
    const pace = paceOf(args);
    return sendOrder(args, (daemon) => ({
      title: `${daemon ? "Kill-Daemon" : "Kill-All-Daemons"}${TITLE_ENDINGS[pace]}`,
      request: { kind: "off", daemon, pace },
    }));
  },
});
