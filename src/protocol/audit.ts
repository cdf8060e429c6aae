import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { nameOf, type Principal } from "./principal.ts";

/** A log drops a line that is too long for it, which would be a way to act unseen. */
const MAX_CHARACTERS = 16_384;

/** Carries out an administrative act, and records who asked for it and what came of it. No caller is the pool itself. */
export async function audited<Answer>(
  audit: Log,
  caller: Principal | undefined,
  request: { readonly kind: string; readonly accessPoint?: string },
  act: () => Promise<Answer>,
): Promise<Answer> {
  const who = caller ? { by: nameOf(caller), from: caller.hosts?.[0], token: caller.token?.id } : { by: "the pool" };
  try {
    const answer = await act();
    audit.info({ ...who, request: shortened(request), answer: shortened(withoutContents(answer)) }, request.kind);
    return answer;
  } catch (error) {
    audit.warn({ ...who, request: shortened(request), refused: shortened(messageOf(error)) }, request.kind);
    throw error;
  }
}

/** What was read, such as a piece of a log, is no part of the record. */
function withoutContents(answer: unknown): unknown {
  const isRead = typeof answer === "object" && answer !== null && ("piece" in answer || "ads" in answer);
  return isRead ? { ...answer, piece: undefined, ads: undefined } : answer;
}

function shortened(data: unknown): unknown {
  const text = JSON.stringify(data);
  return text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}...` : data;
}
