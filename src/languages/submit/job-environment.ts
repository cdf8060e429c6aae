import { UserError } from "../../base/errors.ts";
import type { ClassAd } from "../classad/index.ts";
import { splitQuotedWords } from "./quoted-words.ts";

/** The variables that a job asks for. Throws a `UserError` if an edit has left them malformed. */
export function environmentOf(ad: ClassAd): Map<string, string> {
  const quoted = ad.string("Environment");
  if (quoted !== undefined) return parseQuotedEnvironment(quoted);
  return parsePlainEnvironment(ad.string("Env") ?? "", ad.string("EnvDelim") || ";");
}

export function parseQuotedEnvironment(text: string): Map<string, string> {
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
