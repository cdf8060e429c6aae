import { pipeline } from "node:stream";
import { isGuestAccount } from "../agent/run/accounts.ts";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { findAndDial } from "../client/connection.ts";
import type { Config } from "../languages/config/index.ts";
import { dialLocally } from "../net/local-socket.ts";
import { dialLocalManager, dialManagerWith } from "../net/reach.ts";
import { hasJoined, readMachineToken, type TokenSource } from "../net/token-files.ts";
import type { CallerLink } from "../net/transfer-channel.ts";
import { isOwnAccount } from "../os/pool-account.ts";
import { managersOf } from "../protocol/addresses.ts";
import { Authorization } from "../protocol/authorization.ts";
import { describePeer, exchange, greet, isLocal, MANAGER_AWAY, PROTOCOL_VERSION } from "../protocol/link.ts";
import { guestRefusal } from "../protocol/principal.ts";
import type { Answers } from "../protocol/requests.ts";
import { type Admission, receive, serveCalls } from "../protocol/serving.ts";
import { type LocalRequest, localRequest, type RelayAnswer } from "../protocol/supervisor-messages.ts";
import type { TokenKey } from "../protocol/token.ts";
import type { Control } from "../supervisor/control.ts";
import type { LiveConfig } from "../supervisor/live-config.ts";

/** Commands on this machine send what they would send to the manager, and so work while that is off. */
export function serveCommands(link: CallerLink, config: LiveConfig, control: Control, log: Log): void {
  const host = config.current.string("FULL_HOSTNAME");
  const account = describePeer(link.peer);
  const answer = async ({ request, onBehalfOf }: LocalRequest): Promise<RelayAnswer> => {
    if (onBehalfOf && !(isLocal(link.peer) && isOwnAccount(link.peer)))
      throw new UserError({
        code: "permission-denied",
        problem: `permission denied: ${account} cannot ask for others`,
      });
    return { ...(await control.answer(onBehalfOf ?? { account }, request)), host };
  };
  receive(link, log, (greeting) => {
    config.authorize({ account }, { subsystem: "MASTER" }, "READ");
    if (greeting.role === "reader") return passOn(link, config, account, greeting.accessPoint);
    if (greeting.role !== "client")
      throw new UserError({ code: "wrong-daemon", problem: "a supervisor takes only commands" });
    return {
      welcome: { name: host, address: `<${host}>`, account },
      callerKind: { kind: "user", name: account },
      serve: () => serveCalls(link, localRequest, log, answer),
    };
  });
}

/** Lends a user without a token the machine's own, and says who the user is. A guest's job does not count as a user. */
async function passOn(link: CallerLink, config: LiveConfig, account: string, accessPoint?: string): Promise<Admission> {
  const { peer } = link;
  const { current } = config;
  if (isLocal(peer) && !isOwnAccount(peer) && isGuestAccount(current, peer.uid)) throw guestRefusal(account);
  try {
    const token = hasJoined(current) ? readMachineToken(current) : await borrowFromOwnManager(current);
    const far = await (accessPoint === undefined
      ? dialManagerWith(token, managersOf(current))
      : findAndDial(token, managersOf(current), accessPoint));
    link.socket.once("close", () => far.socket.destroy());
    const lists = new Authorization(config.viewOf({ subsystem: "STARTD" }), "STARTD");
    const isAdministrator = lists.allows({ account }, "ADMINISTRATOR");
    const welcome = await greet(far, { protocol: PROTOCOL_VERSION, role: "client", reader: account, isAdministrator });
    if (link.socket.destroyed) far.close();
    const serve = (): void => {
      const near = link.detach();
      pipeline(near, far.detach(), near, () => {});
    };
    return { welcome: { ...welcome, account }, callerKind: { kind: "user", name: account }, serve };
  } catch (error) {
    throw error instanceof UserError ? error : new UserError({ code: MANAGER_AWAY, problem: messageOf(error) });
  }
}

let borrowedKey: TokenKey | undefined;

/** The manager's machine has not joined, and needs a token only to query other machines' access points. */
async function borrowFromOwnManager(config: Config): Promise<TokenSource> {
  const { formatToken, TokenKey } = await import("../protocol/token.ts");
  borrowedKey ??= new TokenKey();
  const link = await dialLocalManager(config, managersOf(config), dialLocally);
  try {
    await greet(link, { protocol: PROTOCOL_VERSION, role: "client" });
    const request = { kind: "lendToken", publicKey: borrowedKey.publicKey };
    const { answer, complaint } = await exchange(link, { id: 1, request });
    if (complaint) throw new UserError(complaint);
    const { authority } = answer as Answers["lendToken"];
    if (authority === undefined) throw new Error("it is not running here, and no other machine has joined the pool");
    return [formatToken({ key: borrowedKey, authority }), "the manager's token"];
  } finally {
    link.close();
  }
}
