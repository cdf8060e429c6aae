import { hasOpenQuote, joinQuotedWords, splitQuotedWords } from "../../submit/quoting.ts";
import { compareIgnoringCase } from "../bytes.ts";
import { ERROR } from "../expr.ts";
import { type Datum, type Scope, spend } from "../runtime.ts";
import { allStrings, type Builtins, eager, MANY, strict } from "./builtin.ts";
import { splitList } from "./strings.ts";

const STEPS_PER_CHARACTER = 4;
const LOOKUP_STEPS = 2000;

/** Settings such as `A=1` in the quoted syntax, by name; the last setting of a name wins. */
function formatEnvironment(settings: readonly string[]): Datum {
  const byName = new Map<string, string>();
  for (const setting of settings) {
    const equals = setting.indexOf("=");
    if (equals < 1) return ERROR;
    byName.set(setting.slice(0, equals), setting);
  }
  return joinQuotedWords([...byName].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, setting]) => setting));
}

function envV1ToV2([text]: Datum[]): Datum {
  if (typeof text !== "string") return ERROR;
  spend(text.length * STEPS_PER_CHARACTER);
  return formatEnvironment(
    text
      .split(text.startsWith("|") ? /[|\n]/ : /[;\n]/)
      .map((setting) => setting.trimStart())
      .filter(Boolean),
  );
}

function mergeEnvironment(values: Datum[]): Datum {
  const texts = values.filter((value) => value !== undefined);
  if (!allStrings(texts)) return ERROR;
  for (const text of texts) spend(text.length * STEPS_PER_CHARACTER);
  return texts.some(hasOpenQuote) ? ERROR : formatEnvironment(texts.flatMap(splitQuotedWords));
}

function userHome([user, fallback]: Datum[], { environment }: Scope): Datum {
  spend(LOOKUP_STEPS);
  const home = typeof user === "string" ? environment.homeOf?.(user) : undefined;
  if (home !== undefined) return home;
  if (typeof fallback === "string" && fallback !== "") return fallback;
  return typeof user === "string" || user === undefined ? undefined : ERROR;
}

function userMap(values: Datum[], { environment }: Scope): Datum {
  const [map, user, preferred, fallback] = values;
  if (map === ERROR || user === ERROR) return ERROR;
  if (typeof map !== "string" || typeof user !== "string") return fallback;
  spend(LOOKUP_STEPS);
  const mapped = environment.mapUser?.(map, user);
  if (mapped === undefined) return fallback;
  if (values.length === 2) return mapped;
  const groups = splitList(mapped);
  const isPreferred = (group: string): boolean =>
    typeof preferred === "string" && compareIgnoringCase(group, preferred) === 0;
  return groups.find(isPreferred) ?? groups[0] ?? fallback;
}

export const JOB_FUNCTIONS: Builtins = {
  envv1tov2: strict(1, 1, envV1ToV2),
  mergeenvironment: eager(0, MANY, mergeEnvironment),
  userhome: eager(1, 2, userHome),
  usermap: eager(2, 4, userMap),
};
