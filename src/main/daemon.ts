import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { invariant, messageOf, UserError } from "../base/errors.ts";
import { loadDaemonConfig } from "../host/daemon-config.ts";
import { openLog } from "../host/daemon-log.ts";
import { reportStart } from "../host/daemon-process.ts";
import { ensureFolder } from "../host/folders.ts";
import { claimPidFile, holderOf, signalIfAlive } from "../host/pid-file.ts";
import { DAEMON_NAMES, ROLES, type Role } from "../supervisor/roles.ts";
import type { Pace } from "../supervisor/supervisor.ts";
import type { RunningRole, StartRole } from "./roles/running-role.ts";

const STARTERS: Readonly<Record<Role, () => Promise<{ start: StartRole }>>> = {
  manager: () => import("./roles/manager.ts"),
  access: () => import("./roles/access.ts"),
  agent: () => import("./roles/agent.ts"),
};

const TAKEOVER_ATTEMPTS = 500;
const TAKEOVER_PAUSE_MS = 20;

/** The process of one role. Its standard output is its log. */
function main(role: Role): void {
  const log = openLog(role);
  const [subsystem] = DAEMON_NAMES[role];
  const running = (async (): Promise<RunningRole> => {
    const config = loadDaemonConfig(subsystem);
    await takeOver(join(ensureFolder(config, "LOCK"), `kuntur-${role}.pid`));
    return (await STARTERS[role]()).start(config, log);
  })().catch((error: unknown) => {
    if (!(error instanceof UserError)) throw error;
    log.error({ problem: error.message }, "cannot start");
    reportStart(error.message);
    process.exit(1);
  });

  const reconfigure = async (): Promise<void> => {
    try {
      (await running).reconfigure(loadDaemonConfig(subsystem));
      log.info({}, "reconfigured");
    } catch (error) {
      log.error({ problem: messageOf(error) }, "the configuration has an error, so the last good settings stay");
    }
  };
  const shutDown = async (pace: Pace): Promise<void> => {
    await (await running).shutDown(pace);
    log.info({ pace }, "stopped");
    process.exit(0);
  };
  process.on("SIGHUP", () => void reconfigure());
  process.on("SIGTERM", () => void shutDown("graceful"));
  process.on("SIGQUIT", () => void shutDown("fast"));
  // A terminal sends this to all the roles at once, but they must stop in the supervisor's order.
  process.on("SIGINT", () => {});
  void running.then(() => {
    log.info({}, "started");
    reportStart();
  });
}

/** Roles outlive a supervisor that is killed. Those of the next one replace them, which costs no job. */
async function takeOver(pidFile: string): Promise<void> {
  for (let attempt = 0; !claimPidFile(pidFile); attempt++) {
    if (attempt === TAKEOVER_ATTEMPTS) {
      throw new UserError({
        code: "already-running",
        problem: `another process holds ${pidFile}`,
        cure: "end it first",
      });
    }
    const holder = holderOf(pidFile);
    if (holder !== undefined) signalIfAlive(holder, "SIGKILL");
    await sleep(TAKEOVER_PAUSE_MS);
  }
}

const role = ROLES.find((name) => name === process.argv[2]);
invariant(role, "the supervisor names a role");
main(role);
