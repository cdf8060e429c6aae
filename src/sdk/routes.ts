// The ways to a manager, chosen as commands choose theirs. A token that is given is always used. Otherwise a manager on
// this machine knows the caller from the kernel, and one elsewhere by the caller's saved token.
import { connect, isIP, type Socket } from "node:net";
import { connect as connectSecurely } from "node:tls";
import { systemCodeOf, UserError } from "../base/errors.ts";
import { farEndOf } from "../net/far-end.ts";
import { connectLocally } from "../net/local-socket.ts";
import { runsHere } from "../net/reach.ts";
import { impostor, pinnedTo } from "../net/tls-dial.ts";
import { PINNED_HTTP } from "../net/tls-peer.ts";
import { givenToken, savedToken, type TokenSource } from "../net/token-files.ts";
import { loadConfig } from "../os/config.ts";
import { isPoolAccount } from "../os/pool-account.ts";
import { formatAddress, httpAddress, MANAGER_SUBJECT, managersOf, networkAddressOf } from "../protocol/addresses.ts";
import { parseToken } from "../protocol/token.ts";
import type { ConnectOptions } from "./requests.ts";
import type { Route } from "./transport.ts";

const DIAL_MS = 10_000;

export function routesFor({ url, token, trust }: ConnectOptions): Route[] {
  const { env } = process;
  const given: TokenSource | undefined = token === undefined ? givenToken(env) : [token, "the token"];
  const named = url ?? (env.KUNTUR_URL || undefined);
  if (named !== undefined) {
    const urls = (typeof named === "string" ? named.split(",") : named.length > 0 ? named : [""]).map(urlOf);
    return urls.map((each) => overNetwork(each, given ?? savedToken(env), trust));
  }
  const config = loadConfig({ subsystem: "TOOL" });
  const managers = managersOf(config);
  const remotely = (source: TokenSource | undefined): Route[] =>
    managers.map((manager) => overNetwork(urlOf(formatAddress(networkAddressOf(manager))), source, trust));
  if (given || !runsHere(config, "COLLECTOR")) return remotely(given ?? savedToken(env));
  const locally = managers.map((manager) => ({
    url: new URL("http://localhost"),
    dial: async () => (await connectLocally(httpAddress(manager), (uid) => isPoolAccount(config, uid))).socket,
  }));
  // This machine's manager may be a standby.
  const saved = managers.length > 1 ? savedToken(env) : undefined;
  return saved ? [...locally, ...remotely(saved)] : locally;
}

function urlOf(given: string): URL {
  const text = given.trim();
  const whole = text.includes("://") ? text : `https://${formatAddress(networkAddressOf(text))}`;
  if (/^https?:/i.test(whole) && URL.canParse(whole)) return new URL(whole);
  const problem = `${JSON.stringify(text)} is not the URL of a manager`;
  throw new UserError({ code: "bad-url", problem, cure: "write it as https://HOST:9618" });
}

function overNetwork(url: URL, source: TokenSource | undefined, trust: ConnectOptions["trust"]): Route {
  const authority = source && parseToken(...source).authority;
  const token = source?.[0].replace(/\s/g, "");
  const { host } = networkAddressOf(url.hostname);
  if (url.protocol === "http:") return { url, token, dial: () => dialPlainly(host, url) };
  if (authority === undefined) {
    throw new UserError({
      code: "no-token",
      problem: `a token is needed to reach ${url.host}`,
      cure: "get one from `kuntur token create --user NAME`, and pass it to connect() or set KUNTUR_TOKEN",
    });
  }
  const checks =
    trust === "system"
      ? { servername: isIP(host) ? undefined : host, rejectUnauthorized: true, ALPNProtocols: ["http/1.1"] }
      : { ...pinnedTo(authority, MANAGER_SUBJECT), ALPNProtocols: [PINNED_HTTP, "http/1.1"] };
  const settings = { ...checks, host, port: Number(url.port || 443) };
  return { url, token, dial: () => opened(connectSecurely(settings), "secureConnect", url) };
}

async function dialPlainly(host: string, url: URL): Promise<Socket> {
  const socket = await opened(connect({ host, port: Number(url.port || 80) }), "connect", url);
  if (farEndOf(socket, false).isThisMachine) return socket;
  socket.destroy();
  const problem = `${url.host} is another machine, and others could read the token on its way there`;
  throw new UserError({ code: "needs-tls", problem, cure: "use https://" });
}

function opened(socket: Socket, event: "connect" | "secureConnect", { host }: URL): Promise<Socket> {
  const timer = setTimeout(() => socket.destroy(new Error("no answer")), DIAL_MS);
  return new Promise<Socket>((resolve, reject) => {
    socket.once(event, () => resolve(socket.setNoDelay(true)));
    socket.once("error", (cause) =>
      reject(
        "authorizationError" in socket && socket.authorizationError
          ? impostor(host, cause)
          : new Error(`nothing answers at ${host} (${systemCodeOf(cause) ?? cause.message})`, { cause }),
      ),
    );
  }).finally(() => clearTimeout(timer));
}
