import { setTimeout as sleep } from "node:timers/promises";
import { type ConnectionOptions, connect, createSecureContext, type SecureContext } from "node:tls";
import { getOrAdd } from "../base/collections.ts";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
import { formatAddress, MANAGER_SUBJECT, type NetworkAddress, networkAddressOf } from "../protocol/addresses.ts";
import type { TokenKey } from "../protocol/token.ts";
import { KEEP_ALIVE_MS } from "./far-end.ts";
import { SocketLink } from "./socket-link.ts";
import { peerOf, TLS_SETTINGS } from "./tls-peer.ts";

const HANDSHAKE_TIMEOUT_MS = 15_000;
const RETRY_MS = 500;

export interface Destination {
  readonly address: NetworkAddress;
  /**
   * The one authority that is trusted, and the name that it must have given the listener. With `null` anybody may answer,
   * and must then prove itself by other means.
   */
  readonly authority: string | null;
  readonly subject: string;
  readonly key?: TokenKey;
}

const contexts = new Map<string, SecureContext>();

/** Rejects with a `UserError` if what answers is not the daemon meant; any other failure is worth another try. */
export function dialTls(
  { address, authority, subject, key }: Destination,
  signal?: AbortSignal,
): Promise<SocketLink<unknown>> {
  return new Promise((resolve, reject) => {
    const socket = connect({
      ...TLS_SETTINGS,
      ...address,
      ...(authority === null ? { rejectUnauthorized: false } : pinnedTo(authority, subject)),
    });
    const giveUp = (): void => void socket.destroy(new Error("no answer"));
    const timer = setTimeout(giveUp, HANDSHAKE_TIMEOUT_MS);
    const settle = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", giveUp);
    };
    signal?.addEventListener("abort", giveUp);
    socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS);
    socket.once("error", (error) => {
      settle();
      const where = formatAddress(address);
      reject(
        socket.authorizationError && authority !== null
          ? impostor(where, error)
          : new Error(`nothing answers at ${where} (${systemCodeOf(error) ?? error.message})`),
      );
    });
    socket.once("secureConnect", () => {
      settle();
      const peer = peerOf(socket, false);
      resolve(new SocketLink(socket, peer, key?.prove(peer.binding)));
    });
  });
}

/** Only the leader listens, so the first manager to answer is the one. One that is frozen holds the others up no longer. */
export async function dialLeader(
  managers: readonly string[],
  token: Pick<Destination, "authority" | "key">,
): Promise<SocketLink<unknown>> {
  const over = new AbortController();
  const { signal } = over;
  const failures = new Map<string, unknown>();
  const keepTrying = async (manager: string): Promise<SocketLink<unknown>> => {
    for (;;) {
      try {
        const link = await dialTls({ ...token, address: networkAddressOf(manager), subject: MANAGER_SUBJECT }, signal);
        if (signal.aborted) link.close();
        over.abort();
        return link;
      } catch (error) {
        if (!signal.aborted && failures.set(manager, error).size === new Set(managers).size) over.abort();
        await sleep(RETRY_MS, undefined, { signal });
      }
    }
  };
  return Promise.any(managers.map(keepTrying)).catch(() => {
    const errors = managers.map((manager) => failures.get(manager));
    throw errors.every((error) => error instanceof UserError) ? errors[0] : new Error(errors.map(messageOf).join("; "));
  });
}

/** Trusts this one authority, and only a listener to which it has given this name. */
export function pinnedTo(authority: string, subject: string): ConnectionOptions {
  return {
    secureContext: getOrAdd(contexts, authority, () => createSecureContext({ ...TLS_SETTINGS, ca: authority })),
    // Said outright, so that NODE_TLS_REJECT_UNAUTHORIZED cannot unpin the authority.
    rejectUnauthorized: true,
    checkServerIdentity: (_host, { subject: { CN } }) =>
      CN === subject ? undefined : new Error(`it is certified as ${String(CN)}, not as ${subject}`),
  };
}

export function impostor(where: string, error: Error): UserError {
  return new UserError({
    code: "untrusted-daemon",
    problem: `what answers at ${where} is not the daemon of this token's pool: ${error.message}`,
    cure: "check the address, and that the token is from this pool",
  });
}
