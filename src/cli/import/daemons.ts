// An import goes through the machine's daemons. Where they are not running, it starts them so that they run no job, and
// stops them afterwards. If it is killed, they stop by themselves.
import { existsSync, readFileSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../../languages/config/index.ts";
import { signalIfAlive } from "../../os/pid-file.ts";
import { isPersonalPool, ownUid, supervisorPidFile } from "../../os/pool-account.ts";
import { accountByName } from "../../os/system.ts";
import { IMPORT_PID, startInBackground, supervisorOf } from "../background-pool.ts";

const POLL_MS = 25;

export async function withDaemons<Result>(
  config: Config,
  tell: (text: string) => void,
  work: () => Promise<Result>,
): Promise<Result> {
  // Those of an import that was killed may be stopping just now.
  await stopIfForImport(config);
  if (!isPersonalPool(config) && !existsSync(supervisorPidFile(config)) && isPoolsOwner(config)) {
    tell("Starting Kuntur's daemons for the import alone. Start condor_master afterwards.\n");
    Object.assign(process.env, {
      [IMPORT_PID]: String(process.pid),
      _CONDOR_DAEMON_LIST: config
        .list("DAEMON_LIST")
        .filter((daemon) => daemon.toUpperCase() !== "STARTD")
        .join(" "),
      _CONDOR_MAX_JOBS_RUNNING: "0",
      _CONDOR_START_LOCAL_UNIVERSE: "false",
      _CONDOR_START_SCHEDULER_UNIVERSE: "false",
    });
    await startInBackground(config);
  }
  try {
    return await work();
  } finally {
    await stopIfForImport(config);
  }
}

async function stopIfForImport(config: Config): Promise<void> {
  const pid = supervisorOf(config);
  if (pid === undefined || !isForImport(pid)) return;
  signalIfAlive(pid, "SIGTERM");
  while (supervisorOf(config) === pid) await sleep(POLL_MS);
}

/** Daemons of another account would leave files that the pool's own cannot write. HTCondor's `SPOOL` is `condor`'s if it runs as root. */
function isPoolsOwner(config: Config): boolean {
  const owner = statSync(config.string("SPOOL"), { throwIfNoEntry: false })?.uid ?? ownUid();
  const condor = config.get("CONDOR_IDS")
    ? Number.parseInt(config.string("CONDOR_IDS"), 10)
    : accountByName("condor")?.uid;
  return owner === ownUid() || (ownUid() === 0 && owner === condor);
}

function isForImport(pid: number): boolean {
  try {
    return readFileSync(`/proc/${pid}/environ`, "latin1").includes(`\0${IMPORT_PID}=`);
  } catch {
    // It is another account's.
    return false;
  }
}
