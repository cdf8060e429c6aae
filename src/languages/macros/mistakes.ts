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

export const MACRO_LIMITS = {
  /** Files that include files. */
  includeDepth: 20,
  /** All the files that one file pulls in, however deep. */
  includes: 10_000,
  /** `if` within `if`. */
  conditionDepth: 100,
  /** Macros whose values name further macros, and `$(` within `$(`. */
  expansionDepth: 200,
  /** Macros replaced to expand one value. */
  expansionSteps: 1_000_000,
  /** The length of one value, before or after expansion. */
  valueCharacters: 16 * 1024 * 1024,
} as const;

export function pastLimit(problem: string, cure: string): UserError {
  return new UserError({ code: "macro-limit", problem, cure });
}

export function checkLength(text: string): string {
  if (text.length <= MACRO_LIMITS.valueCharacters) return text;
  throw pastLimit(
    `a value grows past the limit of ${MACRO_LIMITS.valueCharacters} characters`,
    "look for macros that repeat each other",
  );
}
