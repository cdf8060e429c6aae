import { randomBytes } from "node:crypto";
import type { Duplex } from "node:stream";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { CONDOR_VERSION_BANNER } from "../base/version.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { localPeer } from "../os/local-address.ts";
import type { NetworkAddress } from "../protocol/addresses.ts";
import type { Desk, Visitor } from "../protocol/desk.ts";
import { HUNG_UP, type LocalPeer } from "../protocol/link.ts";
import { Ration, STRANGER, USER } from "../protocol/rations.ts";
import type { Request } from "../protocol/requests.ts";
import { authenticate } from "./authentication.ts";
import { Channel, Disconnected } from "./channel.ts";
import { agreeOnKey } from "./cipher.ts";
import { nameOfCommand, numbersOf } from "./command-names.ts";
import type { Service, Visit } from "./service.ts";
import { SESSION_SECONDS, Sessions } from "./sessions.ts";
import { termsFor } from "./terms.ts";
import type { Incoming } from "./values.ts";

export interface Connection {
  readonly socket: Duplex;
  readonly server: NetworkAddress;
  readonly address: string;
  readonly isThisMachine: boolean;
  names(): Promise<string[]>;
}

export interface CedarOptions<R extends Request> {
  readonly config: () => Config;
  readonly log: Log;
  readonly service: Service<R>;
  /** Throws if the visitor may not even read. */
  deskFor(visitor: Visitor): Desk<R>;
}

/** After a release, clients send a hint by UDP, which nobody reads, and complain if they have no older cipher for it. */
const CIPHERS_LISTED = "AES,BLOWFISH";

/** A client on its way in. */
interface Entry {
  readonly connection: Connection;
  readonly channel: Channel;
  /** By name. */
  command: string;
}

/** Takes HTCondor's clients through their handshake, and hands each command to the service. */
export class CedarServer<R extends Request> {
  private readonly sessions = new Sessions();

  constructor(private readonly options: CedarOptions<R>) {}

  /** Throws if too many strangers from that address are waiting. */
  accept(connection: Connection): void {
    const { log } = this.options;
    const channel = new Channel(connection.socket, new Ration(`a stranger as ${connection.address}`, STRANGER));
    const entry = { connection, channel, command: "none" };
    const failed = (error: unknown): void => {
      const about = { caller: connection.address, command: entry.command };
      if (!(error instanceof UserError || error instanceof Disconnected))
        log.error({ ...about, err: error }, "a request failed");
      else if (error.message !== HUNG_UP)
        log.warn({ ...about, problem: error.message }, "refused a client of HTCondor's");
    };
    void this.converse(entry)
      .catch(failed)
      .finally(() => channel.close());
  }

  private async converse(entry: Entry): Promise<void> {
    const { channel } = entry;
    let message = await this.receiveCommand(entry);
    if (entry.command === "SHARED_PORT_CONNECT") {
      channel.forgetHistory();
      message = await this.receiveCommand(entry);
    }
    if (entry.command !== "DC_AUTHENTICATE") {
      const { refusal } = this.termsOf(entry, new ClassAd());
      return this.serve(entry, await this.admit(entry, undefined, refusal), async () => message);
    }
    const offer = ClassAd.fromRecord(message.ad());
    const command = offer.number("Command") ?? -1;
    entry.command = nameOfCommand(command);
    const desk = await (offer.string("UseSession") === "YES"
      ? this.resume(entry, offer)
      : this.negotiate(entry, offer));
    return this.serve(entry, desk, () => channel.receive());
  }

  private async receiveCommand(entry: Entry): Promise<Incoming> {
    const message = await entry.channel.receive();
    entry.command = nameOfCommand(message.integer());
    return message;
  }

  private async negotiate(entry: Entry, offer: ClassAd): Promise<Desk<R>> {
    const { channel, connection } = entry;
    const config = this.options.config();
    const { method, encrypts, refusal } = this.termsOf(entry, offer);
    const exchange = encrypts ? agreeOnKey(offer.string("ECDHPublicKey") ?? "") : undefined;
    const yesIf = (wanted: unknown): string => (wanted ? "YES" : "NO");
    await channel.send({
      Enact: "YES",
      Authentication: yesIf(method),
      Encryption: yesIf(exchange),
      Integrity: yesIf(exchange),
      ...(method && { AuthMethods: method, AuthMethodsList: method }),
      ...(exchange && { CryptoMethods: "AES", CryptoMethodsList: CIPHERS_LISTED, ECDHPublicKey: exchange.ours }),
      RemoteVersion: CONDOR_VERSION_BANNER,
      SessionDuration: String(SESSION_SECONDS),
      SessionLease: SESSION_SECONDS,
      NegotiatedSession: true,
      TrustDomain: config.string("TRUST_DOMAIN"),
    });
    const folder = config.get("FS_LOCAL_DIR") ?? "/tmp";
    const user = method && (await authenticate(channel, method, { folder, server: connection.server }));
    if (exchange) channel.encrypt(exchange.key);
    const User = user ? `${user.account}@${config.string("UID_DOMAIN")}` : "unauthenticated@unmapped";
    const desk = await this.admitOrTell(entry, user, refusal, { User, Sid: "none", ValidCommands: "" });
    // Without a key, a session's id would be all that anybody needs to take it over.
    const Sid =
      exchange &&
      this.sessions.add(user?.account ?? connection.address, { key: exchange.key, user }, performance.now());
    const valid = Object.entries(this.options.service).flatMap(([name, { level }]) =>
      Sid && (user || level === "READ") ? name : [],
    );
    await channel.send({
      ReturnCode: "AUTHORIZED",
      User,
      Sid: Sid ?? nonce(),
      ValidCommands: numbersOf(valid).join(),
      TriedAuthentication: true,
    });
    return desk;
  }

  private async resume(entry: Entry, offer: ClassAd): Promise<Desk<R>> {
    const { channel, connection } = entry;
    const session = this.sessions.find(offer.string("Sid") ?? "", performance.now());
    // FS has shown who a client is on this machine only, and for as long as it has that account.
    const { user } = session ?? {};
    if (!session || (user && !(connection.isThisMachine && localPeer(user.uid).account === user.account))) {
      await channel.send({ ReturnCode: "SID_NOT_FOUND" });
      throw new Disconnected("its session has ended, or is from before a restart");
    }
    const reply = { RemoteVersion: CONDOR_VERSION_BANNER, Nonce: nonce() };
    const { refusal } = session.user ? { refusal: undefined } : this.termsOf(entry, RESUMING_ANONYMOUSLY);
    const desk = await this.admitOrTell(entry, session.user, refusal, reply);
    await channel.send({ ...reply, ReturnCode: "AUTHORIZED" });
    channel.encrypt(session.key);
    return desk;
  }

  private termsOf({ command, connection }: Entry, offer: ClassAd): ReturnType<typeof termsFor> {
    const { service, config } = this.options;
    return termsFor(offer, service[command]?.level ?? "READ", config(), connection.isThisMachine);
  }

  /** Clients print the return code, so that is where they learn the cause. */
  private async admitOrTell(
    entry: Entry,
    user: LocalPeer | undefined,
    refusal: UserError | undefined,
    reply: AdRecord,
  ): Promise<Desk<R>> {
    try {
      return await this.admit(entry, user, refusal);
    } catch (error) {
      await entry.channel.send({ ...reply, ReturnCode: `DENIED: ${messageOf(error).replace(/\s*\n\s*/g, ". ")}` });
      throw error;
    }
  }

  private async admit(
    { connection, channel, command }: Entry,
    user: LocalPeer | undefined,
    refusal?: UserError,
  ): Promise<Desk<R>> {
    const handler = this.options.service[command];
    if (!handler) {
      const cure = "see whether one of Kuntur's own commands does it";
      throw new UserError({ code: "unsupported-command", problem: `Kuntur does not support ${command} here`, cure });
    }
    if (refusal) throw refusal;
    const { address, isThisMachine } = connection;
    const desk = this.options.deskFor(user ?? { hosts: [address, ...(await connection.names())], isThisMachine });
    desk.require(handler.level);
    channel.changeRation(new Ration(desk.name, USER));
    return desk;
  }

  private async serve({ channel, command }: Entry, desk: Desk<R>, opening: Visit<R>["opening"]): Promise<void> {
    await this.options.service[command]?.serve({ channel, desk, opening, log: this.options.log });
  }
}

/** What a client that was let in without a name has shown itself able to do. */
const RESUMING_ANONYMOUSLY = ClassAd.fromRecord({
  Authentication: "OPTIONAL",
  AuthMethods: "ANONYMOUS",
  Encryption: "OPTIONAL",
  CryptoMethods: "AES",
  ECDHPublicKey: "",
});

function nonce(): string {
  return randomBytes(33).toString("base64");
}
