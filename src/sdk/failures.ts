import type { IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { messageOf, UserError } from "../base/errors.ts";
import type { ErrorBody } from "../protocol/http/index.ts";
import { KunturError } from "./errors.ts";

/** From the pool or from a proxy before it. */
const PASSING_STATUSES: readonly unknown[] = [429, 502, 503, 504];
const LEFT_UNDONE = /^(too-many-(links|bytes)|store-full|access-point-away)$/;

/** A failure after which the request is known to have had no effect. */
export class NotDone extends Error {}

export function asKunturError(error: unknown): unknown {
  return error instanceof UserError ? new KunturError(error.complaint) : error;
}

export async function refusalIn(response: IncomingMessage): Promise<KunturError> {
  const body = await text(response);
  try {
    const { error }: ErrorBody = JSON.parse(body);
    if (error.code && error.problem) return new KunturError({ ...error, status: response.statusCode });
  } catch {
    // It is a proxy's page.
  }
  return strangeAnswer(response);
}

export function strangeAnswer({ statusCode: status, statusMessage }: IncomingMessage): KunturError {
  const problem = `what answers with ${status} ${statusMessage} is not Kuntur's API`;
  return new KunturError({ code: "bad-answer", problem, cure: "check the URL, and any proxy on the way", status });
}

export function throwIfFinal(error: unknown, onlyOnce = false): void {
  const isRefusal = error instanceof KunturError;
  if (isRefusal ? !PASSING_STATUSES.includes(error.status) : error instanceof TypeError) throw error;
  if (!onlyOnce || error instanceof NotDone || (isRefusal && LEFT_UNDONE.test(error.code))) return;
  throw new KunturError({
    code: "outcome-unknown",
    problem: `the request was sent, but its answer was lost: ${messageOf(error)}`,
    cure: "see whether it has taken effect before you send it again",
    cause: error,
  });
}

export function unreachable(failure: unknown): KunturError {
  if (failure instanceof KunturError) return failure;
  return new KunturError({
    code: "no-pool",
    problem: `cannot reach the pool's manager: ${messageOf(failure)}`,
    cure: "see that the pool is running, as `kuntur up` or condor_master start it, and check the URL if you gave one",
    cause: failure instanceof NotDone ? failure.cause : failure,
  });
}
