import { statSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../languages/config/index.ts";
import { type Account, accountById, accountByName } from "./system.ts";

export function ownUid(): number {
  return process.getuid?.() ?? -1;
}

/** A container may run Kuntur under an id that has no entry in its user database. */
export function ownAccount(): Account {
  const uid = ownUid();
  return accountById(uid) ?? { name: `uid${uid}`, uid, gid: process.getgid?.() ?? uid, home: "/" };
}

export function isOwnAccount({ uid }: { readonly uid: number }): boolean {
  return uid === 0 || uid === ownUid();
}

/** Without a config file, the built-in settings of a pool for one user apply. */
export function isPersonalPool(config: Config): boolean {
  return config.files.length === 0;
}

/** A machine that the environment alone points to a manager, as in a container, is part of somebody else's pool. */
export function standsAlone(config: Config): boolean {
  return isPersonalPool(config) && !config.isSet("COLLECTOR_HOST") && !config.isSet("CONDOR_HOST");
}

/** Accounts that a pool's daemons may run as: those that could change its configuration or its state anyway. */
export function isPoolAccount(config: Config, uid: number): boolean {
  if (isOwnAccount({ uid })) return true;
  if (isPersonalPool(config)) return false;
  const named = config.get("CONDOR_IDS")
    ? Number.parseInt(config.string("CONDOR_IDS"), 10)
    : accountByName("condor")?.uid;
  return uid === named || [config.files[0], config.get("SPOOL")].some((path) => path && ownerOf(path) === uid);
}

/** Exists from when a supervisor starts until it stops in good order. After a crash, it tells commands to wait. */
export function supervisorPidFile(config: Config): string {
  return join(config.string("LOCK"), "kuntur-master.pid");
}

function ownerOf(path: string): number | undefined {
  try {
    return statSync(path).uid;
  } catch {
    return undefined;
  }
}
