import { UserError } from "../../base/errors.ts";
import { type ClassAd, ERROR, evaluate, parseExpr, printValue, type Value } from "../classad/index.ts";

const MATCH_MACRO = /\$\$\((?:\[(.*?)\]|([\w.]+)(?::([^)]*))?)\)/gs;

/** Fills in `$$(Name)`, `$$(Name:default)` and `$$([expression])`, once the slot that will run the job is known. */
export function expandMatchMacros(text: string, job: ClassAd, slot: ClassAd): string {
  if (!text.includes("$$(")) return text;
  return text.replace(MATCH_MACRO, (macro, expression?: string, name?: string, fallback?: string) => {
    const value = name === undefined ? evaluate(parseExpr(expression ?? ""), job, slot) : valueNamed(name, job, slot);
    if (typeof value === "string") return value;
    if (value !== undefined && value !== ERROR) return printValue(value);
    if (fallback !== undefined) return fallback;
    throw new UserError({
      code: "match-macro",
      problem: `Cannot expand $$ expression (${macro.slice(3, -1)}).`,
      cure: "require a machine that defines it, or give a default, as in $$(Name:default)",
    });
  });
}

function valueNamed(name: string, job: ClassAd, slot: ClassAd): Value {
  if (name.toUpperCase() === "DOLLARDOLLAR") return "$$";
  return slot.has(name) ? slot.evaluate(name, job) : job.evaluate(name, slot);
}
