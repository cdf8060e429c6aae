/**
 * HTCondor's wire protocol, CEDAR, for its tools and Python bindings. A connection negotiates its security, authenticates,
 * and then carries a command, which collector.ts or schedd.ts translates to Kuntur's own requests. So a command has the
 * same authorization and the same effect as any other caller's. Until a client has passed the handshake, it has only the
 * limits of an unauthenticated caller.
 */
import { randomUUID } from "node:crypto";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { CONDOR_VERSION_BANNER } from "../base/version.ts";
import { ClassAd } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { keyNamesOf, trustDomainOf } from "../net/id-token-files.ts";
import { IdTokenIssuer } from "../net/id-token-issuer.ts";
import type { NetworkAddress } from "../protocol/addresses.ts";
import {
  type Level,
  methodNamed,
  methodsFor,
  principalOfRequester,
  type Requester,
} from "../protocol/authorization.ts";
import { tokenKeyOf } from "../protocol/id-token.ts";
import { Limit, UNAUTHENTICATED, USER } from "../protocol/limits.ts";
import { HUNG_UP, MANAGER_AWAY, type Proof } from "../protocol/link.ts";
import { arrivedFrom, nameOf, type Principal, principalOf } from "../protocol/principal.ts";
import type { RequestHandler } from "../protocol/request-handler.ts";
import type { Request } from "../protocol/requests.ts";
import { authenticate, type Method, type User } from "./authentication.ts";
import { Channel, Disconnected } from "./channel.ts";
import { agreeOnKey } from "./cipher.ts";
import { nameOfCommand } from "./command-names.ts";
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

/**
 * How long a session lasts, in seconds. A client whose session the daemon has forgotten fails its call and does not try
 * again, so a program that kept one would break at each restart or failover. Given one that has ended, it drops that at
 * its next call and shakes hands again. The day allows for its clock being set back.
 */
const ENDED_ALREADY = "-86400";

/** A client during its handshake. */
interface Entry {
  readonly connection: Connection;
  readonly channel: Channel;
  /** By name. */
  command: string;
  socketName?: string;
}

type Admitted<R extends Request> = Pick<CommandContext<R>, "handler" | "caller">;

/** Takes HTCondor's clients through their handshake, and hands each command to the service. */
export class CedarServer<R extends Request> {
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
    const [sent, meant] = [
      nameOfCommand(offer.number("Command") ?? -1),
      nameOfCommand(offer.number("AuthCommand") ?? -1),
    ];
    // A ping asks whether another command would be allowed.
    const isPing = sent === "DC_SEC_QUERY";
    // After a release, clients shake hands here and then send a hint by UDP. Nobody reads UDP, so only that hint may go there.
    const isForHint = sent === "DC_AUTHENTICATE" && meant === "RESCHEDULE";
    entry.command = isPing || isForHint ? meant : sent;
    if (offer.string("UseSession") === "YES") {
      await channel.send({ ReturnCode: "SID_NOT_FOUND" });
      throw new Disconnected("it tries to resume a session that is not this daemon's");
    }
    const admitted = await this.negotiate(entry, offer);
    if (isForHint) return;
    return isPing
      ? channel.send({ AuthorizationSucceeded: true })
      : this.serve(entry, admitted, () => channel.receive());
  }

  private async receiveCommand(entry: Entry): Promise<Incoming> {
    const message = await entry.channel.receive();
    entry.command = nameOfCommand(message.integer());
    return message;
  }

  private async negotiate(entry: Entry, offer: ClassAd): Promise<Admitted<R>> {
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
      ...(exchange && { CryptoMethods: "AES", CryptoMethodsList: "AES", ECDHPublicKey: exchange.ours }),
      RemoteVersion: CONDOR_VERSION_BANNER,
      SessionDuration: ENDED_ALREADY,
      SessionLease: 0,
      NegotiatedSession: true,
      TrustDomain: trustDomainOf(config),
    });
    const folder = config.get("FS_LOCAL_DIR") ?? "/tmp";
    const venue = { folder, server: connection.server, issuer: this.issuer };
    const { method, user, failures = [] } = methods.length > 0 ? await authenticate(channel, methods, venue) : {};
    if (exchange) channel.encrypt(exchange.key);
    const holder = user && "claims" in user ? this.issuer.recordOf(user.claims) : undefined;
    const local = user && "uid" in user ? `${user.account}@${config.string("UID_DOMAIN")}` : "unauthenticated@unmapped";
    const User = holder ? nameOf(principalOf(holder)) : local;
    const failed = method || mayFail ? undefined : failures[0];
    const reply = { User, Sid: `kuntur:${randomUUID()}`, TriedAuthentication: true };
    try {
      const admitted = await this.admit(entry, user, refusal ?? failed);
      // A client finds the ended session, and so drops it, by the command that it sent. `condor_ping` looks under the other.
      const ValidCommands = ["Command", "AuthCommand"].flatMap((name) => offer.number(name) ?? []).join();
      await channel.send({ ...reply, ReturnCode: "AUTHORIZED", ValidCommands });
      return admitted;
    } catch (error) {
      // Clients print the return code, so that is where they learn the cause.
      const ReturnCode = `DENIED: ${messageOf(error).replace(/\s*\n\s*/g, ". ")}`;
      await channel.send({ ...reply, ReturnCode, ValidCommands: "" });
      throw error;
    }
  }

  private termsOf({ command, connection }: Entry, offer: ClassAd): ReturnType<typeof termsFor> {
    const { service, config } = this.options;
    return termsFor(offer, service[command]?.level ?? "READ", config(), connection.isThisMachine);
  }

  private async admit(
    { connection, channel, command, socketName = "" }: Entry,
    user: User | undefined,
    refusal?: UserError,
  ): Promise<Admitted<R>> {
    const served = this.options.service[command];
    if (!served || served.sockets?.test(socketName) === false) {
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
        : (user ?? { hosts: [address, ...(await connection.names())], isThisMachine });
    const handler = this.options.handlerFor(requester);
    handler.require(served.level);
    channel.changeLimit(new Limit(handler.name, USER));
    return { handler, caller: principalOfRequester(requester) };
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
    admitted: Admitted<R>,
    opening: CommandContext<R>["opening"],
  ): Promise<void> {
    await this.options.service[command]?.serve({ ...admitted, channel, opening, socketName, log: this.options.log });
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
