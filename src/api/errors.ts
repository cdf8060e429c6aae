import { STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import type { ConnectionError, FastifyError, FastifyReply } from "fastify";
import { causeIn, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { API_ROOT } from "../protocol/http/common.ts";
import type { ErrorBody } from "../protocol/http/index.ts";

/** By the error's code. Any other mistake of the caller's is a 400. */
const STATUSES: readonly (readonly [RegExp, number])[] = [
  [/^(no-token|bad-token|token-ended|session-ended|bad-code)$/, 401],
  [/^(permission-denied|root-may-not-submit|needs-tls)$/, 403],
  [/^no-such-/, 404],
  [/^wrong-method$/, 405],
  [/^(already-draining|wrong-state|key-reused|upload-interrupted)$/, 409],
  [/^spool-full$/, 413],
  [/^too-many-(links|bytes)$/, 429],
  [/^internal$/, 500],
  [/^(store-full|store-lost|wrong-store|no-answer|manager-away|access-point-away)$/, 503],
];

/** By Node's code, for what never became a request. */
const UNREADABLE: Readonly<Record<string, readonly [number, ErrorBody["error"]]>> = {
  HPE_HEADER_OVERFLOW: [
    431,
    { code: "too-large", problem: "the URL and the headers have over 16 KiB", cure: "shorten the query" },
  ],
  ERR_HTTP_REQUEST_TIMEOUT: [408, { code: "too-slow", problem: "the request took too long to arrive" }],
};

export function bodyOf(error: UserError): ErrorBody {
  return { error: { code: error.code, problem: causeIn(error), cure: error.complaint.cure } };
}

export function answerError(error: unknown, reply: FastifyReply, log: Log): void {
  const [status, body] = error instanceof UserError ? [statusOf(error), bodyOf(error)] : fromFastify(error, log);
  if (status === 401) reply.header("www-authenticate", "Bearer");
  if (status === 429 || status === 503) reply.header("retry-after", "1");
  void reply.code(status).type("application/json").send(JSON.stringify(body));
}

export function answerUnreadable({ code }: ConnectionError, socket: Socket): void {
  const [status, error] = UNREADABLE[code] ?? [400, { code: "bad-request", problem: "the request is not valid HTTP" }];
  const body = JSON.stringify({ error });
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\ncontent-type: application/json`;
  if (socket.writable) socket.write(`${head}\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
  socket.destroy();
}

function statusOf({ code }: UserError): number {
  return STATUSES.find(([codes]) => codes.test(code))?.[1] ?? 400;
}

function fromFastify(error: unknown, log: Log): [number, ErrorBody] {
  const { statusCode = 500, message, validation, validationContext } = error as FastifyError;
  const body = (code: string, problem: string, cure: string): ErrorBody => ({ error: { code, problem, cure } });
  if (statusCode >= 500) {
    log.error({ err: error }, "a request failed");
    return [500, body("internal", "the manager failed", "its log has the details")];
  }
  if (statusCode === 413) return [413, body("too-large", "the request's body is too large", "send it in parts")];
  if (statusCode === 415)
    return [415, body("not-json", "the body must be JSON", "send Content-Type: application/json")];
  const [issue] = validation ?? [];
  const problem = issue ? `${validationContext}${issue.instancePath.replace(/\/$/, "")}: ${issue.message}` : message;
  return [statusCode, body("bad-request", problem.slice(0, 1000), `${API_ROOT}/openapi.json describes each request`)];
}
