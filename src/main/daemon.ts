import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { invariant, UserError } from "../base/errors.ts";
import { linkToParent } from "../net/daemon-link.ts";
import { loadDaemonConfig, persistKnob } from "../os/daemon/config.ts";
import { type DaemonLog, openDaemonLog } from "../os/daemon/log.ts";
import { takeOutputFile } from "../os/daemon/process.ts";
import { ensureFolder } from "../os/folders.ts";
import { claimPidFile, holderOf, keepFile, signalIfAlive } from "../os/pid-file.ts";
import type { FromRole, Leaving } from "../protocol/role-messages.ts";
import { LiveConfig } from "../supervisor/live-config.ts";
import { obeySupervisor, type StartedRole, type StartRole } from "../supervisor/role-process.ts";
import { MAIN_DAEMON, ROLES, type Role } from "../supervisor/roles.ts";
import { enterJobsUnit } from "./jobs-unit.ts";
import { claimStore, requireFirstManager } from "./store-location.ts";

const STARTERS: Readonly<Record<Role, () => Promise<{ start: StartRole }>>> = {
  manager: () => import("./roles/manager.ts"),
  access: () => import("./roles/access.ts"),
  agent: () => import("./roles/agent.ts"),
};

const TAKEOVER_ATTEMPTS = 500;
const TAKEOVER_PAUSE_MS = 20;

/** The process of one role. Its standard output is its log. */
function main(role: Role, switchedOff: readonly string[]): void {
  const output = openDaemonLog(role, MAIN_DAEMON[role], takeOutputFile(), true);
  const { log } = output;
  const supervisor = linkToParent<FromRole>();
  const leave = (why: Leaving): void => supervisor.send({ kind: "leave", ...why });
  const started = start(role, output, switchedOff, leave).catch((error: unknown) => {
    if (!(error instanceof UserError)) throw error;
    log.error({ problem: error.message }, "cannot start");
    supervisor.send({ kind: "gaveUp", problem: error.message });
    supervisor.close();
    process.exit(1);
  });
  const { stop, answer } = obeySupervisor(role, supervisor, started, log, () => process.exit(0));
  process.on("SIGHUP", () => void answer({ kind: "reconfigure" }).catch(ignore));
  process.on("SIGTERM", () => void stop("graceful"));
  process.on("SIGQUIT", () => void stop("fast"));
  // A terminal sends this to all the roles at once, but they must stop in the supervisor's order.
  process.on("SIGINT", ignore);
}

async function start(
  role: Role,
  output: DaemonLog,
  switchedOff: readonly string[],
  leave: (why: Leaving) => void,
): Promise<StartedRole> {
  const { log } = output;
  const config = new LiveConfig(
    { role, load: (runtime) => loadDaemonConfig(MAIN_DAEMON[role], runtime), persist: persistKnob },
    log,
  );
  if (role === "manager") await requireFirstManager(config.current);
  else enterJobsUnit(log);
  // Roles outlive their supervisor, so each renews the claim on the store.
  (await claimStore(config.current))?.keep(log);
  await takeOver(join(ensureFolder(config.current, "LOCK"), `kuntur-${role}.pid`));
  output.takeOver(() => config.current);
  config.logWarnings();
  return { config, running: await (await STARTERS[role]()).start(config.current, log, switchedOff, leave) };
}

/** Roles outlive a supervisor that is killed. The next supervisor's roles replace them, and the jobs keep running. */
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
  keepFile(pidFile, claimPidFile);
}

function ignore(): void {}

const [name, ...switchedOff] = process.argv.slice(2);
const role = ROLES.find((candidate) => candidate === name);
invariant(role, "the supervisor names a role");
main(role, switchedOff);
