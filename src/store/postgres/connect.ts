// Connects as libpq does: host after host, with or without TLS as sslmode says, until a session is of the wanted kind.
import { existsSync, readFileSync, statSync } from "node:fs";
import { isIP, Socket } from "node:net";
import { type ConnectionOptions, checkServerIdentity, type PeerCertificate } from "node:tls";
import { Client, type ClientConfig, DatabaseError } from "pg";
import { messageOf, UserError } from "../../base/errors.ts";
import type { ConnectionSettings, Endpoint } from "./url.ts";

export interface Caller extends Pick<ClientConfig, "application_name" | "types"> {
  readonly password: (() => string) | undefined;
  /** Gives the attempt up. */
  readonly signal: AbortSignal;
}

type SessionKind = Exclude<ConnectionSettings["choices"]["target_session_attrs"], "prefer-standby">;

/** The server is starting, stopping or recovering, so another may do. */
const CANNOT_CONNECT_NOW = "57P03";
const NOT_AUTHORIZED = "28000";

const IS_OF_KIND: Readonly<Record<Exclude<SessionKind, "any">, string>> = {
  "read-write": "current_setting('transaction_read_only') = 'off'",
  "read-only": "current_setting('transaction_read_only') = 'on'",
  primary: "NOT pg_is_in_recovery()",
  standby: "pg_is_in_recovery()",
};

/** A server that refuses the login ends the search. Any other failure leads to the next host. */
export async function connect(settings: ConnectionSettings, caller: Caller): Promise<Client> {
  const { target_session_attrs: wanted, load_balance_hosts: balancing } = settings.choices;
  const endpoints = balancing === "random" ? shuffled(settings.endpoints) : settings.endpoints;
  const problems = new Set<string>();
  for (const kind of wanted === "prefer-standby" ? (["standby", "any"] as const) : [wanted]) {
    for (const endpoint of endpoints) {
      try {
        return await connectTo(endpoint, kind, settings, caller);
      } catch (error) {
        caller.signal.throwIfAborted();
        if (error instanceof UserError || (error instanceof DatabaseError && error.code !== CANNOT_CONNECT_NOW))
          throw error;
        const problem = messageOf(error) || String(Reflect.get(Object(error), "code"));
        problems.add(endpoints.length > 1 ? `${endpoint.host}:${endpoint.port}: ${problem}` : problem);
      }
    }
  }
  throw new Error([...problems].join("; "));
}

async function connectTo(
  endpoint: Endpoint,
  kind: SessionKind,
  settings: ConnectionSettings,
  caller: Caller,
): Promise<Client> {
  let client: Client | undefined;
  let wasReached = false;
  let isGivenUp = false;
  const giveUp = (why: unknown): void => {
    isGivenUp = true;
    client?.connection.stream.destroy(new Error(messageOf(why)));
  };
  const attempt = async (usesTls: boolean): Promise<Client> => {
    const socket = new Socket().once("connect", () => {
      wasReached = true;
    });
    const opened = newClient(socket, endpoint, usesTls, settings, caller);
    client = opened;
    try {
      await logIn(opened, usesTls, settings, caller);
      return opened;
    } catch (error) {
      opened.connection.stream.destroy();
      throw error;
    }
  };
  const abort = (): void => giveUp(caller.signal.reason);
  caller.signal.addEventListener("abort", abort);
  const timer = settings.timeoutMs > 0 ? setTimeout(giveUp, settings.timeoutMs, "timeout expired") : undefined;
  try {
    const { sslmode } = settings.choices;
    const isLocal = endpoint.address.startsWith("/");
    const beginsWithTls = !isLocal && sslmode !== "disable" && sslmode !== "allow";
    const hasSecondWay = !isLocal && (sslmode === "prefer" || sslmode === "allow");
    const opened = await attempt(beginsWithTls).catch((first: unknown) => {
      const isRefusal = first instanceof DatabaseError;
      const isFinal = first instanceof UserError || (isRefusal && first.code === CANNOT_CONNECT_NOW);
      if (!hasSecondWay || isGivenUp || isFinal || !(isRefusal || (beginsWithTls && wasReached))) throw first;
      return attempt(!beginsWithTls).catch((second: unknown) => {
        throw combined(first, second);
      });
    });
    if (kind === "any" || (await opened.query(`SELECT WHERE ${IS_OF_KIND[kind]}`)).rowCount) return opened;
    throw new Error(`the server does not meet target_session_attrs=${kind}`);
  } catch (error) {
    client?.connection.stream.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
    caller.signal.removeEventListener("abort", abort);
  }
}

/** Of two attempts, the server's own refusal tells the most, such as a wrong password ahead of a missing pg_hba.conf entry. */
function combined(first: unknown, second: unknown): unknown {
  const isNews = second instanceof UserError || (second instanceof DatabaseError && second.code !== NOT_AUTHORIZED);
  if (!(first instanceof DatabaseError) || isNews) return second;
  if (messageOf(second) !== first.message && second instanceof DatabaseError) first.message += `; ${second.message}`;
  return first;
}

function newClient(
  socket: Socket,
  endpoint: Endpoint,
  usesTls: boolean,
  settings: ConnectionSettings,
  { application_name, types }: Caller,
): Client {
  const { user, database, options, keepAliveMs, choices } = settings;
  // The library takes the name for SNI from the host that it dials, which here is only the name.
  const dial = socket.connect.bind(socket);
  if (!endpoint.address.startsWith("/")) socket.connect = () => dial(endpoint.port, endpoint.address);
  const isNamed = choices.sslsni === "1" && !endpoint.host.startsWith("/");
  const client = new Client({
    stream: () => socket,
    host: endpoint.address.startsWith("/") ? endpoint.address : isNamed ? endpoint.host : "0.0.0.0",
    port: endpoint.port,
    user,
    database,
    // Were it empty, the library would fall back on PGOPTIONS.
    options: options === "" ? " " : options,
    ssl: usesTls && tlsOptionsOf(settings, endpoint.host),
    enableChannelBinding: usesTls && choices.channel_binding !== "disable",
    keepAlive: keepAliveMs !== undefined,
    keepAliveInitialDelayMillis: keepAliveMs,
    application_name,
    types,
  });
  // The query under way gets the error too, or else the next one.
  client.on("error", () => {});
  return client;
}

async function logIn(client: Client, usesTls: boolean, settings: ConnectionSettings, caller: Caller): Promise<void> {
  const mustBind = settings.choices.channel_binding === "require";
  const unbound = "channel_binding is require, but the server did not authenticate with channel binding";
  let [canBind, hasBound] = [false, false];
  client.connection.on("authenticationSASL", ({ mechanisms }: { mechanisms: string[] }) => {
    canBind = usesTls && mechanisms.includes("SCRAM-SHA-256-PLUS");
  });
  client.connection.on("authenticationSASLFinal", () => {
    hasBound = canBind;
  });
  const password = (): string => {
    if (mustBind && !canBind) throw new Error(unbound);
    if (!caller.password) throw new Error("the server wants a password");
    return caller.password();
  };
  await Object.assign(client, { password }).connect();
  if (mustBind && !hasBound) throw new Error(unbound);
}

/** The files are read for each connection, so that a renewed certificate needs no restart. */
function tlsOptionsOf({ choices, files }: ConnectionSettings, host: string): ConnectionOptions {
  const { sslmode } = choices;
  const hasRoot = files.root !== "system" && existsSync(files.root);
  if (sslmode.startsWith("verify-") && !hasRoot && files.root !== "system") {
    const cure = "name the certificate of the server's authority in sslrootcert, or use sslrootcert=system";
    throw badFile(`sslmode=${sslmode} needs the root certificate ${files.root}, which does not exist`, cure);
  }
  const presents = choices.sslcertmode !== "disable" && existsSync(files.certificate);
  return {
    minVersion: choices.ssl_min_protocol_version,
    maxVersion: choices.ssl_max_protocol_version,
    // A root certificate is used in every mode, if there is one.
    rejectUnauthorized: hasRoot || files.root === "system",
    ca: hasRoot ? read("sslrootcert", files.root) : systemRoots(files.root),
    crl: hasRoot && existsSync(files.revocations) ? revocationListsIn(files.revocations) : undefined,
    checkServerIdentity: (_, certificate) => (sslmode === "verify-full" ? mismatchOf(host, certificate) : undefined),
    ...(presents && { cert: read("sslcert", files.certificate), key: readKey(files.key) }),
  };
}

/** Where OpenSSL's packages keep the system's authorities. Without any of these, those of Node.js apply. */
function systemRoots(root: string): Buffer | undefined {
  if (root !== "system") return undefined;
  const bundles = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem", "/etc/ssl/ca-bundle.pem"];
  const bundle = process.env.SSL_CERT_FILE || bundles.find((path) => existsSync(path));
  return bundle === undefined ? undefined : read("sslrootcert", bundle);
}

/** Node.js reads only the first list of a text. */
function revocationListsIn(path: string): string[] {
  return read("sslcrl", path)
    .toString()
    .split(/(?=-----BEGIN X509 CRL)/)
    .filter((text) => text.startsWith("-----"));
}

/** Unlike Node.js, libpq also accepts an IP address as a DNS name or, if the certificate lists no addresses, as its common name. */
function mismatchOf(host: string, certificate: PeerCertificate): Error | undefined {
  const names = certificate.subjectaltname?.split(", ") ?? [];
  const isCommonName = certificate.subject?.CN === host && !names.some((name) => name.startsWith("IP Address:"));
  if (isIP(host) && (isCommonName || names.includes(`DNS:${host}`))) return undefined;
  return checkServerIdentity(host, certificate);
}

function readKey(path: string): Buffer {
  const key = read("sslkey", path);
  const { mode, uid } = statSync(path);
  if (mode & (uid === 0 ? 0o037 : 0o077))
    throw badFile(`the sslkey ${path} is open to others`, "give it mode 600, or 640 if it belongs to root");
  return key;
}

function read(parameter: string, path: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    throw badFile(`cannot read ${parameter}: ${messageOf(error)}`, "name a file that the manager's account can read");
  }
}

function badFile(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-database-file", problem: `KUNTUR_DATABASE_URL: ${problem}`, cure });
}

function shuffled<Item>(items: readonly Item[]): Item[] {
  const keyed = items.map((item) => ({ item, key: Math.random() }));
  return keyed.sort((one, other) => one.key - other.key).map(({ item }) => item);
}
