import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { attempt, UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import type { LocalPeer } from "../protocol/link.ts";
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
  return config.isPersonal;
}

/** A machine that the environment alone points to a manager, as in a container, is part of somebody else's pool. */
export function standsAlone(config: Config): boolean {
  return isPersonalPool(config) && !config.isSet("COLLECTOR_HOST") && !config.isSet("CONDOR_HOST");
}

/** Holds the port of a personal pool's manager, once other machines have been invited to it. */
export function invitedPortFile(config: Config): string {
  return join(config.string("LOCAL_DIR"), "invited-port");
}

/** Whether the pool is this machine, and no other can come. */
export function isOneMachine(config: Config): boolean {
  return standsAlone(config) && !existsSync(invitedPortFile(config));
}

/** Accounts that a pool's daemons may run as: those that could change its configuration or its state anyway. */
export function isPoolAccount(config: Config, uid: number): boolean {
  if (isOwnAccount({ uid })) return true;
  if (isPersonalPool(config)) return false;
  const named = config.get("CONDOR_IDS")
    ? Number.parseInt(config.string("CONDOR_IDS"), 10)
    : accountByName("condor")?.uid;
  const owns = (path: string | undefined): boolean => !!path && attempt(() => statSync(path).uid) === uid;
  return uid === named || owns(config.files[0]) || owns(config.get("SPOOL"));
}

/** Exists from when a supervisor starts until it stops in good order. After a crash, it tells commands to wait. */
export function supervisorPidFile(config: Config): string {
  return join(config.string("LOCK"), "kuntur-master.pid");
}

/** Node.js 20 pads an abstract name with NULs and later ones do not, so only a name of full length suits both. */
const PATH_BYTES = 108;
/** Asking the account database can cost more than a small transfer. */
const NAME_LIFE_MS = 1000;

export type Trust = (uid: number) => boolean;

let lastPeer: { readonly peer: LocalPeer; readonly atMs: number } | undefined;

export function socketPathOf(address: string): string {
  const name = `\0kuntur/${encodeURI(address)}`;
  if (name.length <= PATH_BYTES) return name.padEnd(PATH_BYTES, " ");
  const digest = process.getBuiltinModule("node:crypto").createHash("sha256").update(name).digest("hex");
  return name.slice(0, PATH_BYTES - digest.length) + digest;
}

export function localPeer(uid: number): LocalPeer {
  // The global `performance` would cost each command the loading of a module.
  const atMs = 1000 * process.uptime();
  if (lastPeer?.peer.uid !== uid || atMs - lastPeer.atMs > NAME_LIFE_MS)
    lastPeer = { peer: { uid, account: accountById(uid)?.name ?? `uid${uid}` }, atMs };
  return lastPeer.peer;
}

export function nothingAnswers(address: string, code: string | undefined): Error {
  return new Error(`nothing answers at ${address} (${code})`);
}

/** Anyone can listen on an abstract name, so nothing is said to a listener whose account is not trusted. */
export function untrustedDaemon(address: string, { account }: LocalPeer): UserError {
  return new UserError({
    code: "untrusted-daemon",
    problem: `${address} is served by ${account}, which is not the account of this pool`,
    cure: "if that is the pool's account, name it in CONDOR_IDS",
  });
}
