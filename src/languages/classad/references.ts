import { keyOf } from "./cache.ts";
import { childrenOf, type Expr } from "./expr.ts";
import { findBuiltin } from "./functions/catalog.ts";

/** The attributes that an expression names itself, in lower case, and what else its value may depend on. */
export interface References {
  readonly my: readonly string[];
  readonly target: readonly string[];
  readonly bare: readonly string[];
  /** It reads the clock or random numbers. */
  readonly volatile: boolean;
  /** It may read any attribute, as `eval()` does. */
  readonly opaque: boolean;
}

const SCOPE_NAMES = new Map<string, "my" | "target">([
  ["my", "my"],
  ["self", "my"],
  ["root", "my"],
  ["toplevel", "my"],
  ["parent", "my"],
  ["target", "target"],
  ["other", "target"],
]);
const NONE: References = { my: [], target: [], bare: [], volatile: false, opaque: false };

const known = new WeakMap<Expr, References>();

export function referencesOf(expr: Expr): References {
  if (expr.kind === "literal") return NONE;
  let references = known.get(expr);
  if (!references) {
    references = collect(expr);
    known.set(expr, references);
  }
  return references;
}

function collect(whole: Expr): References {
  const names = { my: new Set<string>(), target: new Set<string>(), bare: new Set<string>() };
  let volatile = false;
  let opaque = false;
  const note = (scope: keyof typeof names, name: string): void => {
    const key = keyOf(name);
    names[scope].add(key);
    volatile ||= key === "currenttime";
    opaque ||= SCOPE_NAMES.has(key);
  };
  const visit = (expr: Expr): void => {
    if (expr.kind === "attribute") note(expr.scope === "root" ? "my" : expr.scope, expr.name);
    if (expr.kind === "call") {
      const builtin = findBuiltin(expr.name);
      volatile ||= expr.args.length < (builtin?.volatileBelow ?? 0);
      opaque ||= builtin?.opaque === true;
    }
    if (expr.kind === "select" && expr.base.kind !== "record") {
      // A nested ad that lacks the name passes the question to the ad around it, which may be either of the two.
      note("my", expr.name);
      note("target", expr.name);
    } else if (expr.kind === "select") {
      note("my", expr.name);
    }
    for (const child of childrenOf(expr)) visit(child);
  };
  visit(whole);
  return { my: [...names.my], target: [...names.target], bare: [...names.bare], volatile, opaque };
}
