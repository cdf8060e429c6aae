import { UserError } from "../base/errors.ts";
import type { LocalPeer } from "../protocol/link.ts";
import { accountById } from "./system.ts";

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
