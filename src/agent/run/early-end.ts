import { messageOf, UserError } from "../../base/errors.ts";
import type { Ending } from "../../core/queue/outcome.ts";

/** Thrown by a step of a run to end it there. */
export class EarlyEnd extends Error {
  constructor(readonly ending: Exclude<Ending, { kind: "exited" }>) {
    super(ending.kind === "failed" ? ending.hold.reason : ending.reason);
  }
}

export function holdFor(code: number, subcode: number, reason: string): EarlyEnd {
  return new EarlyEnd({ kind: "failed", hold: { code, subcode, reason } });
}

/** Reads part of a job's ad, and holds the job if its owner has made a mistake there. */
export function holdingMistakes<Result>(code: number, read: () => Result): Result {
  try {
    return read();
  } catch (error) {
    throw error instanceof UserError ? holdFor(code, 0, oneLine(error)) : error;
  }
}

export function oneLine(error: unknown): string {
  return messageOf(error).replace(/\s*\n\s*/g, " ");
}
