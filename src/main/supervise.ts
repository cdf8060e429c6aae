import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { KUNTUR_VERSION } from "../base/version.ts";
import type { Config } from "../languages/config/index.ts";
import { linkToChild } from "../net/daemon-link.ts";
import { listenLocally } from "../net/local-socket.ts";
import { dialAsRole } from "../net/reach.ts";
import { loadDaemonConfig, persistKnob } from "../os/daemon/config.ts";
import { SupervisorFiles } from "../os/daemon/files.ts";
import { openAuditLog } from "../os/daemon/log.ts";
import { reportStart, spawnNode } from "../os/daemon/process.ts";
import { isPoolAccount } from "../os/pool-account.ts";
import { becomeSubreaper, systemClock as clock, distFile, noteOpenFilesLimit, reapOrphans } from "../os/system.ts";
import { managersOf } from "../protocol/addresses.ts";
import type { Link } from "../protocol/link.ts";
import { Control } from "../supervisor/control.ts";
import { LiveConfig } from "../supervisor/live-config.ts";
import { linkToManager } from "../supervisor/manager-link.ts";
import { MAIN_DAEMON } from "../supervisor/roles.ts";
import { Supervisor } from "../supervisor/supervisor.ts";
import { engineFlagsOf } from "./engine-flags.ts";
import { claimStore, keepHostName, refuseCopyOfRunningPool, requireFirstManager } from "./store-location.ts";
import { serveCommands } from "./supervisor-listener.ts";

export interface SuperviseOptions {
  readonly logToTerminal: boolean;
  /** A further file to write the process id to. */
  readonly pidFile?: string;
  readonly lifetimeMs?: number;
  /** Called before the supervisor starts, to schedule its shutdown. */
  readonly prepare?: (supervisor: Supervisor, log: Log) => void;
}

/** Makes this process the supervisor. Resolves when it has been told to stop and every role has stopped. */
export async function supervise({ logToTerminal, pidFile, lifetimeMs, prepare }: SuperviseOptions): Promise<void> {
  noteOpenFilesLimit();
  const first = loadDaemonConfig("MASTER", []);
  await requireFirstManager(first);
  await refuseCopyOfRunningPool(first);
  // This comes before the pid file, whose lock another host may not see.
  const storeHost = await claimStore(first);
  keepHostName(first);
  // Nobody can guess this name, and so nobody can take it first.
  const address = `supervisor/${randomUUID()}`;
  const files = new SupervisorFiles(address, logToTerminal, () => config.current);
  const { log } = files;
  const config: LiveConfig = new LiveConfig(
    { role: "supervisor", load: (runtime) => loadDaemonConfig("MASTER", runtime), persist: persistKnob },
    log,
  );
  files.moveTo(config.current);
  storeHost?.keep(log);
  let keepsJobs = false;
  try {
    config.logWarnings();
    if (pidFile) writePidFile(pidFile);
    const supervisor = supervisorOf(config, files);
    if (lifetimeMs !== undefined) clock.after(lifetimeMs, () => supervisor.shutDown("graceful"));
    prepare?.(supervisor, log);
    await run(supervisor, config, files);
    keepsJobs = supervisor.isHandingOver;
  } finally {
    // After a hand-over the files stay: they tell commands to wait for the next supervisor.
    if (!keepsJobs) {
      storeHost?.requireStillOwn(log);
      files.remove();
      storeHost?.release();
    }
  }
}

async function run(supervisor: Supervisor, config: LiveConfig, files: SupervisorFiles): Promise<void> {
  const { log, address } = files;
  const startAfresh = (): void => {
    config.startAfresh((next) => {
      files.moveTo(next);
      supervisor.reconfigure(next);
    });
    // The answer to the command may still have to go down the old link.
    clock.soon(() => {
      uplink.close();
      uplink = joinPool(config.current, control, log);
    });
  };
  const control = new Control({
    clock,
    log,
    audit: openAuditLog("supervisor", () => config.current),
    supervisor,
    config,
    startAfresh,
  });
  process.on("SIGHUP", () => void control.answer(undefined, { kind: "reconfig" }).catch(() => {}));
  process.on("SIGTERM", () => supervisor.shutDown("graceful"));
  process.on("SIGUSR2", () => supervisor.shutDown("handOver"));
  process.on("SIGQUIT", () => supervisor.shutDown("fast"));
  process.on("SIGINT", () => supervisor.shutDown("fast"));

  const isTrusted = (uid: number): boolean => isPoolAccount(config.current, uid);
  const server = await listenLocally(address, isTrusted, (link) => serveCommands(link, config, control, log));
  let uplink = joinPool(config.current, control, log);
  try {
    await supervisor.start();
    log.info({ version: KUNTUR_VERSION }, "started");
    reportStart();
    await supervisor.stopped;
    log.info({}, "stopped");
  } finally {
    server.close();
    uplink.close();
  }
}

function supervisorOf(config: LiveConfig, files: SupervisorFiles): Supervisor {
  const children = new Set<number>();
  // The shims of an agent that dies come here rather than to init, and so stay within the pool's process tree.
  becomeSubreaper();
  process.on("SIGCHLD", () => reapOrphans([...children]));
  return new Supervisor({
    config: config.current,
    clock,
    log: files.log,
    launch(role, switchedOff) {
      const logFile = files.logFileOf(config.current, MAIN_DAEMON[role]);
      const spawned = spawnNode([...engineFlagsOf(role), distFile("daemon.cjs"), role, ...switchedOff], {
        outputFile: logFile,
      });
      const { child, exited } = spawned;
      const { pid = 0 } = child;
      children.add(pid);
      void exited.then(() => children.delete(pid));
      return { link: linkToChild(spawned), exited, logFile, kill: () => void child.kill("SIGKILL") };
    },
  });
}

function joinPool(config: Config, control: Control, log: Log): { close(): void } {
  const dial = async (): Promise<Link<unknown>> => dialAsRole(config, managersOf(config));
  return linkToManager({ clock, log, dial, control, host: config.string("FULL_HOSTNAME"), pid: process.pid });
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
