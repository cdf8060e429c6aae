import { defineCommand } from "../../client/command.ts";
import { paceOf, stoppingOptions, targetOptions } from "../daemons/options.ts";
import { sendOrder } from "../daemons/send.ts";

const TITLES = { peaceful: "Restart-Peaceful", graceful: "Restart", fast: "Restart-Fast" };

export const command = defineCommand({
  summary: "Restart a machine's daemons, or one of them, and keep the jobs running",
  operands: "[HOST]...",
  details: "If the configuration has an error, the command names it and nothing is restarted.",
  options: {
    ...targetOptions,
    graceful: { help: "Restart now, which is the default", shortest: 1 },
    fast: { help: "The same, since there are no jobs to wait for", shortest: 1 },
    peaceful: { help: "Start no more jobs, and restart when the running jobs have finished", shortest: 2 },
    ...stoppingOptions,
  },
  run(args) {
    const pace = paceOf(args);
    const peaceful = pace === "peaceful";
    return sendOrder(args, (daemon) => ({ title: TITLES[pace], request: { kind: "restart", daemon, peaceful } }));
  },
});
