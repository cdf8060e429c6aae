import { BlockList, isIP } from "node:net";
import { UserError } from "../base/errors.ts";
import { fitsPattern } from "../base/names.ts";
import { POOL_PASSWORD_USER } from "../core/tokens.ts";
import type { Config } from "../languages/config/index.ts";
import { ownNamesOf } from "./addresses.ts";
import type { LocalPeer } from "./link.ts";
import type { Principal } from "./principal.ts";

export type Level = keyof typeof INCLUDED_IN;

/** For each level, the higher ones that grant it too. */
const INCLUDED_IN = {
  READ: [
    "WRITE",
    "ADMINISTRATOR",
    "DAEMON",
    "CONFIG",
    "NEGOTIATOR",
    "ADVERTISE_STARTD",
    "ADVERTISE_SCHEDD",
    "ADVERTISE_MASTER",
  ],
  WRITE: ["ADMINISTRATOR", "DAEMON"],
  ADMINISTRATOR: [],
  DAEMON: [],
  NEGOTIATOR: [],
  ADVERTISE_STARTD: [],
  CONFIG: [],
  ADVERTISE_SCHEDD: [],
  ADVERTISE_MASTER: [],
} as const;

const DEFAULT_METHODS = ["FS", "IDTOKENS"];
/** The accounts that HTCondor's daemons go by. */
const DAEMON_ACCOUNTS = ["condor", "condor_pool"];

/** The methods of HTCondor's that a site allows at a level, in the order that it prefers. */
export function methodsFor(config: Config, level: Level): readonly string[] {
  const listed = [level, ...(isAdvertising(level) ? ["DAEMON"] : []), "DEFAULT"]
    .map((context) => config.list(`SEC_${context}_AUTHENTICATION_METHODS`))
    .find((methods) => methods.length > 0);
  return listed?.map(methodNamed) ?? DEFAULT_METHODS;
}

export function methodNamed(spelling: string): string {
  return spelling.toUpperCase().replace(/^(ID)?TOKENS?$/, "IDTOKENS");
}

/** What `condor_ping` shows. */
export interface Rights {
  readonly identity: string;
  readonly method: string;
  readonly levels: string[];
}

const LOOPBACK = ["localhost", "127.0.0.1", "::1"];

/** `ALLOW_*` and `DENY_*` as one daemon reads them, in a form that it can send to another. */
export interface AccessLists {
  readonly domain: string;
  readonly ownHosts: string[];
  /** By the plain name of the knob, such as `ALLOW_READ`. */
  readonly entries: Record<string, string[]>;
}

function accessListsOf(config: Config, subsystem: string): AccessLists {
  const entries: AccessLists["entries"] = {};
  for (const verb of ["ALLOW", "DENY"]) {
    for (const level of ["READ", ...INCLUDED_IN.READ]) {
      const name = `${verb}_${level}`;
      const knobs = [`${name}_${subsystem}`, name, ...(isAdvertising(level) ? [`${verb}_DAEMON`] : [])];
      entries[name] = [...(knobs.map((knob) => config.list(knob)).find((list) => list.length > 0) ?? [])];
    }
  }
  return { domain: config.string("UID_DOMAIN"), ownHosts: [...LOOPBACK, ...ownNamesOf(config)], entries };
}

/** Judges callers by a daemon's lists, within a token's scopes. Nobody is allowed by default. */
export class Authorization {
  readonly accessLists: AccessLists;
  private readonly isPersonal: boolean;

  constructor(...source: [config: Config, subsystem: string] | [AccessLists]) {
    this.accessLists = source.length === 1 ? source[0] : accessListsOf(...source);
    this.isPersonal = source.length === 2 && source[0].isPersonal;
  }

  /** A machine lends its token to all its users for their queries, but a personal pool is not theirs to read. */
  requireOfReader({ domain, hosts }: Principal, account: string | undefined): void {
    if (this.isPersonal && account !== undefined) this.require({ account, domain, hosts, isRemote: true }, "READ");
  }

  allows(caller: Principal, level: Level): boolean {
    try {
      this.require(caller, level);
      return true;
    } catch (error) {
      if (error instanceof UserError) return false;
      throw error;
    }
  }

  rightsOf(caller: Principal): Rights {
    const { token, lentTo } = caller;
    return {
      identity: this.userOf({ ...caller, ...lentTo }),
      method: token && !lentTo ? "IDTOKENS" : "FS",
      levels: (Object.keys(INCLUDED_IN) as Level[]).filter((level) => this.allows(caller, level)),
    };
  }

  /** Throws unless the caller has the level. A machine that asks for something does so for its users. */
  require(caller: Principal, level: Level): void {
    if (caller.isAnonymous && level !== "READ")
      throw this.refusal(caller, level, "it has not shown who it is", "authenticate");
    if (caller.token?.machine !== undefined) {
      if (level === "READ") return this.requireOfMachine(caller, level);
      if (caller.lentTo && (level === "ADMINISTRATOR" || level === "CONFIG"))
        return this.requireOfBorrower(caller, caller.lentTo, level);
      const cure = "give the command on the daemon's own machine, or put a token of your own in KUNTUR_TOKEN";
      throw this.refusal(caller, level, "its token lets its users only query", cure);
    }
    this.requireUnbarred(caller, level);
    const grants = (granting: string): boolean =>
      this.lists("ALLOW", granting, caller) && !this.lists("DENY", granting, caller);
    if (![level, ...INCLUDED_IN[level]].some(grants)) throw this.notListed(caller, level);
  }

  /** The administrator who invited a machine has named it. A list can still keep it out, by its name or its address. */
  requireOfMachine(caller: Principal, level: Level): void {
    this.requireUnbarred(caller, level);
    const entries = this.entriesOf("ALLOW", level);
    if (entries.length > 0 && !entries.some(([, host]) => this.isAt(caller, host))) throw this.notListed(caller, level);
  }

  /**
   * Whether a user is one of the pool's daemons, and not merely covered by a list that lets everybody in. An entry must
   * name the account, or the account must be the one that HTCondor's daemons use.
   */
  namesAsMachine(caller: Principal, level: string): boolean {
    const names = ([user, host]: [string, string]): boolean =>
      !/^\*+(@|$)/.test(user) && this.fits(user, caller) && this.isAt(caller, host);
    return DAEMON_ACCOUNTS.includes(caller.account) || this.entriesOf("ALLOW", level).some(names);
  }

  /**
   * Root on a machine can claim to be any of its users. The manager says which access points are trusted with that. Any other machine
   * is believed only by an entry that names its host, and a token that many machines share is never believed.
   */
  private requireOfBorrower(
    { domain, token }: Principal,
    { account, hosts, isOwnBusiness, isVouchedFor }: NonNullable<Principal["lentTo"]>,
    level: Level,
  ): void {
    const user = { account, domain, hosts, isRemote: true };
    if (isOwnBusiness) return this.requireUnbarred(user, level);
    this.require(user, level);
    const namesHost = ([name, host]: [string, string]): boolean =>
      /[^*]/.test(host) && this.fits(name, user) && this.isAt(user, host);
    const isBelieved = isVouchedFor || this.entriesOf("ALLOW", level).some(namesHost);
    if (isBelieved && !token?.machine?.includes("*")) return;
    const cause = `only machine ${token?.machine} says who it is, and ALLOW_${level} does not name that host`;
    const cure = `use a token of your own, or have ${this.userOf(user)}/${hosts.at(-1)} added to ALLOW_${level}`;
    throw this.refusal(user, level, cause, cure);
  }

  private requireUnbarred(caller: Principal, level: Level): void {
    const { token } = caller;
    const isDaemons = isAdvertising(level) || level === "NEGOTIATOR";
    const covering: readonly string[] = [level, ...INCLUDED_IN[level], ...(isDaemons ? ["DAEMON"] : [])];
    if (token && !token.scopes.some((scope) => covering.includes(scope))) {
      const cause = `token ${token.id} is limited to ${token.scopes.join(", ")}`;
      const cure = `ask the pool's administrator for a token with the scope ${level}`;
      throw this.refusal(caller, level, cause, cure);
    }
    if (this.lists("DENY", level, caller))
      throw this.refusal(caller, level, `DENY_${level} lists it`, "ask the pool's administrator");
  }

  private notListed(caller: Principal, level: Level): UserError {
    const cure = `ask the pool's administrator to add it to ALLOW_${level}`;
    return this.refusal(caller, level, `ALLOW_${level} does not list it`, cure);
  }

  private refusal(caller: Principal, level: Level, cause: string, cure: string): UserError {
    const { token, isRemote, hosts: [host] = [] } = caller;
    const who = token?.machine === undefined ? this.userOf(caller) : `machine ${token.machine}`;
    const problem = `permission denied: ${who}${isRemote && host ? ` at ${host}` : ""} has no ${level} access, since ${cause}`;
    return new UserError({ code: "permission-denied", problem, cure });
  }

  private lists(verb: "ALLOW" | "DENY", level: string, caller: Principal): boolean {
    return this.entriesOf(verb, level).some(([user, host]) => this.fits(user, caller) && this.isAt(caller, host));
  }

  /** Before release 23.9, HTCondor called the holder of the pool password condor_pool, as many lists still do. */
  private fits(pattern: string, caller: Principal): boolean {
    const user = this.userOf(caller);
    const names = user === POOL_PASSWORD_USER ? [user, `condor_pool@${this.accessLists.domain}`] : [user];
    return names.some((name) => fitsPattern(pattern.includes("@") ? pattern : `${pattern}@*`, name));
  }

  private entriesOf(verb: "ALLOW" | "DENY", level: string): [user: string, host: string][] {
    return (this.accessLists.entries[`${verb}_${level}`] ?? []).map(splitEntry);
  }

  private isAt({ isRemote, hosts = [] }: Principal, host: string): boolean {
    return [...hosts, ...(isRemote ? [] : this.accessLists.ownHosts)].some(
      (name) => fitsPattern(host.toLowerCase(), name.toLowerCase()) || isInNetwork(host, name),
    );
  }

  private userOf({ account, domain = this.accessLists.domain }: Principal): string {
    return `${account}@${domain}`;
  }
}

function isAdvertising(level: string): boolean {
  return level.startsWith("ADVERTISE_");
}

/** An entry is `USER/HOST`, a user if it has an `@`, or else a host, which may be a network such as `10.0.0.0/8`. */
function splitEntry(entry: string): [user: string, host: string] {
  const slash = entry.indexOf("/");
  if (slash >= 0 && !isIP(entry.slice(0, slash))) return [entry.slice(0, slash), entry.slice(slash + 1)];
  return entry.includes("@") ? [entry, "*"] : ["*", entry];
}

function isInNetwork(network: string, address: string): boolean {
  const [base = "", mask] = network.split("/");
  if (mask === undefined || !isIP(base) || isIP(base) !== isIP(address)) return false;
  const family = isIP(base) === 4 ? "ipv4" : "ipv6";
  const bits = mask.includes(".")
    ? mask.split(".").flatMap((byte) => Number(byte).toString(2).match(/1/g) ?? []).length
    : Number(mask);
  if (!(Number.isInteger(bits) && bits >= 0 && bits <= (family === "ipv4" ? 32 : 128))) return false;
  const subnet = new BlockList();
  subnet.addSubnet(base, bits, family);
  return subnet.check(address, family);
}

/** Whom a front end has in front of it: an account of this machine, somebody known by a token or a session, or nobody in particular. */
export type Requester =
  LocalPeer | { readonly principal: Principal } | { readonly hosts: string[]; readonly isThisMachine: boolean };

export function principalOfRequester(requester: Requester): Principal {
  if ("principal" in requester) return requester.principal;
  if ("uid" in requester) return { account: requester.account };
  return {
    account: "unauthenticated",
    domain: "unmapped",
    hosts: requester.hosts,
    isRemote: !requester.isThisMachine,
    isAnonymous: true,
  };
}
