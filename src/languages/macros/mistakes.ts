import { type SourcePosition, UserError } from "../../base/errors.ts";

const EXCERPT_CHARACTERS = 60;

/** Gives a user's mistake the position `at`, unless it has one. Anything else passes through. */
export function located(error: unknown, at: SourcePosition | undefined): unknown {
  return error instanceof UserError && at && !error.complaint.at ? new UserError({ ...error.complaint, at }) : error;
}

/** The start of a user's text, short enough for a message. */
export function excerpt(text: string): string {
  const start = text.slice(0, EXCERPT_CHARACTERS).replace(/\p{Cc}/gu, " ");
  return text.length > EXCERPT_CHARACTERS ? `${start}...` : start;
}
