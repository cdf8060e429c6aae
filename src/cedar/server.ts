/**
 * HTCondor's wire protocol, CEDAR, for its tools and Python bindings. A connection negotiates its security, authenticates
 * or resumes a session, and then carries a command, which collector.ts or schedd.ts translates to Kuntur's own requests.
 * So a command has the same authorization and the same effect as any other caller's. Until a client has passed the
 * handshake, it has only the limits of an unauthenticated caller.
 */
import { randomBytes, randomUUID } from "node:crypto";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { getOrAdd } from "../base/collections.ts";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { CONDOR_VERSION_BANNER } from "../base/version.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { keyNamesOf, trustDomainOf } from "../net/id-token-files.ts";
import { IdTokenIssuer } from "../net/id-token-issuer.ts";
import { localPeer } from "../os/pool-account.ts";
import type { NetworkAddress } from "../protocol/addresses.ts";
import { type Level, methodNamed, methodsFor, type Requester } from "../protocol/authorization.ts";
import { tokenKeyOf } from "../protocol/id-token.ts";
import { Limit, UNAUTHENTICATED, USER } from "../protocol/limits.ts";
import { HUNG_UP, MANAGER_AWAY, type Proof } from "../protocol/link.ts";
import { arrivedFrom, nameOf, type Principal, principalOf } from "../protocol/principal.ts";
import type { RequestHandler } from "../protocol/request-handler.ts";
import type { Request } from "../protocol/requests.ts";
import { authenticate, type Method, type User } from "./authentication.ts";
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
  /** Throws unless the manager takes the token. */
  identify(proof: Proof, binding: string): Promise<Principal>;
}

/** Clients give up after 20 s. */
const MANAGER_TIMEOUT_MS = 15_000;
const RETRY_MS = 200;
/** The client has proved itself already, and this daemon repeats that to the manager. */
const CEDAR_BINDING = "cedar";

/** After a release, clients send a hint by UDP, which nobody reads, and complain if they have no older cipher for it. */
const CIPHERS_LISTED = "AES,BLOWFISH";

/** A client during its handshake. */
interface Entry {
  readonly connection: Connection;
  readonly channel: Channel;
  /** By name. */
  command: string;
  socketName?: string;
}

/** Takes HTCondor's clients through their handshake, and hands each command to the service. */
export class CedarServer<R extends Request> {
  private readonly sessions = new Sessions();
  private readonly issuer: IdTokenIssuer;

  constructor(private readonly options: CedarOptions<R>) {
    this.issuer = new IdTokenIssuer(options.config);
  }

  /** Throws if too many unauthenticated callers from that address are waiting. */
  accept(connection: Connection): void {
    const { log } = this.options;
    const channel = new Channel(
      connection.socket,
      new Limit(`an unauthenticated caller from ${connection.address}`, UNAUTHENTICATED),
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
      entry.socketName = message.string();
      channel.forgetHistory();
      message = await this.receiveCommand(entry);
    }
    if (entry.command !== "DC_AUTHENTICATE") {
      const { refusal } = this.termsOf(entry, new ClassAd());
      return this.serve(entry, await this.admit(entry, undefined, refusal), async () => message);
    }
    const offer = ClassAd.fromRecord(message.ad());
    // A ping asks whether another command would be allowed.
    const isPing = nameOfCommand(offer.number("Command") ?? -1) === "DC_SEC_QUERY";
    entry.command = nameOfCommand(offer.number(isPing ? "AuthCommand" : "Command") ?? -1);
    const handler = await (offer.string("UseSession") === "YES"
      ? this.resume(entry, offer)
      : this.negotiate(entry, offer));
    return isPing
      ? channel.send({ AuthorizationSucceeded: true })
      : this.serve(entry, handler, () => channel.receive());
  }

  private async receiveCommand(entry: Entry): Promise<Incoming> {
    const message = await entry.channel.receive();
    entry.command = nameOfCommand(message.integer());
    return message;
  }

  private async negotiate(entry: Entry, offer: ClassAd): Promise<RequestHandler<R>> {
    const { channel, connection } = entry;
    const config = this.options.config();
    const { methods, mayFail, encrypts, refusal } = this.termsOf(entry, offer);
    const listed = methods.map((method) => (method === "IDTOKENS" ? "TOKEN" : method));
    const exchange = encrypts ? agreeOnKey(offer.string("ECDHPublicKey") ?? "") : undefined;
    const yesIf = (wanted: unknown): string => (wanted ? "YES" : "NO");
    await channel.send({
      Enact: "YES",
      Authentication: yesIf(methods[0]),
      Encryption: yesIf(exchange),
      Integrity: yesIf(exchange),
      // A client whose methods all fail then stays to hear why.
      ...(listed[0] && { AuthMethods: listed[0], AuthMethodsList: listed.join(), AuthRequired: false }),
      ...(methods.includes("IDTOKENS") && { IssuerKeys: keyNamesOf(config).join() }),
      ...(exchange && { CryptoMethods: "AES", CryptoMethodsList: CIPHERS_LISTED, ECDHPublicKey: exchange.ours }),
      RemoteVersion: CONDOR_VERSION_BANNER,
      SessionDuration: String(SESSION_SECONDS),
      SessionLease: SESSION_SECONDS,
      NegotiatedSession: true,
      TrustDomain: trustDomainOf(config),
    });
    const folder = config.get("FS_LOCAL_DIR") ?? "/tmp";
    const venue = { folder, server: connection.server, issuer: this.issuer };
    const { method, user, failures = [] } = methods.length > 0 ? await authenticate(channel, methods, venue) : {};
    if (exchange) channel.encrypt(exchange.key);
    const holder = user && "claims" in user ? this.issuer.recordOf(user.claims) : undefined;
    const [User, seconds] = holder
      ? [nameOf(principalOf(holder)), ((holder.expiresAtMs ?? Number.POSITIVE_INFINITY) - Date.now()) / 1000]
      : [
          user && "uid" in user ? `${user.account}@${config.string("UID_DOMAIN")}` : "unauthenticated@unmapped",
          SESSION_SECONDS,
        ];
    const failed = method || mayFail ? undefined : failures[0];
    const handler = await this.admitOrTell(entry, user, refusal ?? failed, { User, Sid: "none", ValidCommands: "" });
    // Without a key, a session's id would be all that anybody needs to take it over.
    const Sid =
      exchange &&
      this.sessions.add(user ? User : connection.address, { key: exchange.key, user, method }, performance.now());
    const valid = Object.entries(this.options.service).flatMap(([name, { level }]) =>
      Sid && (user || level === "READ") ? name : [],
    );
    await channel.send({
      ReturnCode: "AUTHORIZED",
      User,
      Sid: Sid ?? nonce(),
      ValidCommands: numbersOf(valid).join(),
      TriedAuthentication: true,
      SessionDuration: String(Math.max(1, Math.floor(Math.min(SESSION_SECONDS, seconds)))),
    });
    return handler;
  }

  private async resume(entry: Entry, offer: ClassAd): Promise<RequestHandler<R>> {
    const { channel, connection } = entry;
    const session = this.sessions.find(offer.string("Sid") ?? "", performance.now());
    // FS has shown who a client is on this machine only, and for as long as it has that account.
    const user = session?.user && "uid" in session.user ? session.user : undefined;
    if (!session || (user && !(connection.isThisMachine && localPeer(user.uid).account === user.account))) {
      await channel.send({ ReturnCode: "SID_NOT_FOUND" });
      throw new Disconnected("its session has ended, or is from before a restart");
    }
    const reply = { RemoteVersion: CONDOR_VERSION_BANNER, Nonce: nonce() };
    const { refusal } = this.termsOf(entry, resumingOffer(session.method ?? "ANONYMOUS"));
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
    user: User | undefined,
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
    { connection, channel, command, socketName = "" }: Entry,
    user: User | undefined,
    refusal?: UserError,
  ): Promise<RequestHandler<R>> {
    const served = this.options.service[command];
    if (!served || !socketName.startsWith(served.socketPrefix ?? "")) {
      const cure = "see whether one of Kuntur's own commands does it";
      throw new UserError({ code: "unsupported-command", problem: `Kuntur does not support ${command} here`, cure });
    }
    if (refusal) throw refusal;
    const { address, isThisMachine } = connection;
    const requester =
      user && "claims" in user
        ? {
            principal: {
              ...(await arrivedFrom(await this.holderOf(user.claims), connection)),
              isRemote: !isThisMachine,
            },
          }
        : user;
    const handler = this.options.handlerFor(
      requester ?? { hosts: [address, ...(await connection.names())], isThisMachine },
    );
    handler.require(served.level);
    channel.changeLimit(new Limit(handler.name, USER));
    return handler;
  }

  /** The manager knows what has been revoked. A token that only this machine has the key for is judged here alone. */
  private async holderOf(claims: string): Promise<Principal> {
    const record = this.issuer.recordOf(claims);
    const objection =
      Date.now() < (record.expiresAtMs ?? Number.POSITIVE_INFINITY) ? this.issuer.objectionTo(claims) : "has expired";
    if (objection) throw refusal(`the IDTOKEN ${objection}`, "get a new one");
    const proof = tokenKeyOf({ claims, secret: this.issuer.secretOf(claims) }).prove(CEDAR_BINDING);
    const holder = principalOf(record);
    for (const endMs = performance.now() + MANAGER_TIMEOUT_MS; ; await sleep(RETRY_MS)) {
      try {
        await this.options.identify(proof, CEDAR_BINDING);
        return holder;
      } catch (error) {
        const code = error instanceof UserError ? error.code : undefined;
        if (code === "bad-token" && holder.token) {
          const { parent } = record;
          return {
            ...holder,
            token: { ...holder.token, ...(parent === undefined ? { isUnlisted: true } : { id: parent }) },
          };
        }
        if (code !== MANAGER_AWAY || performance.now() > endMs) throw error;
      }
    }
  }

  private async serve(
    { channel, command, socketName }: Entry,
    handler: RequestHandler<R>,
    opening: CommandContext<R>["opening"],
  ): Promise<void> {
    await this.options.service[command]?.serve({ channel, handler, opening, socketName, log: this.options.log });
  }
}

/** What a client that resumes a session has shown itself able to do. */
function resumingOffer(AuthMethods: Method): ClassAd {
  return ClassAd.fromRecord({
    Authentication: "OPTIONAL",
    AuthMethods,
    Encryption: "OPTIONAL",
    CryptoMethods: "AES",
    ECDHPublicKey: "",
  });
}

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
  readonly user: User | undefined;
  readonly method?: Method;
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
  /** In the order in which they are tried. */
  readonly methods: readonly Method[];
  /** A client that fails at them all is let in without a name. */
  readonly mayFail?: boolean;
  readonly encrypts: boolean;
  readonly refusal?: UserError;
}

/** Weighs the client's offer against the site's `SEC_*` knobs. Kuntur authenticates and encrypts wherever it can. */
function termsFor(offer: ClassAd, level: Level, config: Config, isThisMachine: boolean): Terms {
  const site = (feature: string): string =>
    (config.get(`SEC_${level}_${feature}`) ?? config.string(`SEC_DEFAULT_${feature}`)).toUpperCase();
  const client = (feature: string): string => offer.string(feature)?.toUpperCase() ?? "NEVER";
  const offered = client("Authentication") === "NEVER" ? [] : wordsOf(client("AuthMethods")).map(methodNamed);
  const encrypts =
    offer.has("ECDHPublicKey") &&
    wordsOf(client("CryptoMethods")).includes("AES") &&
    (client("Encryption") !== "NEVER" || client("Integrity") !== "NEVER");

  if (!encrypts && [site("ENCRYPTION"), site("INTEGRITY")].includes("REQUIRED"))
    return {
      methods: [],
      encrypts,
      refusal: refusal("the pool requires encryption", "let the client use AES, as HTCondor 9 and later do"),
    };
  const isUsable = (method: string): method is Method =>
    (method === "FS" && isThisMachine) ||
    // Without a key, anybody on the way could take the connection over once the token has been shown.
    (method === "IDTOKENS" && (encrypts || isThisMachine) && keyNamesOf(config).length > 0) ||
    (method === "ANONYMOUS" && level === "READ");
  const allowed = [...new Set(methodsFor(config, level))];
  const methods = allowed.filter((method) => offered.includes(method)).filter(isUsable);
  const mayFail = level === "READ" && site("AUTHENTICATION") !== "REQUIRED";
  if (methods.length > 0 || mayFail) return { methods, mayFail, encrypts };
  const usable = allowed.filter(isUsable);
  const cause = `the client offers ${offered.join(", ") || "no way"} to authenticate, and for ${level} this daemon takes ${usable.join(", ") || "nothing"} from there`;
  const cure =
    "of HTCondor's methods, use FS on the daemon's machine, or IDTOKENS with AES if the daemon has a signing key; " +
    "both ends' SEC_*_AUTHENTICATION_METHODS must list it";
  return { methods, encrypts, refusal: refusal(cause, cure) };
}

function wordsOf(list: string): string[] {
  return list.match(/\w+/g) ?? [];
}

function refusal(problem: string, cure: string): UserError {
  return new UserError({ code: "not-authenticated", problem, cure });
}
