import { BlockList, isIP } from "node:net";
import { UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";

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
  ADVERTISE_STARTD: [],
  CONFIG: [],
  ADVERTISE_SCHEDD: [],
  ADVERTISE_MASTER: [],
} as const;

/** `ALLOW_*` and `DENY_*` as one daemon reads them, for callers on its own machine. Nobody is allowed by default. */
export class Authorization {
  private readonly domain: string;
  private readonly hosts: readonly string[];

  constructor(
    private readonly config: Config,
    private readonly subsystem: string,
    /** Another name of the caller's machine: the manager's, for a command that it has relayed. */
    callerHost?: string,
  ) {
    this.domain = config.string("UID_DOMAIN");
    this.hosts = [
      "localhost",
      "127.0.0.1",
      "::1",
      ...["FULL_HOSTNAME", "HOSTNAME", "IP_ADDRESS"].map((knob) => config.string(knob)),
      ...(callerHost === undefined ? [] : [callerHost]),
    ];
  }

  /** Throws unless the account has the level. */
  require(account: string, level: Level): void {
    if (this.lists("DENY", level, account))
      throw this.refusal(account, level, `DENY_${level} lists it`, "ask the pool's administrator");
    const grants = (granting: string): boolean =>
      this.lists("ALLOW", granting, account) && !this.lists("DENY", granting, account);
    if ([level, ...INCLUDED_IN[level]].some(grants)) return;
    throw this.refusal(
      account,
      level,
      `ALLOW_${level} does not list it`,
      `ask the pool's administrator to add it to ALLOW_${level}`,
    );
  }

  private refusal(account: string, level: Level, cause: string, cure: string): UserError {
    const problem = `permission denied: ${account}@${this.domain} has no ${level} access, since ${cause}`;
    return new UserError({ code: "permission-denied", problem, cure });
  }

  private lists(verb: "ALLOW" | "DENY", level: string, account: string): boolean {
    const knobs = [
      `${verb}_${level}_${this.subsystem}`,
      `${verb}_${level}`,
      ...(level.startsWith("ADVERTISE_") ? [`${verb}_DAEMON`] : []),
    ];
    const entries = knobs.map((knob) => this.config.list(knob)).find((list) => list.length > 0) ?? [];
    return entries.some((entry) => {
      const [user, host] = splitEntry(entry);
      const isUser = matches(user.includes("@") ? user : `${user}@*`, `${account}@${this.domain}`);
      return (
        isUser && this.hosts.some((name) => matches(host.toLowerCase(), name.toLowerCase()) || isInNetwork(host, name))
      );
    });
  }
}

/** An entry is `USER/HOST`, a user if it has an `@`, or else a host, which may be a network such as `10.0.0.0/8`. */
function splitEntry(entry: string): [user: string, host: string] {
  const slash = entry.indexOf("/");
  if (slash >= 0 && !isIP(entry.slice(0, slash))) return [entry.slice(0, slash), entry.slice(slash + 1)];
  return entry.includes("@") ? [entry, "*"] : ["*", entry];
}

function matches(pattern: string, text: string): boolean {
  const literals = pattern.split("*").map((part) => part.replace(/[^\w@-]/g, "\\$&"));
  return new RegExp(`^${literals.join(".*")}$`).test(text);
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
