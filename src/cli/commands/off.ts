import { defineCommand } from "../../client/command.ts";
import { paceOf, stoppingOptions, targetOptions } from "../daemons/options.ts";
import { sendOrder } from "../daemons/send.ts";

const TITLE_ENDINGS = { peaceful: "-Peacefully", graceful: "", fast: "-Fast" };

export const command = defineCommand({
  summary: "Stop a machine's daemons, or one of them",
  operands: "[HOST]...",
  details:
    "Without -master, condor_master keeps running, so that condor_on works. The command does not wait for jobs to end, " +
    "and a second condor_off can make the stop faster.",
  options: {
    ...targetOptions,
    graceful: {
      help: "Give jobs their kill signal and their vacate time, which is the default",
      shortest: 1,
      aliases: { "force-graceful": 2 },
    },
    fast: { help: "Kill jobs at once", shortest: 1 },
    peaceful: { help: "Start no more jobs, and let running jobs finish", shortest: 2 },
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
