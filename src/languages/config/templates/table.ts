import { UserError } from "../../../base/errors.ts";
import { nearestName } from "../../../base/nearest.ts";
import { excerpt, type Source } from "../../macros/index.ts";
import { FEATURES } from "./features.ts";
import { POLICIES } from "./policies.ts";
import { ROLES, SECURITY_MODELS } from "./roles.ts";
import type { Category } from "./template.ts";

const CATEGORIES: ReadonlyMap<string, Category> = new Map([
  ["ROLE", ROLES],
  ["FEATURE", FEATURES],
  ["POLICY", POLICIES],
  ["SECURITY", SECURITY_MODELS],
]);

export function templateNames(category: string): string[] {
  return Object.keys(CATEGORIES.get(category.toUpperCase()) ?? {});
}

export function hasTemplate(category: string, name: string | undefined): boolean {
  const names = templateNames(category);
  return name === undefined ? names.length > 0 : names.some((known) => known.toLowerCase() === name.toLowerCase());
}

/** The lines behind `use CATEGORY : LIST`, one source for each template in the list. */
export function templateSources(category: string, list: string): Source[] {
  const templates = CATEGORIES.get(category.toUpperCase());
  if (!templates)
    throw unknown(`there is no template category "${excerpt(category)}"`, category, [...CATEGORIES.keys()]);
  return parseCalls(list).map(({ name, args }) => {
    const found = Object.entries(templates).find(([known]) => known.toLowerCase() === name.toLowerCase());
    if (!found) throw unknown(`use ${category} has no template "${excerpt(name)}"`, name, Object.keys(templates));
    return { file: `${category.toUpperCase()}:${found[0]}`, text: found[1](...args) };
  });
}

function unknown(problem: string, name: string, known: readonly string[]): UserError {
  const nearest = nearestName(name, known);
  const cure = nearest ? `did you mean ${nearest}?` : `use one of ${known.join(", ")}`;
  return new UserError({ code: "unknown-template", problem, cure });
}

/** Cuts `A, B(1, f(2, 3)) C` into its names and their arguments. */
function parseCalls(list: string): { name: string; args: string[] }[] {
  const calls: { name: string; args: string[] }[] = [];
  let depth = 0;
  for (const [token] of list.matchAll(/[(),]|\s+|[^(),\s]+/g)) {
    const args = calls.at(-1)?.args ?? [];
    if (token === ")") depth--;
    if (depth < 0) break;
    if (depth === 0 && token === "(") args.push("");
    else if (depth === 0 && /^[^),\s]/.test(token)) calls.push({ name: token, args: [] });
    else if (depth === 1 && token === ",") args.push("");
    else if (depth > 0) args.push((args.pop() ?? "") + token);
    if (token === "(") depth++;
  }
  if (depth === 0) return calls;
  throw new UserError({
    code: "syntax",
    problem: "the parentheses of this use line do not pair up",
    cure: "close each (",
  });
}
