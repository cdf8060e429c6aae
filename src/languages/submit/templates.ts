import { UserError } from "../../base/errors.ts";
import type { Config } from "../config/index.ts";
import { excerpt, type Source } from "../macros/index.ts";

const CALL = /(\w+)\s*(?:\(((?:[^()]|\([^()]*\))*)\))?/g;
const PARAMETER = /\$\((\d+)([?#+]?)(?::([^()]*))?\)/g;

/** The lines behind `use template : NAME(ARGUMENTS), ...`, which a site defines as SUBMIT_TEMPLATE_NAME. */
export function templateSources(use: { category: string; templates: string }, config: Config): Source[] {
  const known = config.list("SUBMIT_TEMPLATE_NAMES");
  return Array.from(use.templates.matchAll(CALL), ([, name = "", list = ""]) => {
    const isKnown = /^template$/i.test(use.category) && known.some((each) => each.toLowerCase() === name.toLowerCase());
    // Unexpanded, since its macros are the submit file's.
    const text = isKnown ? config.settings.lookup(`submit_template_${name.toLowerCase()}`) : undefined;
    if (text !== undefined) return { file: `SUBMIT_TEMPLATE_${name}`, text: withArguments(text, list) };
    throw new UserError({
      code: "unknown-template",
      problem: `this site has no ${excerpt(use.category)} named ${excerpt(name)}`,
      cure: known.length > 0 ? `write use template : NAME, with one of ${known.join(", ")}` : "remove the line",
    });
  });
}

/** `$(1)` is the first argument, `$(0)` all, `$(1?)` whether there is a first, `$(0#)` how many, `$(2+)` the rest. */
function withArguments(text: string, list: string): string {
  const values = list.trim() === "" ? [] : list.split(",").map((value) => value.trim());
  return text.replace(PARAMETER, (_, number: string, form: string, fallback = "") => {
    const rest = values.slice(Math.max(0, Number(number) - 1));
    const value = number === "0" || form === "+" ? rest.join(",") : rest[0];
    if (form === "#") return `${rest.length}`;
    if (form === "?") return value ? "1" : "0";
    return value || fallback;
  });
}
