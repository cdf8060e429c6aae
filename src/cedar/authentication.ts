import { randomBytes } from "node:crypto";
import { lstatSync, statSync } from "node:fs";
import { join } from "node:path";
import { UserError } from "../base/errors.ts";
import { accountById } from "../os/system.ts";
import type { NetworkAddress } from "../protocol/addresses.ts";
import type { LocalPeer } from "../protocol/link.ts";
import type { Channel } from "./channel.ts";

const METHOD_BITS = { FS: 4, ANONYMOUS: 128 };
export type Method = keyof typeof METHOD_BITS;

export interface Venue {
  /** Where clients make the folder that shows who they are. */
  readonly folder: string;
  /** The server's end of the connection. A client makes no folder that is named after another, lest its proof be relayed. */
  readonly server: NetworkAddress;
}

/** Carries out the method that has been agreed. Nobody is returned for `ANONYMOUS`. */
export async function authenticate(channel: Channel, method: Method, venue: Venue): Promise<LocalPeer | undefined> {
  const isOffered = ((await channel.receive()).integer() & METHOD_BITS[method]) !== 0;
  await channel.send(isOffered ? METHOD_BITS[method] : 0);
  if (!isOffered) throw failure(`the client does not go through with ${method}`);
  if (method === "ANONYMOUS") await channel.send(1);
  const user = method === "FS" ? await byFolder(channel, venue) : undefined;
  // The key has been agreed already, so none follows.
  await channel.send(0);
  return user;
}

async function byFolder(channel: Channel, { folder, server }: Venue): Promise<LocalPeer> {
  const path = join(folder, `FS_${server.host}_${server.port}_${randomBytes(12).toString("hex")}`);
  await channel.send(path);
  const isMade = (await channel.receive()).integer() === 0;
  const made = isMade && keepsOwnersApart(folder) ? lstatSync(path, { throwIfNoEntry: false }) : undefined;
  // A folder cannot be linked to, and one with no folders in it and no access for others is as the client made it.
  const isGenuine = made?.isDirectory() && (made.mode & 0o777) === 0o700 && made.nlink <= 2;
  await channel.send(isGenuine ? 0 : -1);
  if (made && isGenuine) return { uid: made.uid, account: accountById(made.uid)?.name ?? `uid${made.uid}` };
  await channel.receive().catch(() => {});
  await channel.send(0).catch(() => {});
  throw failure(
    `the folder ${path} is missing, or could be another's`,
    "let both see the same FS_LOCAL_DIR, and give it the sticky bit",
  );
}

/** Without the sticky bit, whoever can write in the folder can give another's proof the name that they were asked for. */
function keepsOwnersApart(folder: string): boolean {
  const mode = statSync(folder, { throwIfNoEntry: false })?.mode ?? 0;
  return (mode & 0o1000) !== 0 || (mode & 0o022) === 0;
}

function failure(cause: string, cure?: string): UserError {
  return new UserError({ code: "not-authenticated", problem: `authentication failed: ${cause}`, cure });
}
