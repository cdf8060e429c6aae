import { randomBytes } from "node:crypto";
import { lstatSync, statSync } from "node:fs";
import { join } from "node:path";
import { UserError } from "../base/errors.ts";
import type { IdTokenIssuer } from "../net/id-token-issuer.ts";
import { accountById } from "../os/system.ts";
import type { NetworkAddress } from "../protocol/addresses.ts";
import type { LocalPeer } from "../protocol/link.ts";
import type { Channel } from "./channel.ts";
import { byIdToken } from "./id-tokens.ts";

const METHOD_BITS = { FS: 4, ANONYMOUS: 128, IDTOKENS: 2048 };
export type Method = keyof typeof METHOD_BITS;

export interface Venue {
  /** Where clients make the folder that shows who they are. */
  readonly folder: string;
  /** The server's end of the connection. A client makes no folder that is named after another, lest its proof be relayed. */
  readonly server: NetworkAddress;
  readonly issuer: IdTokenIssuer;
}

/** An account of this machine, or the holder of an IDTOKEN with these claims. */
export type User = LocalPeer | { readonly claims: string };

export interface Outcome {
  /** Absent if none has succeeded. */
  readonly method?: Method;
  /** Nobody for `ANONYMOUS`. */
  readonly user?: User;
  readonly failures: readonly UserError[];
}

/** Tries the methods that have been agreed, in order, as far as the client goes along. */
export async function authenticate(channel: Channel, methods: readonly Method[], venue: Venue): Promise<Outcome> {
  const failures: UserError[] = [];
  for (let left = methods; ; ) {
    const offered = (await channel.receive()).integer();
    const method = left.find((each) => (offered & METHOD_BITS[each]) !== 0);
    await channel.send(method ? METHOD_BITS[method] : 0);
    if (!method)
      return { failures: failures.length > 0 ? failures : [failure("the client goes through with no method")] };
    left = left.filter((each) => each !== method);
    try {
      const user = await carryOut(channel, method, venue);
      // The key has been agreed already, so none follows.
      await channel.send(0);
      return { method, user, failures };
    } catch (error) {
      if (!(error instanceof UserError) || error.code === "malformed-message") throw error;
      failures.push(error);
    }
  }
}

async function carryOut(channel: Channel, method: Method, venue: Venue): Promise<User | undefined> {
  if (method === "FS") return byFolder(channel, venue);
  if (method === "IDTOKENS") return { claims: await byIdToken(channel, venue.issuer) };
  await channel.send(1);
  return undefined;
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
