import { rmSync, writeFileSync } from "node:fs";
import { messageOf, UserError } from "../base/errors.ts";
import { KUNTUR_VERSION } from "../base/version.ts";
import { systemClock } from "../host/clock.ts";
import { loadDaemonConfig } from "../host/daemon-config.ts";
import { openLog } from "../host/daemon-log.ts";
import { reportStart, spawnDaemon } from "../host/daemon-process.ts";
import { ensureFolder, logFileOf } from "../host/folders.ts";
import { distFile } from "../host/paths.ts";
import { claimPidFile, holderOf } from "../host/pid-file.ts";
import { supervisorPidFile } from "../host/pool-account.ts";
import { becomeSubreaper, reapOrphans } from "../host/system.ts";
import type { Config } from "../languages/config/index.ts";
import { DAEMON_NAMES, type Role } from "../supervisor/roles.ts";
import { type Pace, type RoleProcess, Supervisor } from "../supervisor/supervisor.ts";

export interface SuperviseOptions {
  readonly logToTerminal: boolean;
  /** A further file to write the process id to. */
  readonly pidFile?: string;
  readonly lifetimeMs?: number;
}

const SIGNALS = { graceful: "SIGTERM", fast: "SIGQUIT", reconfigure: "SIGHUP", kill: "SIGKILL" } as const;

/** Makes this process the supervisor. Resolves when it has been told to stop, and everything has. */
export async function supervise({ logToTerminal, pidFile, lifetimeMs }: SuperviseOptions): Promise<void> {
  let config = loadDaemonConfig("MASTER");
  const ownPidFile = claimSupervision(config);
  const log = openLog("supervisor", logToTerminal ? undefined : logFileOf(config, "MASTER"));
  const children = new Set<number>();
  const launch = (role: Role): RoleProcess => {
    const outputFile = logToTerminal ? undefined : logFileOf(config, DAEMON_NAMES[role][0]);
    const { child, ready, exited } = spawnDaemon([distFile("daemon.cjs"), role], { outputFile });
    const { pid = 0 } = child;
    children.add(pid);
    void exited.then(() => children.delete(pid));
    return { ready, exited, tell: (order) => void child.kill(SIGNALS[order]) };
  };
  const supervisor = new Supervisor({ config, clock: systemClock, log, launch });

  // The shims of an agent that dies come here rather than to init, and so stay within the pool's process tree.
  becomeSubreaper();
  process.on("SIGCHLD", () => reapOrphans([...children]));
  process.on("SIGHUP", () => {
    try {
      config = loadDaemonConfig("MASTER");
      supervisor.reconfigure(config);
    } catch (error) {
      log.error({ problem: messageOf(error) }, "the configuration has an error, so the last good settings stay");
    }
  });
  const stopped = new Promise<void>((resolve) => {
    const stop = (pace: Pace): void => resolve(supervisor.shutDown(pace));
    process.on("SIGTERM", () => stop("graceful"));
    process.on("SIGQUIT", () => stop("fast"));
    process.on("SIGINT", () => stop("fast"));
    if (lifetimeMs !== undefined) systemClock.after(lifetimeMs, () => stop("graceful"));
  });

  const idle = setInterval(() => {}, 2 ** 30);
  try {
    if (pidFile) writePidFile(pidFile);
    await supervisor.start();
    log.info({ version: KUNTUR_VERSION }, "started");
    reportStart();
    await stopped;
    log.info({}, "stopped");
  } finally {
    clearInterval(idle);
    rmSync(ownPidFile, { force: true });
  }
}

function claimSupervision(config: Config): string {
  ensureFolder(config, "LOCK");
  const path = supervisorPidFile(config);
  if (claimPidFile(path)) return path;
  throw new UserError({
    code: "already-running",
    problem: `a condor_master is running already, as process ${holderOf(path) ?? "unknown"}`,
    cure: "stop it with SIGTERM first, or give this one another LOCAL_DIR",
  });
}

function writePidFile(path: string): void {
  try {
    writeFileSync(path, `${process.pid}\n`);
  } catch (error) {
    throw new UserError({
      code: "bad-pid-file",
      problem: messageOf(error),
      cure: "give -pidfile a file that can be written",
    });
  }
}
