import type { Job, Step } from "../job.ts";
import { parsePlainEnvironment, parseQuotedEnvironment } from "../job-environment.ts";
import { withoutMatchMacros } from "../match-macros.ts";
import { joinQuotedWords, withoutOuterQuotes } from "../quoted-words.ts";
import { badValue, constantNumber } from "../values.ts";

/** Each variable as a word of the Environment attribute, by name. */
type Words = Map<string, string>;

/** The step remembers what `getenv` selects, which is large and seldom differs between jobs. */
export function environmentStep(): Step {
  let inherited: { choice?: string; words: Words } = { words: new Map() };
  return (job) => {
    const choice = job.command("getenv", "get_env")?.text;
    if (choice !== inherited.choice) inherited = { choice, words: wordsOf(inheritedVariables(job)) };
    const words = new Map([...inherited.words, ...wordsOf(ownVariables(job))]);
    const names = [...words.keys()].sort();
    // An empty Environment would hide a +Env.
    if (names.length === 0 && job.get("Env") !== undefined) return;
    job.set("Environment", names.map((name) => words.get(name)).join(" "));
  };
}

function wordsOf(variables: Iterable<[string, string]>): Words {
  return new Map(Array.from(variables, ([name, value]) => [name, joinQuotedWords([`${name}=${value}`])]));
}

function ownVariables(job: Job): Map<string, string> {
  const text = job.command("environment", "env", "environment2")?.text ?? "";
  if (text.startsWith('"')) return parseQuotedEnvironment(withoutOuterQuotes(text));
  return parsePlainEnvironment(text, text.startsWith("|") ? "|" : ";");
}

function inheritedVariables(job: Job): [string, string][] {
  const setting = job.command("getenv", "get_env");
  const all = setting ? constantNumber(setting.text) : 0;
  if (!setting || all === 0) return [];
  if (all !== undefined && !job.submitter.config.boolean("SUBMIT_ALLOW_GETENV", true)) {
    throw badValue(
      setting,
      "this site forbids it (SUBMIT_ALLOW_GETENV)",
      "name the variables, as in getenv = PATH, HOME",
    );
  }
  if (/^(yes|on)$/i.test(setting.text)) {
    job.warn(badValue(setting, "this copies only a variable of that name", "write true to copy all").complaint);
  }
  const isWanted = all === undefined ? nameFilter(setting.text) : (): boolean => true;
  // An exported shell function is no variable, and the submitter's token is not for jobs.
  return Object.entries(job.submitter.environment).flatMap(([name, value]): [string, string][] =>
    value !== undefined && !name.startsWith("BASH_FUNC_") && name !== "KUNTUR_TOKEN" && isWanted(name)
      ? [[name, withoutMatchMacros(value)]]
      : [],
  );
}

function nameFilter(list: string): (name: string) => boolean {
  const patterns = list.toLowerCase().match(/[^\s,;]+/g) ?? [];
  const wanted = patterns.filter((pattern) => !pattern.startsWith("!"));
  const unwanted = patterns.filter((pattern) => pattern.startsWith("!")).map((pattern) => pattern.slice(1));
  return (name) => {
    const fits = (pattern: string): boolean => nameFits(name.toLowerCase(), pattern);
    return (wanted.length === 0 || wanted.some(fits)) && !unwanted.some(fits);
  };
}

/** As in HTCondor, what follows the star may be anywhere in the rest of the name. */
function nameFits(name: string, pattern: string): boolean {
  const [start = "", inside] = pattern.split("*");
  return inside === undefined ? name === start : name.startsWith(start) && name.includes(inside, start.length);
}
