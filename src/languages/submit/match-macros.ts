import { UserError } from "../../base/errors.ts";
import { getOrAdd } from "../../base/maps.ts";
import { type ClassAd, ERROR, evaluate, parseExpr, printValue, type Value } from "../classad/index.ts";
import { MACRO_LIMITS } from "../macros/index.ts";

/** No match reads past the start of the next macro, so text full of unclosed ones takes linear time. */
const MATCH_MACRO = /\$\$\((?:\[((?:(?!\$\$\().)*?)\]|([\w.]+)(?::((?:(?!\$\$\()[^)])*?))?)\)/gs;
const MOST_DISTINCT_MACROS = 100;

/** Fills in `$$(Name)`, `$$(Name:default)` and `$$([expression])`, once the slot that will run the job is known. */
export function expandMatchMacros(text: string, job: ClassAd, slot: ClassAd): string {
  if (!text.includes("$$(")) return text;
  const values = new Map<string, string>();
  let characters = text.length;
  return text.replace(MATCH_MACRO, (macro, expression?: string, name?: string, fallback?: string) => {
    const value = getOrAdd(values, macro, () => {
      const found = name === undefined ? evaluate(parseExpr(expression ?? ""), job, slot) : valueNamed(name, job, slot);
      return textOf(found) ?? fallback ?? refuseUndefined(macro);
    });
    characters += value.length - macro.length;
    if (values.size <= MOST_DISTINCT_MACROS && characters <= MACRO_LIMITS.valueCharacters) return value;
    throw new UserError({
      code: "match-macro",
      problem: `Cannot expand $$ expressions: one value may hold ${MOST_DISTINCT_MACROS} different ones, and grow to ${MACRO_LIMITS.valueCharacters} characters.`,
      cure: "have the job read what it needs from the file that _CONDOR_MACHINE_AD names",
    });
  });
}

/** Text that `expandMatchMacros` gives back as it is. */
export function withoutMatchMacros(text: string): string {
  return text.replaceAll("$$(", () => "$$(DOLLARDOLLAR)(");
}

function textOf(value: Value): string | undefined {
  if (value === undefined || value === ERROR) return undefined;
  return typeof value === "string" ? value : printValue(value);
}

function refuseUndefined(macro: string): never {
  throw new UserError({
    code: "match-macro",
    problem: `Cannot expand $$ expression (${macro.slice(3, -1)}).`,
    cure: "require a machine that defines it, or give a default, as in $$(Name:default)",
  });
}

function valueNamed(name: string, job: ClassAd, slot: ClassAd): Value {
  if (name.toUpperCase() === "DOLLARDOLLAR") return "$$";
  return slot.has(name) ? slot.evaluate(name, job) : job.evaluate(name, slot);
}
