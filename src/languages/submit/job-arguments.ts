import type { ClassAd } from "../classad/index.ts";
import { splitQuotedWords } from "./quoted-words.ts";

/** The words that a job's program gets. Throws a `UserError` if an edit has left a quote open. */
export function argumentsOf(ad: ClassAd): string[] {
  const quoted = ad.string("Arguments");
  return quoted === undefined ? splitPlainArguments(ad.string("Args") ?? "") : splitQuotedWords(quoted);
}

export function splitPlainArguments(text: string): string[] {
  return text.match(/[^ \t\r\n]+/g) ?? [];
}
