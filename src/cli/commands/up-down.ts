import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { defineCommand } from "../../client/command.ts";
import { loadConfig } from "../../os/config.ts";
import { signalIfAlive } from "../../os/pid-file.ts";
import { supervisorPidFile } from "../../os/pool-account.ts";
import { requirePersonalPool, startInBackground, startPersonalPool, supervisorOf } from "../background-pool.ts";
import { JSON_OPTION, narrator, printResult } from "../json.ts";

export const up = defineCommand({
  summary: "Start a personal pool on this machine",
  details:
    "It needs no config file, and reads ~/.condor/user_config if there is one. It accepts no other user, and no other machine " +
    "unless you invite one. Its queue, history and logs are kept in " +
    "$KUNTUR_HOME, by default ~/.local/state/kuntur.",
  options: JSON_OPTION,
  async run(args) {
    const config = loadConfig();
    requirePersonalPool(config, "start that pool with condor_master, or unset CONDOR_CONFIG");
    const started = await startPersonalPool(config);
    const folder = config.string("LOCAL_DIR");
    return printResult(
      args,
      { started, folder },
      `Your pool is ${started ? "up" : "up already"}, with its files in ${folder}.\n` +
        "Submit to it with `kuntur submit` or `kuntur run`, and stop it with `kuntur down`.\n",
    );
  },
});

const POLL_MS = 25;
const POLLS_BEFORE_NOTICE = 120;

export const down = defineCommand({
  summary: "Stop the personal pool",
  details: "Running jobs get their kill signal and go back to the queue. They run again after the next `kuntur up`.",
  options: { fast: { help: "Kill running jobs at once" }, ...JSON_OPTION },
  async run(args) {
    const config = loadConfig();
    requirePersonalPool(config, "stop that pool by sending SIGTERM to its condor_master, or unset CONDOR_CONFIG");
    // Roles and jobs outlive a supervisor that was killed, and only another one can stop them in good order.
    if (supervisorOf(config) === undefined && existsSync(supervisorPidFile(config))) await startInBackground(config);
    const supervisor = supervisorOf(config);
    if (supervisor === undefined) return printResult(args, { stopped: false }, "Your pool is not running.\n");
    signalIfAlive(supervisor, args.has("fast") ? "SIGQUIT" : "SIGTERM");
    for (let polls = 0; supervisorOf(config) === supervisor; polls++) {
      if (polls === POLLS_BEFORE_NOTICE) narrator(args)("Waiting for jobs to stop; `kuntur down --fast` kills them.\n");
      await sleep(POLL_MS);
    }
    return printResult(args, { stopped: true }, "Your pool is down.\n");
  },
});
