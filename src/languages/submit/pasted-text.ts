import type { Complaint } from "../../base/errors.ts";
import type { Assignment } from "../macros/index.ts";
import { plainSpaces, straightQuotes } from "../text.ts";

const HEAD_OF_LINE = /^\s*\+?[\w.]+\s*=\s*/;
const WORD_LISTS = /^(arguments|args|environment|env)$/i;

/**
 * Undoes what a word processor or web page did to a description, where that is certain: on lines whose own syntax has
 * odd spaces, and in values that open with a curly quote. Elsewhere such characters may be part of a name or argument.
 */
export function mendPastedText(text: string): string {
  return text.replace(/^.*[\u00a0\u1680-\uffff].*$/gm, (line) => {
    const head = HEAD_OF_LINE.exec(line)?.[0];
    if (head === undefined) return line;
    const spaced = plainSpaces(head) === head ? line : plainSpaces(line);
    return /^[\u201c\u201e]/.test(line.slice(head.length)) ? straightQuotes(spaced) : spaced;
  });
}

/** Names the characters that were left alone but look as if they separated or grouped words. */
export function doubtAbout({ name, value, at }: Assignment): Complaint | undefined {
  if (!WORD_LISTS.test(name)) return undefined;
  const culprit = value.includes("\u00a0") ? "a non-breaking space" : /[\u2018\u201c]/.test(value) && "curly quotes";
  if (!culprit) return undefined;
  return {
    code: "pasted-text",
    problem: `${name} holds ${culprit}, which the job will get as ordinary text`,
    cure: "to separate or group words, retype with plain spaces and straight quotes",
    at,
  };
}
