/** The `http`, `https` and `file` methods. They run where the job's files are touched, so with the job's rights. */
import { randomUUID } from "node:crypto";
import { closeSync, constants, createReadStream, existsSync, readFileSync, readSync, rmSync, statSync } from "node:fs";
import type { ClientRequest, IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { constants as os } from "node:os";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, systemCodeOf } from "../../base/errors.ts";
import type { Hold } from "../../core/queue/outcome.ts";
import { systemPath } from "../../languages/classad/bytes.ts";
import { makeFolders, open, rename, stat, withFile, writeAll } from "../disk.ts";
import { FileProblem, STAGING_PREFIX } from "../problems.ts";
import { copyInto } from "../publish.ts";
import { followLinks, inheritAccess, requireWritable } from "../staging.ts";
import type { Connection } from "./connection.ts";
import { holdForUrl, UrlFailure, type UrlProblem } from "./failure.ts";
import { type Direction, escapeStrayBytes, isSafeForSecrets, type UrlMove, unescaped, withoutSecrets } from "./url.ts";

const MAX_REDIRECTS = 10;
/**
 * The other 2xx statuses stand for a promise, a part, an altered copy or nothing. A 303 sends the client to a page that
 * it should read, so it is no place for an upload.
 */
const STATUSES = {
  GET: { done: [200], redirects: [301, 302, 303, 307, 308], doubt: "which is not the whole file" },
  PUT: { done: [200, 201, 204], redirects: [301, 302, 307, 308], doubt: "which does not say that the file is stored" },
};
const PASSING_STATUSES = [202, 408, 425, 429, 500, 502, 503, 504];
const SYSTEM_AUTHORITIES = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const OVERWRITE = constants.O_WRONLY | constants.O_CREAT | constants.O_TRUNC | constants.O_NOFOLLOW;

interface HttpTerms {
  /** How long a server may stay silent. */
  readonly silenceSeconds: number;
  /** A file of certificates to trust in place of the machine's. */
  readonly authorities?: string;
  /** The folder of the job's tokens, if it has any. */
  readonly tokens?: string;
}

async function httpGet({ url, path }: UrlMove, terms: HttpTerms, signal: AbortSignal): Promise<void> {
  const options = { method: "GET", signal, headers: { "accept-encoding": "identity" } } as const;
  const { response, isClosedOnPurpose } = await follow(url, terms, options, (request) => request.end());
  try {
    requirePlainFile(response, path);
    await withFile(open(path, OVERWRITE, 0o644), async (file) => {
      for await (const piece of bodyOf(response)) await writeAll(file, piece);
    });
    const hasOwnEnd = "content-length" in response.headers || "transfer-encoding" in response.headers;
    if (!hasOwnEnd && !(await isClosedOnPurpose)) {
      throw networkFailure(new Error("it broke off, and the server gave no length to show that the file is whole"));
    }
  } finally {
    response.destroy();
  }
}

function requirePlainFile({ headers }: IncomingMessage, path: string): void {
  const refusal = (what: string): UrlFailure =>
    new UrlFailure({ problem: `The server sends ${what}, which was not asked for`, subcode: 0 });
  const { "content-encoding": encoding, "transfer-encoding": framing, "content-range": range } = headers;
  // Servers label a file that is stored compressed in this way, and its name shows that it is wanted so.
  const isAsNamed = /^(x-)?gzip$/i.test(encoding ?? "") && /\.t?gz$/i.test(path);
  if (encoding && !/^identity$/i.test(encoding) && !isAsNamed) throw refusal(`the Content-Encoding ${encoding}`);
  if (framing !== undefined && !/^chunked$/i.test(framing)) throw refusal(`the Transfer-Encoding ${framing}`);
  const [, first, last, size] = /(\d+)-(\d+)\/(\d+|\*)/.exec(range ?? "") ?? [];
  if (first !== undefined && (Number(first) > 0 || Number(last) + 1 !== Number(size))) throw refusal(`only ${range}`);
}

async function httpPut({ url, path }: UrlMove, terms: HttpTerms, signal: AbortSignal): Promise<void> {
  const { size } = stat(path);
  const options = { method: "PUT", signal, headers: { "content-length": size } } as const;
  let sentBytes = Promise.resolve(0);
  const { response } = await follow(url, terms, options, (request) => {
    const file = createReadStream(systemPath(path)).on("error", (error) => request.destroy(error));
    sentBytes = new Promise((resolve) => file.on("close", () => resolve(file.bytesRead)));
    file.pipe(request.on("close", () => file.destroy()));
  });
  try {
    // A server may say yes before it has read the file.
    if ((await sentBytes) < size) throw networkFailure(new Error("it closed before the whole file had gone"));
    for await (const _piece of bodyOf(response)) signal.throwIfAborted();
  } finally {
    response.destroy();
  }
}

interface Asking {
  readonly method: keyof typeof STATUSES;
  readonly signal: AbortSignal;
  readonly headers?: Readonly<Record<string, number | string>>;
}

interface Answer {
  readonly response: IncomingMessage;
  /** Only a download is watched for this. */
  readonly isClosedOnPurpose?: Promise<boolean>;
}

type Send = (request: ClientRequest) => void;

/** A redirect to another server leaves the URL's password or token behind. */
async function follow(start: string, terms: HttpTerms, options: Asking, send: Send): Promise<Answer> {
  const statuses = STATUSES[options.method];
  const [, service, address = start] = /^([\w+.-]+)\+(\w+:.*)$/s.exec(start) ?? [];
  let url = parsed(escapeStrayBytes(address));
  const { origin } = url;
  const headersWithToken = service && {
    ...options.headers,
    authorization: await authorizationFor(service, url, terms),
  };
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const answer = await ask(
      url,
      terms,
      headersWithToken && url.origin === origin ? { ...options, headers: headersWithToken } : options,
      send,
    );
    const { response } = answer;
    const { statusCode: status = 0, headers } = response;
    if (statuses.done.includes(status)) return answer;
    response.destroy();
    if (!statuses.redirects.includes(status) || !headers.location) {
      throw refusalOf(response, statuses.doubt, redirects > 0 ? url : undefined);
    }
    const next = parsed(headers.location, url);
    if (url.protocol === "https:" && next.protocol === "http:") {
      throw new UrlFailure({ problem: "The server redirects from https to http, which is not safe", subcode: status });
    }
    url = next;
  }
  throw new UrlFailure({ problem: `The server redirects more than ${MAX_REDIRECTS} times`, subcode: 0 });
}

/** For `SERVICE+https://` and `SERVICE.HANDLE+https://`. The token is read for each try, since it may have been renewed. */
async function authorizationFor(service: string, url: URL, { tokens }: HttpTerms): Promise<string> {
  if (!isSafeForSecrets(url))
    throw new UrlFailure({ problem: "A token is not sent unencrypted", subcode: 0, cure: `write ${service}+https://` });
  const { bearerOf } = await import("../credentials/access-token.ts");
  const paths = tokens ? [service, service.replaceAll(".", "_")].map((name) => `${tokens}/${name}.use`) : [];
  const path = paths.find((candidate) => existsSync(candidate));
  const token = path && bearerOf(readFileSync(path, "utf8"));
  if (token) return `Bearer ${token}`;
  const cure = "name its service in use_oauth_services";
  throw new UrlFailure({ problem: `The job has no token for ${service}`, subcode: 0, cure });
}

function parsed(text: string, base?: URL): URL {
  const url = URL.canParse(text, base?.href) ? new URL(text, base) : undefined;
  if (url?.protocol === "http:" || url?.protocol === "https:") return url;
  const what = base ? `The server redirects to ${withoutSecrets(text)}, which` : "It";
  throw new UrlFailure({ problem: `${what} is not a valid http or https URL`, subcode: 0 });
}

async function ask(url: URL, terms: HttpTerms, options: Asking, send: Send): Promise<Answer> {
  const isSecure = url.protocol === "https:";
  const client = isSecure ? await import("node:https") : await import("node:http");
  const ca = isSecure ? authoritiesOf(terms) : undefined;
  const headers = { "user-agent": "Kuntur", ...options.headers };
  const watcher = options.method === "GET" ? await import("./connection.ts") : undefined;
  let watched: Connection | undefined;
  const timeout = 1000 * terms.silenceSeconds;
  const createConnection = (): Socket | undefined => {
    watched = watcher?.openConnection(url, ca);
    return watched?.socket.setTimeout(timeout);
  };
  const route = watcher ? { createConnection } : { ca, agent: false };
  const defaultPort = isSecure ? 443 : 80;
  return new Promise((resolve, reject) => {
    let answer: IncomingMessage | undefined;
    const request = client.request(url, { ...options, ...route, headers, timeout, defaultPort });
    request.on("response", (response) => {
      answer = response.on("error", () => {});
      resolve({ response, isClosedOnPurpose: watched?.isClosedOnPurpose });
    });
    request.on("error", (error) => reject(networkFailure(error)));
    request.on("timeout", () =>
      (answer ?? request).destroy(new Error(`the server was silent for ${terms.silenceSeconds} s`)),
    );
    // Such as after a 101, for which Node.js has neither a response nor an error.
    request.on("close", () => reject(networkFailure(new Error("it closed without an answer"))));
    send(request);
  });
}

/** Tells a fault of the network from one of the disk that the pieces go to. */
async function* bodyOf(response: IncomingMessage): AsyncGenerator<Buffer> {
  try {
    yield* response;
  } catch (error) {
    throw networkFailure(error);
  }
}

function authoritiesOf({ authorities }: HttpTerms): Buffer | undefined {
  const path = authorities ?? SYSTEM_AUTHORITIES.find((candidate) => existsSync(candidate));
  if (path === undefined) return undefined;
  if (statSync(path).isFile()) return readFileSync(path);
  throw new UrlFailure({ problem: `SSL_CERT_FILE names ${path}, which is not a file`, subcode: 0 });
}

function refusalOf(response: IncomingMessage, doubt: string, at?: URL): UrlFailure {
  const { statusCode: status = 0, statusMessage, headers } = response;
  const server = at ? `It redirects to ${withoutSecrets(at.href)}, which` : "The server";
  const retryAfterMs = PASSING_STATUSES.includes(status) ? 1000 * (Number(headers["retry-after"]) || 0) : undefined;
  const problem = `${server} answered ${status} ${statusMessage}${status < 400 ? `, ${doubt}` : ""}`;
  return new UrlFailure({ problem, subcode: status }, retryAfterMs);
}

function networkFailure(error: unknown): UrlFailure {
  const code = systemCodeOf(error) ?? "";
  const words = messageOf(error) === "aborted" ? "it closed before the whole file had come" : messageOf(error) || code;
  const problem = `The connection failed: ${words}`;
  if (!/CERT|SIGNATURE/.test(code)) return new UrlFailure({ problem, subcode: 0 }, 0);
  const cure = "check the server's certificate, or name its authority with SSL_CERT_FILE in the job's environment";
  return new UrlFailure({ problem, subcode: 0, cure });
}

const PAUSE_MS = { first: 1000, longest: 60_000 };
const FILE = { download: fileGet, upload: filePut };
const HTTP = { download: httpGet, upload: httpPut };

export interface UrlTerms extends HttpTerms {
  /** How many more tries follow a fault that may pass. */
  readonly retries: number;
}

export interface UrlOrder {
  readonly direction: Direction;
  readonly moves: readonly UrlMove[];
  readonly terms: UrlTerms;
}

/** Stops at the first file that fails. After an abort the result means nothing. */
export async function moveUrls({ direction, moves, terms }: UrlOrder, signal: AbortSignal): Promise<Hold | undefined> {
  for (const move of moves) {
    const methods = /^file:/i.test(move.url) ? FILE : HTTP;
    const attempt = (): Promise<void> => methods[direction](move, terms, signal);
    const problem = await persistently(attempt, terms.retries, signal);
    if (problem) return holdForUrl(direction, move.url, problem);
  }
  return undefined;
}

async function persistently(
  attempt: () => Promise<void>,
  retries: number,
  signal: AbortSignal,
): Promise<UrlProblem | undefined> {
  for (let tries = 1; ; tries++) {
    try {
      signal.throwIfAborted();
      await attempt();
      return undefined;
    } catch (error) {
      if (!(error instanceof UrlFailure)) return fileProblem(error);
      const { details, retryAfterMs } = error;
      if (retryAfterMs === undefined || tries > retries) {
        return tries === 1 ? details : { ...details, problem: `${details.problem}, on the last of ${tries} tries` };
      }
      // The jitter keeps a sweep's jobs from all coming back at the same moment.
      const pauseMs = Math.max(retryAfterMs, PAUSE_MS.first * 2 ** (tries - 1) * (0.5 + Math.random() / 2));
      await sleep(Math.min(pauseMs, PAUSE_MS.longest), undefined, { signal }).catch(() => {});
    }
  }
}

function fileProblem(error: unknown): UrlProblem {
  if (error instanceof FileProblem) return { problem: error.message, subcode: os.errno[error.code], cure: error.cure };
  const subcode = error instanceof Error && "errno" in error ? Math.abs(Number(error.errno)) : 0;
  return {
    problem: messageOf(error),
    subcode,
    cure: "check the path, its disk, and that the job's account may use it",
  };
}

function pathOf(url: string): string {
  const { hostname, pathname } = new URL(escapeStrayBytes(url));
  if (hostname === "") return unescaped(pathname);
  const cure = "write file:///PATH, with three slashes";
  throw new UrlFailure({ problem: `It names the host ${hostname}`, subcode: 0, cure });
}

async function fileGet({ url, path }: UrlMove, _terms: UrlTerms, signal: AbortSignal): Promise<void> {
  const source = pathOf(url);
  const before = stat(source);
  if (!before.isFile()) throw new UrlFailure({ problem: "It is not a regular file", subcode: 0 });
  await copyInto(source, path, signal);
  const [after, { size }] = [stat(source), stat(path)];
  if (after.ino === before.ino && after.mtimeMs === before.mtimeMs && after.size === size && endsAt(source, size))
    return;
  const problem = "It changed while it was copied, or its size is not that of its contents";
  throw new UrlFailure({ problem, subcode: 0, cure: "release the job once the file is complete" }, 0);
}

/** Files such as those in /proc hold more than their size says. */
function endsAt(path: string, size: number): boolean {
  const file = open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    return readSync(file, Buffer.alloc(1), 0, 1, size) === 0;
  } finally {
    closeSync(file);
  }
}

/** The file appears whole or not at all. */
async function filePut({ url, path }: UrlMove, _terms: UrlTerms, signal: AbortSignal): Promise<void> {
  const { path: destination, stats } = followLinks(pathOf(url));
  if (stats && !stats.isFile()) return copyInto(path, destination, signal);
  if (stats) requireWritable(destination, stats);
  makeFolders(dirname(destination));
  const draft = `${dirname(destination)}/${STAGING_PREFIX}${randomUUID()}`;
  try {
    await copyInto(path, draft, signal);
    if (stats) inheritAccess(draft, destination, stats);
    rename(draft, destination);
  } finally {
    rmSync(systemPath(draft), { force: true });
  }
}
