/**
 * How daemons and commands connect: by a local socket on one machine, and by TLS between machines. Each is loaded only
 * when it is needed, which spares commands and small pools its start-up time.
 *
 * - The end that dials checks the listener before it sends anything: its account, or its certificate from the pool's authority.
 * - The listener learns its caller from the kernel or from a token. Until then the caller has small limits (protocol/limits.ts).
 * - A link delivers messages in order, or closes. To dial again is left to its user.
 */
import { UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import { isPoolAccount, type Trust } from "../os/pool-account.ts";
import { accessPointSubject, keepsOwnQueue, managerAddress, type NetworkAddress } from "../protocol/addresses.ts";
import { watchForSilence } from "./heartbeat.ts";
import type { SocketLink } from "./socket-link.ts";
import { hasJoined, readMachineToken, type TokenSource } from "./token-files.ts";

/** With a standby to turn to, a silent leader is given up after 10 s. A lone manager may just be busy, and gets 25 s. */
const BEAT_MS = { withStandby: 2000, alone: 5000 };

/** A role's way to the leading manager. The token is read anew each time, so joining needs no restart. */
export async function dialAsRole(config: Config, managers: readonly string[]): Promise<SocketLink<unknown>> {
  if (!hasJoined(config)) {
    const { dialLocally } = await import("./local-socket.ts");
    return dialLocalManager(config, managers, dialLocally).catch((error: unknown) => {
      if (error instanceof UserError || runsHere(config, "COLLECTOR")) throw error;
      throw new UserError({
        code: "not-joined",
        problem: `this machine has not joined the pool: there is no ${config.string("KUNTUR_TOKEN_FILE")}`,
        cure:
          "run `kuntur invite` on the manager's machine, and here the line that it prints. " +
          "If it has the pool password or an IDTOKEN, it joins by itself or its MasterLog says why not",
      });
    });
  }
  const link = await dialManagerWith(readMachineToken(config), managers);
  watchForSilence(link.socket, managers.length > 1 ? BEAT_MS.withStandby : BEAT_MS.alone, true);
  return link;
}

export function runsHere(config: Config, daemon: string): boolean {
  if (daemon === "COLLECTOR" && keepsOwnQueue(config)) return true;
  return config.list("DAEMON_LIST").some((listed) => listed.toUpperCase() === daemon);
}

export async function dialLocalManager<Dialled>(
  config: Config,
  managers: readonly string[],
  dial: (address: string, isTrusted: Trust) => Promise<Dialled>,
): Promise<Dialled> {
  const [first = "", ...others] = managers;
  const dialling = dial(managerAddress(first), (uid) => isPoolAccount(config, uid));
  return others.length > 0 ? dialling.catch(() => dialLocalManager(config, others, dial)) : dialling;
}

export async function dialManagerWith(token: TokenSource, managers: readonly string[]): Promise<SocketLink<unknown>> {
  const [{ parseToken }, { dialLeader }] = await Promise.all([import("../protocol/token.ts"), import("./tls-dial.ts")]);
  return dialLeader(managers, parseToken(...token));
}

export async function dialAccessPointWith(
  token: TokenSource,
  name: string,
  address: NetworkAddress,
): Promise<SocketLink<unknown>> {
  const [{ parseToken }, { dialTls }] = await Promise.all([import("../protocol/token.ts"), import("./tls-dial.ts")]);
  return dialTls({ ...parseToken(...token), address, subject: accessPointSubject(name) });
}
