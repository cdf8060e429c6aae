/**
 * HTCondor's two syntaxes for arguments and environments, wherever they are used: in submit files, knobs, job ads and
 * ClassAd functions. The plain one has no quoting. In a submit file or a knob, double quotes around the whole value
 * select the quoted one, in which single quotes group words.
 */
import { UserError } from "../../base/errors.ts";

/** A job's ad, of which only strings are read. ClassAd functions use this file, so it cannot import their module. */
interface JobAd {
  string(name: string): string | undefined;
}

const WORD = /(?:'[^']*'|[^ \t\r\n']+)+/g;
const QUOTED_PART = /'((?:[^']+|'')*)'/g;

/** Splits on white space. Single quotes group, and a doubled one within them stands for itself. */
export function splitQuotedWords(text: string): string[] {
  const words: string[] = text.match(WORD) ?? [];
  if (!text.includes("'")) return words;
  if (hasOpenQuote(text)) {
    throw new UserError({
      code: "unbalanced-quote",
      problem: `a single quote is never closed in: ${text}`,
      cure: "close it; for a literal one, double it within single quotes, as in 'it''s'",
    });
  }
  const unquote = (_: string, inner: string): string => inner.replaceAll("''", "'");
  return words.map((word) => (word.includes("'") ? word.replace(QUOTED_PART, unquote) : word));
}

export function hasOpenQuote(text: string): boolean {
  return text.split("'").length % 2 === 0;
}

/** The inverse of `splitQuotedWords`. Like HTCondor, it quotes only the characters that need it. */
export function joinQuotedWords(words: readonly string[]): string {
  return words.map(quoteWord).join(" ");
}

function quoteWord(word: string): string {
  if (word === "") return "''";
  return /[ \t\r\n']/.test(word) ? word.replaceAll("'", "''").replace(/[ \t\r\n']+/g, "'$&'") : word;
}

/** Takes off the double quotes that select the quoted syntax, within which `""` stands for one. */
export function withoutOuterQuotes(text: string): string {
  const [, inner = "", closing, rest] = /^"([^"]*(?:""[^"]*)*)("?)(.*)$/s.exec(text) ?? [];
  if (closing && !rest?.trim()) return inner.replaceAll('""', '"');
  throw new UserError({
    code: "unbalanced-quote",
    problem: closing ? `text follows the closing double quote in: ${text}` : `no double quote closes: ${text}`,
    cure: 'put one pair of double quotes around the whole value, and write "" for a literal one',
  });
}

/** Arguments as a submit file or a knob has them, in either syntax. */
export function splitArguments(text: string): string[] {
  return text.startsWith('"') ? splitQuotedWords(withoutOuterQuotes(text)) : splitPlainArguments(text);
}

/** An environment as a submit file or a knob has it, in either syntax. */
export function parseEnvironment(text: string, delimiter = ";"): Map<string, string> {
  if (text.startsWith('"')) return parseQuotedEnvironment(withoutOuterQuotes(text));
  return parsePlainEnvironment(text, delimiter);
}

/** The words that a job's program gets. Throws a `UserError` if an edit has left a quote open. */
export function argumentsOf(ad: JobAd): string[] {
  const quoted = ad.string("Arguments");
  return quoted === undefined ? splitPlainArguments(ad.string("Args") ?? "") : splitQuotedWords(quoted);
}

export function splitPlainArguments(text: string): string[] {
  return text.match(/[^ \t\r\n]+/g) ?? [];
}

/** The variables that a job asks for. Throws a `UserError` if an edit has left them malformed. */
export function environmentOf(ad: JobAd): Map<string, string> {
  const quoted = ad.string("Environment");
  if (quoted !== undefined) return parseQuotedEnvironment(quoted);
  return parsePlainEnvironment(ad.string("Env") ?? "", ad.string("EnvDelim") || ";");
}

function parseQuotedEnvironment(text: string): Map<string, string> {
  return new Map(splitQuotedWords(text).map(parseVariable));
}

export function parsePlainEnvironment(text: string, delimiter = ";"): Map<string, string> {
  const entries = text.split(delimiter).map((entry) => entry.replace(/^[ \t\r\n]+/, ""));
  return new Map(entries.filter((entry) => entry !== "").map(parseVariable));
}

function parseVariable(entry: string): [string, string] {
  const equals = entry.indexOf("=");
  if (equals > 0) return [entry.slice(0, equals), entry.slice(equals + 1)];
  throw new UserError({
    code: "bad-environment",
    problem: `the environment entry "${entry}" is not of the form NAME=VALUE`,
    cure: `write, for example, environment = "MODE=fast TITLE='two words'"`,
  });
}
