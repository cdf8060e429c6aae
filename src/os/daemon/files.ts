import { closeSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf, systemCodeOf, UserError } from "../../base/errors.ts";
import { type Log, silentLog } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import { ensureFolder, logFileOf, openToAppend } from "../folders.ts";
import { claimPidFile, holderOf, keepFile } from "../pid-file.ts";
import { isPersonalPool, supervisorPidFile } from "../pool-account.ts";
import { lockRecords } from "../system.ts";
import { supervisorAddressFile } from "./address.ts";
import { openDaemonLog } from "./log.ts";
import { takeOutputFile } from "./process.ts";

function logFollowing(current: () => Log): Log {
  return {
    info: (fields, message) => current().info(fields, message),
    warn: (fields, message) => current().warn(fields, message),
    error: (fields, message) => current().error(fields, message),
    get debug() {
      return current().debug;
    },
  };
}

/** Holds the lock of HTCondor's master until the descriptor is closed, so that neither starts while the other runs. */
function excludeHtcondor(config: Config): number {
  const path = config.string("MASTER_INSTANCE_LOCK");
  ensureFolder(config, "MASTER_INSTANCE_LOCK", dirname(path));
  const descriptor = openToAppend(path, 0o600);
  const pid = lockRecords(descriptor);
  if (pid === undefined) return descriptor;
  throw new UserError({
    code: "htcondor-runs",
    problem: `HTCondor is still running${pid > 0 ? `, as process ${pid}` : ""}, so this machine's jobs or slots would be used twice`,
    cure: "stop it with its own `condor_off -master`, or give Kuntur another LOCK, SPOOL, LOG and EXECUTE",
  });
}

/** A supervisor's log, pid file and address file, which stay where they are until a `condor_restart`. */
export class SupervisorFiles {
  readonly log: Log = logFollowing(() => this.sink.log);
  private sink: { readonly log: Log; readonly file?: string } = { log: silentLog };
  /** Those of an earlier `LOCK` are among them. Each has what ends its upkeep. */
  private readonly lockFiles = new Map<string, () => void>();
  private readonly instanceLocks: number[] = [];
  private readonly outputIsLog = takeOutputFile() !== undefined;

  constructor(
    readonly address: string,
    private readonly logToTerminal: boolean,
    private readonly current: () => Config,
  ) {}

  moveTo(config: Config): void {
    try {
      this.claim(config);
    } catch (error) {
      if (!systemCodeOf(error) || error instanceof UserError) throw error;
      // On a full disk, the log could not say this either.
      const problem = `cannot write to ${config.string("LOCK")}: ${messageOf(error)}`;
      throw new UserError({ code: "bad-folder", problem, cure: "check the free space and the permissions of LOCK" });
    }
    const file = this.logFileOf(config, "MASTER");
    if (this.sink.log !== silentLog && this.sink.file === file) return;
    const opened = openDaemonLog("supervisor", "MASTER", file, this.outputIsLog);
    opened.takeOver(this.current);
    this.sink = { log: opened.log, file };
  }

  logFileOf(config: Config, subsystem: string): string | undefined {
    return this.logToTerminal ? undefined : logFileOf(config, subsystem);
  }

  remove(): void {
    // Whoever sees the pid file go may start the next supervisor at once, which would take this one for HTCondor's.
    for (const descriptor of this.instanceLocks.splice(0)) closeSync(descriptor);
    for (const [file, letGo] of this.lockFiles) {
      letGo();
      rmSync(file, { force: true });
    }
  }

  private claim(config: Config): void {
    ensureFolder(config, "LOCK");
    const [pidFile, addressFile] = [supervisorPidFile(config), supervisorAddressFile(config)];
    if (this.lockFiles.has(pidFile)) return;
    if (!isPersonalPool(config)) this.instanceLocks.push(excludeHtcondor(config));
    if (!claimPidFile(pidFile)) {
      throw new UserError({
        code: "already-running",
        problem: `a condor_master is running already, as process ${holderOf(pidFile) ?? "unknown"}`,
        cure: "stop it with SIGTERM first, or give this one another LOCAL_DIR",
      });
    }
    const writeAddress = (): void => writeFileSync(addressFile, `${this.address}\n`, { flag: "wx", mode: 0o644 });
    this.lockFiles.set(addressFile, keepFile(addressFile, writeAddress)).set(pidFile, keepFile(pidFile, claimPidFile));
    rmSync(addressFile, { force: true });
    writeAddress();
  }
}
