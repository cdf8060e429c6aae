import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { loadConfig } from "../../host/config.ts";
import { signalIfAlive } from "../../host/pid-file.ts";
import { supervisorPidFile } from "../../host/pool-account.ts";
import { requirePersonalPool, startInBackground, supervisorOf } from "../background-pool.ts";
import { defineCommand } from "../command.ts";
import { print } from "../output.ts";

const POLL_MS = 25;
const POLLS_BEFORE_NOTICE = 120;

export const command = defineCommand({
  summary: "Stop the personal pool",
  details: "Running jobs get their kill signal and go back to the queue, which the next `kuntur up` takes up again.",
  options: { fast: { help: "Kill running jobs at once" } },
  async run(args) {
    const config = loadConfig();
    requirePersonalPool(config, "stop that pool by sending SIGTERM to its condor_master, or unset CONDOR_CONFIG");
    // Roles and jobs outlive a supervisor that was killed, and only another one can stop them in good order.
    if (supervisorOf(config) === undefined && existsSync(supervisorPidFile(config))) await startInBackground(config);
    const supervisor = supervisorOf(config);
    if (supervisor === undefined) {
      print("Your pool is not running.\n");
      return 0;
    }
    signalIfAlive(supervisor, args.has("fast") ? "SIGQUIT" : "SIGTERM");
    for (let polls = 0; supervisorOf(config) === supervisor; polls++) {
      if (polls === POLLS_BEFORE_NOTICE) print("Waiting for jobs to stop; `kuntur down --fast` kills them.\n");
      await sleep(POLL_MS);
    }
    print("Your pool is down.\n");
    return 0;
  },
});
