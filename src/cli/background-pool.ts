import { setTimeout as sleep } from "node:timers/promises";
import { UserError } from "../base/errors.ts";
import { connectToPool } from "../client/connection.ts";
import type { Config } from "../languages/config/index.ts";
import { spawnDaemon } from "../os/daemon/process.ts";
import { ensureFolder, logFileOf } from "../os/folders.ts";
import { holderOf } from "../os/pid-file.ts";
import { isPersonalPool, supervisorPidFile } from "../os/pool-account.ts";
import { distFile, noteOpenFilesLimit } from "../os/system.ts";

/** In the environment of daemons that `kuntur import` starts for itself. */
export const IMPORT_PID = "KUNTUR_FOR_IMPORT";
const POLL_MS = 20;
const MAX_POLLS = 1500;

/** Starts `condor_master` in a session of its own, and resolves when its roles are up. */
export async function startInBackground(config: Config, flags: readonly string[] = []): Promise<void> {
  noteOpenFilesLimit();
  const args = [distFile("../bin/kuntur"), "master", ...flags, "-foreground"];
  const { child, ready } = spawnDaemon(args, { outputFile: logFileOf(config, "MASTER"), detached: true });
  await ready;
  child.unref();
}

export function supervisorOf(config: Config): number | undefined {
  return holderOf(supervisorPidFile(config));
}

export function requirePersonalPool(config: Config, cure: string): void {
  if (isPersonalPool(config)) return;
  throw new UserError({
    code: "pool-configured",
    problem: `${config.files[0]} configures a pool, so there is no personal one`,
    cure,
  });
}

/** Resolves when the personal pool can take a job. False if it was running already. */
export async function startPersonalPool(config: Config): Promise<boolean> {
  let started = supervisorOf(config) === undefined;
  if (started) {
    ensureFolder(config, "LOCAL_DIR", undefined, 0o700);
    await startInBackground(config).catch((error: unknown) => {
      // Another command may have started it in the meantime.
      if (supervisorOf(config) === undefined) throw error;
      started = false;
    });
  }
  const manager = await connectToPool(config);
  await until(`the pool's agent to join; see the logs in ${config.string("LOG")}`, async () => {
    const { rows } = await manager.call({ kind: "queryAds", type: "Machine", projection: [], limit: 1 });
    return rows.length > 0;
  });
  return started;
}

async function until(what: string, holds: () => Promise<boolean>): Promise<void> {
  for (let polls = 0; !(await holds()); polls++) {
    if (polls === MAX_POLLS) throw new UserError({ code: "pool-not-ready", problem: `gave up waiting for ${what}` });
    await sleep(POLL_MS);
  }
}
