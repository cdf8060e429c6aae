// Reads a connection URL by libpq's rules. What Kuntur cannot do as libpq would is refused by name.
import { existsSync } from "node:fs";
import { isIP } from "node:net";
import { userInfo } from "node:os";
import { attempt, UserError } from "../../base/errors.ts";

const TLS_VERSIONS = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"] as const;

/** The values that Kuntur can honour, with the default first. */
const CHOICES = {
  sslmode: ["prefer", "disable", "allow", "require", "verify-ca", "verify-full"],
  target_session_attrs: ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"],
  channel_binding: ["prefer", "disable", "require"],
  load_balance_hosts: ["disable", "random"],
  sslcertmode: ["allow", "disable"],
  sslsni: ["1", "0"],
  ssl_min_protocol_version: ["TLSv1.2", "TLSv1", "TLSv1.1", "TLSv1.3"],
  ssl_max_protocol_version: ["TLSv1.3", "TLSv1", "TLSv1.1", "TLSv1.2"],
  sslnegotiation: ["postgres"],
  sslcompression: ["0"],
  gssencmode: ["prefer", "disable"],
  tcp_user_timeout: ["0"],
} as const;

const OTHER_PARAMETERS =
  `host hostaddr port user dbname options connect_timeout keepalives keepalives_idle client_encoding
  sslrootcert sslcert sslkey sslcrl fallback_application_name`.split(/\s+/);

const SECRET_CURE = "move it to a file, and name that in KUNTUR_DATABASE_PASSWORD_FILE";
const REFUSALS: Readonly<Record<string, [problem: string, cure: string]>> = {
  password: ["holds a password, which anyone could read with condor_config_val", SECRET_CURE],
  sslpassword: ["holds sslpassword, which anyone could read with condor_config_val", "use a key without a passphrase"],
  passfile: ["sets passfile, which Kuntur does not read", "name the password's file in KUNTUR_DATABASE_PASSWORD_FILE"],
  application_name: ["sets application_name, by which managers know each other's sessions", "leave it out"],
};

/** The parameters that a variable can give. Its name is `PG` and the parameter's, without underscores, unless listed here. */
const VARIABLES: Readonly<Record<string, string>> = {
  dbname: "PGDATABASE",
  connect_timeout: "PGCONNECT_TIMEOUT",
  ...Object.fromEntries(
    `host hostaddr port user options service sslmode sslrootcert sslcert sslkey sslcrl sslcrldir sslsni sslcertmode
    ssl_min_protocol_version ssl_max_protocol_version sslnegotiation channel_binding target_session_attrs
    load_balance_hosts gssencmode requirepeer requiressl`
      .split(/\s+/)
      .map((name) => [name, `PG${name.replaceAll("_", "").toUpperCase()}`]),
  ),
  require_auth: "PGREQUIREAUTH",
};

const DEFAULT_PORT = 5432;
/** libpq would wait for ever, and so never come to the next host. */
const DEFAULT_CONNECT_SECONDS = 5;
const DEFAULT_KEEPALIVE_SECONDS = 10;
const PACKAGED_SOCKET_FOLDER = "/var/run/postgresql";

export interface Endpoint {
  /** What is dialled: a host, or a folder with the server's socket. */
  readonly address: string;
  /** What the certificate must name. */
  readonly host: string;
  readonly port: number;
}

type Choices = { readonly [Name in keyof typeof CHOICES]: (typeof CHOICES)[Name][number] };

export interface ConnectionSettings {
  readonly endpoints: readonly Endpoint[];
  readonly user: string;
  readonly database: string;
  readonly options: string | undefined;
  /** For each endpoint. 0 is no limit. */
  readonly timeoutMs: number;
  /** Undefined turns keepalives off. */
  readonly keepAliveMs: number | undefined;
  readonly choices: Choices;
  /** Any of them may be absent. `root` may also be `system`. */
  readonly files: { readonly [Kind in "root" | "certificate" | "key" | "revocations"]: string };
}

/** Throws a `UserError` whose problem reads on from the URL's name, and never quotes the URL, which may hold a password. */
export function parseDatabaseUrl(url: string, env: NodeJS.ProcessEnv = process.env): ConnectionSettings {
  const given = parametersOf(url);
  for (const [name, variable] of Object.entries(VARIABLES))
    if (!given.has(name) && env[variable]) given.set(name, env[variable]);
  if (given.get("requiressl")?.startsWith("1") && !given.has("sslmode")) given.set("sslmode", "require");
  given.delete("requiressl");
  for (const name of given.keys()) requireKnown(name);
  if (!/^(utf-?8|unicode|auto|)$/i.test(given.get("client_encoding") ?? ""))
    refuse("sets client_encoding to something other than UTF8", "leave it out");

  // A container may run under a uid that has no account.
  const account = attempt(() => userInfo());
  const user =
    given.get("user") || account?.username || refuse("names no user", "write it as postgresql://USER@HOST/DATABASE");
  const fileOf = (name: string, usual: string): string =>
    given.get(name) || `${env.HOME || account?.homedir || ""}/.postgresql/${usual}`;
  const timeout = integerOf(given, "connect_timeout") ?? DEFAULT_CONNECT_SECONDS;
  const keepAlive = integerOf(given, "keepalives_idle") ?? DEFAULT_KEEPALIVE_SECONDS;
  return {
    endpoints: endpointsOf(given),
    user,
    database: given.get("dbname") || user,
    options: given.get("options"),
    timeoutMs: 1000 * Math.min(Math.max(0, timeout), 2 ** 21),
    keepAliveMs: integerOf(given, "keepalives") === 0 ? undefined : 1000 * Math.max(0, keepAlive),
    choices: choicesOf(given),
    files: {
      root: fileOf("sslrootcert", "root.crt"),
      certificate: fileOf("sslcert", "postgresql.crt"),
      key: fileOf("sslkey", "postgresql.key"),
      revocations: fileOf("sslcrl", "root.crl"),
    },
  };
}

/** The standard URL parser takes neither several hosts nor an empty one, and reads `+` as a space. */
function parametersOf(url: string): Map<string, string> {
  const parts = /^postgres(?:ql)?:\/\/(?:([^@/:]*)(:[^@/]*)?@)?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s.exec(url);
  if (!parts)
    return refuse("is not the URL of a PostgreSQL server", "write it as postgresql://USER@HOST:PORT/DATABASE");
  const [, user, password = "", authority = "", dbname, query = ""] = parts;
  if (password.length > 1) requireKnown("password");
  const places = authority.split(",").map((place) => {
    const [, bracketed, host = bracketed, port = ""] =
      /^(?:\[([^\]]+)]|(?!\[)([^:]*))(?::(.*))?$/.exec(place) ??
      refuse("has a malformed IPv6 address", "write it as [ADDRESS]:PORT");
    return { host, port };
  });
  const [host, port] = [places.map((place) => place.host).join(), places.map((place) => place.port).join()];
  const given = new Map<string, string>();
  for (const [name, value] of Object.entries({ user, host, port, dbname })) if (value) given.set(name, decode(value));
  for (const pair of query.replace(/&$/, "").split("&")) {
    if (query === "") break;
    const [name = "", value, ...rest] = pair.split("=").map(decode);
    if (value === undefined || rest.length > 0)
      return refuse("has a parameter that is not NAME=VALUE", "write an = within a value as %3D, and an & as %26");
    if (name === "ssl" && value === "true") given.set("sslmode", "require");
    else given.set(name, value);
  }
  return given;
}

function decode(text: string): string {
  try {
    if (!text.includes("%00")) return decodeURIComponent(text);
  } catch {
    // Refused below.
  }
  return refuse("has a faulty percent-encoding", "write a % itself as %25");
}

function requireKnown(name: string): void {
  if (Object.hasOwn(CHOICES, name) || OTHER_PARAMETERS.includes(name)) return;
  const refusal = Object.hasOwn(REFUSALS, name) ? REFUSALS[name] : undefined;
  if (refusal) refuse(...refusal);
  const variable = Object.hasOwn(VARIABLES, name) ? `, and do not set ${VARIABLES[name]}` : "";
  refuse(`sets ${name}, which Kuntur cannot honour`, `leave it out${variable}`);
}

function choicesOf(given: Map<string, string>): Choices {
  if (given.get("sslrootcert") === "system") {
    if ((given.get("sslmode") ?? "verify-full") !== "verify-full")
      refuse("sets sslrootcert=system with a weak sslmode", "use sslmode=verify-full");
    given.set("sslmode", "verify-full");
  }
  const chosen = Object.entries(CHOICES).map(([name, values]: [string, readonly string[]]) => {
    const value = given.get(name) ?? values[0] ?? "";
    if (!values.includes(value)) refuse(`sets ${name} to "${value}"`, `use one of: ${values.join(", ")}`);
    return [name, value];
  });
  const choices = Object.fromEntries(chosen) as Choices;
  if (TLS_VERSIONS.indexOf(choices.ssl_min_protocol_version) > TLS_VERSIONS.indexOf(choices.ssl_max_protocol_version))
    refuse("sets ssl_max_protocol_version below ssl_min_protocol_version", "raise the one, or lower the other");
  return choices;
}

function endpointsOf(given: ReadonlyMap<string, string>): Endpoint[] {
  const listOf = (name: string): string[] => (given.get(name) ? (given.get(name)?.split(",") ?? []) : []);
  const [hosts, addresses, ports] = [listOf("host"), listOf("hostaddr"), listOf("port")];
  const length = addresses.length || hosts.length || 1;
  if (hosts.length > 0 && hosts.length !== length)
    refuse("has more or fewer values of hostaddr than of host", "give one for each host");
  if (ports.length > 1 && ports.length !== length)
    refuse("has more or fewer values of port than of host", "give one port, or one for each host");
  return Array.from({ length }, (_, index) => {
    const port = ports[ports.length > 1 ? index : 0] || String(DEFAULT_PORT);
    // It is not quoted: what looks like a port may be a password with a slash in it.
    if (!/^\d+$/.test(port) || Number(port) < 1 || Number(port) > 65_535)
      refuse("has a port that is not a number from 1 to 65535", "write it as postgresql://USER@HOST:PORT/DATABASE");
    const [host, hostaddr] = [hosts[index], addresses[index]];
    if (hostaddr && !isIP(hostaddr)) refuse("has a hostaddr that is not an IP address", "put a name in host instead");
    const address = hostaddr || host || (existsSync(PACKAGED_SOCKET_FOLDER) ? PACKAGED_SOCKET_FOLDER : "/tmp");
    if (address.startsWith("@"))
      refuse("names an abstract socket as host, which Kuntur cannot honour", "name the socket's folder instead");
    return { address, host: host || address, port: Number(port) };
  });
}

function integerOf(given: ReadonlyMap<string, string>, name: string): number | undefined {
  const text = given.get(name);
  if (text === undefined) return undefined;
  return /^\s*[-+]?\d+\s*$/.test(text) ? Number(text) : refuse(`sets ${name} to "${text}"`, "give it a whole number");
}

function refuse(problem: string, cure: string): never {
  throw new UserError({ code: "bad-database-url", problem, cure });
}
