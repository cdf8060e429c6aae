import { defineCommand } from "../../client/command.ts";
import { paceOf, stoppingOptions, targetOptions } from "../daemons/options.ts";
import { sendOrder } from "../daemons/send.ts";

export const on = defineCommand({
  summary: "Start daemons that condor_off has stopped",
  operands: "[HOST]...",
  details: "It returns when they are up, or says why one cannot start. The machine's condor_master must be running.",
  options: targetOptions,
  run: (args) =>
    sendOrder(args, (daemon) =>
      daemon === undefined || daemon === "master"
        ? { title: "Spawn-All-Daemons", request: { kind: "on" } }
        : { title: "Spawn-Daemon", request: { kind: "on", daemon } },
    ),
});

const TITLE_ENDINGS = { peaceful: "-Peacefully", graceful: "", fast: "-Fast" };

export const off = defineCommand({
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

const RESTART_TITLES = { peaceful: "Restart-Peaceful", graceful: "Restart", fast: "Restart-Fast" };

export const restart = defineCommand({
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
    return sendOrder(args, (daemon) => ({
      title: RESTART_TITLES[pace],
      request: { kind: "restart", daemon, peaceful },
    }));
  },
});

export const reconfig = defineCommand({
  summary: "Make running daemons reread their configuration",
  operands: "[HOST]...",
  details:
    "It returns when the new settings are in force, and names the changed knobs that need a restart. A daemon that " +
    "finds an error keeps its last good settings; the command then names the error, and its exit status is 1.",
  options: { ...targetOptions, full: { help: "Reread everything, which is always done", shortest: 2 } },
  run: (args) => sendOrder(args, (daemon) => ({ title: "Reconfig", request: { kind: "reconfig", daemon } })),
});
