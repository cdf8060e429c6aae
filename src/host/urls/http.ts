import { constants, createReadStream, existsSync, openSync, readFileSync, statSync } from "node:fs";
import type { ClientRequest, IncomingMessage } from "node:http";
import { messageOf, systemCodeOf } from "../../base/errors.ts";
import { withFile, writeAll } from "../files/disk.ts";
import { UrlFailure } from "./failure.ts";
import { type UrlMove, withoutSecrets } from "./url.ts";

const MOST_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const PASSING_STATUSES = [408, 425, 429, 500, 502, 503, 504];
const SYSTEM_AUTHORITIES = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const OVERWRITE = constants.O_WRONLY | constants.O_CREAT | constants.O_TRUNC | constants.O_NOFOLLOW;

export interface HttpTerms {
  /** How long a server may stay silent. */
  readonly silenceSeconds: number;
  /** A file of certificates to trust in place of the machine's. */
  readonly authorities?: string;
}

export async function httpGet({ url, path }: UrlMove, terms: HttpTerms, signal: AbortSignal): Promise<void> {
  const response = await follow(url, terms, { method: "GET", signal }, (request) => request.end());
  try {
    await withFile(openSync(path, OVERWRITE, 0o644), async (file) => {
      for await (const piece of bodyOf(response)) await writeAll(file, piece);
    });
  } finally {
    response.destroy();
  }
}

export async function httpPut({ url, path }: UrlMove, terms: HttpTerms, signal: AbortSignal): Promise<void> {
  const { size } = statSync(path);
  const options = { method: "PUT", signal, headers: { "content-length": size } };
  let sentBytes = Promise.resolve(0);
  const response = await follow(url, terms, options, (request) => {
    const file = createReadStream(path).on("error", (error) => request.destroy(error));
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
  readonly method: string;
  readonly signal: AbortSignal;
  readonly headers?: Readonly<Record<string, number>>;
}

type Send = (request: ClientRequest) => void;

/** Credentials are part of a URL, so a redirect to another server leaves them behind. */
async function follow(start: string, terms: HttpTerms, options: Asking, send: Send): Promise<IncomingMessage> {
  let url = parsed(start);
  for (let redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
    const response = await ask(url, terms, options, send);
    const { statusCode: status = 0, headers } = response;
    if (status >= 200 && status < 300) return response;
    response.destroy();
    if (!REDIRECTS.includes(status) || !headers.location) throw refusalOf(response, redirects > 0 ? url : undefined);
    const next = parsed(headers.location, url);
    if (url.protocol === "https:" && next.protocol === "http:") {
      throw new UrlFailure({ problem: "The server redirects from https to http, which is not safe", subcode: status });
    }
    url = next;
  }
  throw new UrlFailure({ problem: `The server redirects more than ${MOST_REDIRECTS} times`, subcode: 0 });
}

function parsed(text: string, base?: URL): URL {
  const url = URL.canParse(text, base?.href) ? new URL(text, base) : undefined;
  if (url?.protocol === "http:" || url?.protocol === "https:") return url;
  const what = base ? `The server redirects to ${withoutSecrets(text)}, which` : "It";
  throw new UrlFailure({ problem: `${what} is not a valid http or https URL`, subcode: 0 });
}

async function ask(url: URL, terms: HttpTerms, options: Asking, send: Send): Promise<IncomingMessage> {
  const isSecure = url.protocol === "https:";
  const client = isSecure ? await import("node:https") : await import("node:http");
  const ca = isSecure ? authoritiesOf(terms) : undefined;
  const headers = { "user-agent": "Kuntur", ...options.headers };
  return new Promise((resolve, reject) => {
    let answer: IncomingMessage | undefined;
    const request = client.request(url, {
      ...options,
      headers,
      ca,
      agent: false,
      timeout: 1000 * terms.silenceSeconds,
    });
    request.on("response", (response) => {
      answer = response.on("error", () => {});
      resolve(response);
    });
    request.on("error", (error) => reject(networkFailure(error)));
    request.on("timeout", () =>
      (answer ?? request).destroy(new Error(`the server was silent for ${terms.silenceSeconds} s`)),
    );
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

function refusalOf({ statusCode: status = 0, statusMessage, headers }: IncomingMessage, at?: URL): UrlFailure {
  const server = at ? `It redirects to ${withoutSecrets(at.href)}, which` : "The server";
  const retryAfterMs = PASSING_STATUSES.includes(status) ? 1000 * (Number(headers["retry-after"]) || 0) : undefined;
  return new UrlFailure({ problem: `${server} answered ${status} ${statusMessage}`, subcode: status }, retryAfterMs);
}

function networkFailure(error: unknown): UrlFailure {
  const code = systemCodeOf(error) ?? "";
  const words = messageOf(error) === "aborted" ? "it closed before the whole file had come" : messageOf(error) || code;
  const problem = `The connection failed: ${words}`;
  if (!/CERT|SIGNATURE/.test(code)) return new UrlFailure({ problem, subcode: 0 }, 0);
  const cure = "check the server's certificate, or name its authority with SSL_CERT_FILE in the job's environment";
  return new UrlFailure({ problem, subcode: 0, cure });
}
