/**
 * HTCondor's wire protocol, CEDAR, for its tools and Python bindings. A connection negotiates its security, authenticates
 * or resumes a session, and then carries a command, which collector.ts or schedd.ts translates to Kuntur's own requests.
 * So a command has the same authorization and the same effect as any other caller's. Until a client has passed the
 * handshake, it has only the limits of an unauthenticated caller.
 */
import { randomBytes, randomUUID } from "node:crypto";
import type { Duplex } from "node:stream";
import { getOrAdd } from "../base/collections.ts";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { CONDOR_VERSION_BANNER } from "../base/version.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { localPeer } from "../os/pool-account.ts";
import type { NetworkAddress } from "../protocol/addresses.ts";
import type { Level, Requester } from "../protocol/authorization.ts";
import { Limit, STRANGER, USER } from "../protocol/limits.ts";
import { HUNG_UP, type LocalPeer } from "../protocol/link.ts";
import type { RequestHandler } from "../protocol/request-handler.ts";
import type { Request } from "../protocol/requests.ts";
import { authenticate, type Method } from "./authentication.ts";
import { Channel, Disconnected } from "./channel.ts";
import { agreeOnKey } from "./cipher.ts";
import { nameOfCommand, numbersOf } from "./command-names.ts";
import type { CommandContext, Service } from "./service.ts";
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
  /** Throws if the caller may not even read. */
  handlerFor(requester: Requester): RequestHandler<R>;
}

/** After a release, clients send a hint by UDP, which nobody reads, and complain if they have no older cipher for it. */
const CIPHERS_LISTED = "AES,BLOWFISH";

/** A client during its handshake. */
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

  /** Throws if too many unauthenticated callers from that address are waiting. */
  accept(connection: Connection): void {
    const { log } = this.options;
    const channel = new Channel(
      connection.socket,
      new Limit(`an unauthenticated caller from ${connection.address}`, STRANGER),
    );
    const entry = { connection, channel, command: "none" };
    const failed = (error: unknown): void => {
      const about = { caller: connection.address, command: entry.command };
      if (!(error instanceof UserError || error instanceof Disconnected))
        log.error({ ...about, err: error }, "a request failed");
      else if (error.message !== HUNG_UP) log.warn({ ...about, problem: error.message }, "refused an HTCondor client");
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
    const handler = await (offer.string("UseSession") === "YES"
      ? this.resume(entry, offer)
      : this.negotiate(entry, offer));
    return this.serve(entry, handler, () => channel.receive());
  }

  private async receiveCommand(entry: Entry): Promise<Incoming> {
    const message = await entry.channel.receive();
    entry.command = nameOfCommand(message.integer());
    return message;
  }

  private async negotiate(entry: Entry, offer: ClassAd): Promise<RequestHandler<R>> {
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
    const handler = await this.admitOrTell(entry, user, refusal, { User, Sid: "none", ValidCommands: "" });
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
    return handler;
  }

  private async resume(entry: Entry, offer: ClassAd): Promise<RequestHandler<R>> {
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
    const handler = await this.admitOrTell(entry, session.user, refusal, reply);
    await channel.send({ ...reply, ReturnCode: "AUTHORIZED" });
    channel.encrypt(session.key);
    return handler;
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
  ): Promise<RequestHandler<R>> {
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
  ): Promise<RequestHandler<R>> {
    const served = this.options.service[command];
    if (!served) {
      const cure = "see whether one of Kuntur's own commands does it";
      throw new UserError({ code: "unsupported-command", problem: `Kuntur does not support ${command} here`, cure });
    }
    if (refusal) throw refusal;
    const { address, isThisMachine } = connection;
    const handler = this.options.handlerFor(user ?? { hosts: [address, ...(await connection.names())], isThisMachine });
    handler.require(served.level);
    channel.changeLimit(new Limit(handler.name, USER));
    return handler;
  }

  private async serve(
    { channel, command }: Entry,
    handler: RequestHandler<R>,
    opening: CommandContext<R>["opening"],
  ): Promise<void> {
    await this.options.service[command]?.serve({ channel, handler, opening, log: this.options.log });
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

const SESSION_SECONDS = 3600;
const MAX_PER_CALLER = 256;
const MOST = 16_384;
/** A client counts a session's time from a little later than the server does. */
const SLACK_MS = 60_000;

export interface Session {
  readonly key: Buffer;
  /** Absent if the client was not authenticated. */
  readonly user: LocalPeer | undefined;
}

/** What lets a client skip the handshake on its next connection. A caller who opens many loses their own oldest. */
export class Sessions {
  /** Oldest first. */
  private readonly all = new Map<string, Session & { readonly caller: string; readonly endsAtMs: number }>();
  private readonly idsByCaller = new Map<string, Set<string>>();

  add(caller: string, session: Session, nowMs: number): string {
    const own = this.idsByCaller.get(caller);
    if (own && own.size >= MAX_PER_CALLER) this.delete(own.values().next().value ?? "");
    for (const [id, { endsAtMs }] of this.all) {
      if (endsAtMs > nowMs && this.all.size < MOST) break;
      this.delete(id);
    }
    const id = `kuntur:${randomUUID()}`;
    this.all.set(id, { ...session, caller, endsAtMs: nowMs + 1000 * SESSION_SECONDS + SLACK_MS });
    getOrAdd(this.idsByCaller, caller, () => new Set<string>()).add(id);
    return id;
  }

  find(id: string, nowMs: number): Session | undefined {
    const session = this.all.get(id);
    return session && nowMs < session.endsAtMs ? session : undefined;
  }

  private delete(id: string): void {
    const caller = this.all.get(id)?.caller ?? "";
    this.all.delete(id);
    this.idsByCaller.get(caller)?.delete(id);
    if (this.idsByCaller.get(caller)?.size === 0) this.idsByCaller.delete(caller);
  }
}

/** How a connection is to be secured. One that is to be refused is secured as far as it can be, to hear why. */
export interface Terms {
  readonly method?: Method;
  readonly encrypts: boolean;
  readonly refusal?: UserError;
}

/** Weighs the client's offer against the site's `SEC_*` knobs. Kuntur authenticates and encrypts wherever it can. */
function termsFor(offer: ClassAd, level: Level, config: Config, isThisMachine: boolean): Terms {
  const site = (feature: string): string =>
    (config.get(`SEC_${level}_${feature}`) ?? config.string(`SEC_DEFAULT_${feature}`)).toUpperCase();
  const client = (feature: string): string => offer.string(feature)?.toUpperCase() ?? "NEVER";
  const offered = client("Authentication") === "NEVER" ? [] : wordsOf(client("AuthMethods"));
  const encrypts =
    offer.has("ECDHPublicKey") &&
    wordsOf(client("CryptoMethods")).includes("AES") &&
    (client("Encryption") !== "NEVER" || client("Integrity") !== "NEVER");

  if (!encrypts && [site("ENCRYPTION"), site("INTEGRITY")].includes("REQUIRED"))
    return {
      encrypts,
      refusal: refusal("the pool requires encryption", "let the client use AES, as HTCondor 9 and later do"),
    };
  if (isThisMachine && offered.includes("FS")) return { method: "FS", encrypts };
  const mayBeAnonymous = offered.includes("ANONYMOUS") && wordsOf(site("AUTHENTICATION_METHODS")).includes("ANONYMOUS");
  if (level === "READ" && mayBeAnonymous) return { method: "ANONYMOUS", encrypts };
  if (level === "READ" && site("AUTHENTICATION") !== "REQUIRED") return { encrypts };
  const cause = isThisMachine
    ? `the client offers ${offered.join(", ") || "no way"} to authenticate, and of HTCondor's methods Kuntur takes only FS, not IDTOKENS`
    : "Kuntur can authenticate HTCondor's clients only on its own machine, by FS, and does not take IDTOKENS";
  const cure = isThisMachine
    ? "add FS to SEC_CLIENT_AUTHENTICATION_METHODS"
    : "run the client there, or use Kuntur's commands with a token from `kuntur token create`";
  return { encrypts, refusal: refusal(cause, cure) };
}

function wordsOf(list: string): string[] {
  return list.match(/\w+/g) ?? [];
}

function refusal(problem: string, cure: string): UserError {
  return new UserError({ code: "not-authenticated", problem, cure });
}
