import { resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import { IMPORT_PID, startInBackground } from "../cli/background-pool.ts";
import { defineCommand } from "../client/command.ts";
import { loadConfig } from "../os/config.ts";
import { reportStart } from "../os/daemon/process.ts";
import type { Supervisor } from "../supervisor/supervisor.ts";
import { supervise } from "./supervise.ts";

const IMPORT_WATCH_MS = 200;

export const command = defineCommand({
  summary: "Start the daemons in DAEMON_LIST, and keep them running",
  details:
    "SIGTERM stops the jobs gracefully and then the daemons; SIGQUIT does so at once. " +
    "SIGUSR2 stops only the daemons, and the next condor_master adopts the jobs. SIGHUP acts like condor_reconfig. " +
    "In the background, the command returns when every daemon is up.",
  options: {
    foreground: { help: "Stay in the foreground", shortest: 1 },
    background: { help: "Go into the background, which is the default", shortest: 1 },
    terminal: { help: "Stay in the foreground and log to standard output", shortest: 1 },
    config: { help: "Read this file instead of the one that CONDOR_CONFIG names", values: ["FILE"], shortest: 1 },
    pidfile: { help: "Write the supervisor's process id to this file", values: ["FILE"], shortest: 2 },
    runfor: { help: "Stop gracefully after this long", values: ["MINUTES"], shortest: 1 },
    kill: { help: "send SIGTERM to the process in the file yourself", shortest: 1, unsupported: true },
    "local-name": { help: "give each supervisor a config file of its own", shortest: 3, unsupported: true },
    log: { help: "set LOG in the configuration, or _CONDOR_LOG in the environment", shortest: 1, unsupported: true },
    dynamic: { help: "give each supervisor a LOCAL_DIR of its own", shortest: 1, unsupported: true },
  },
  async run(args) {
    const configFile = args.value("config");
    if (configFile) process.env.CONDOR_CONFIG = resolve(configFile);
    const minutes = args.integer("runfor", 1);
    if (!args.has("foreground") && !args.has("terminal")) {
      await startInBackground(
        loadConfig({ subsystem: "MASTER" }),
        args.given.flatMap(({ name, values }) => [`-${name}`, ...values]),
      );
      return 0;
    }
    try {
      const status = await supervise({
        logToTerminal: args.has("terminal"),
        pidFile: args.value("pidfile"),
        lifetimeMs: minutes && 60_000 * minutes,
        prepare: stopWithImport,
      });
      return process.exit(status);
    } catch (error) {
      if (error instanceof UserError) reportStart(error.message);
      throw error;
    }
  },
});

/** An import's own daemons run no job, so they must not stay behind and pass for the pool. */
function stopWithImport(supervisor: Supervisor): void {
  const parent = process.env[IMPORT_PID];
  if (parent === undefined) return;
  const watch = setInterval(() => {
    if (process.ppid === Number(parent)) return;
    clearInterval(watch);
    supervisor.shutDown("graceful");
  }, IMPORT_WATCH_MS);
}
