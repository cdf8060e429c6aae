import { Finder, isExpr, type Stored } from "./attributes.ts";
import { childrenOf, type Expr } from "./expr.ts";
import { findBuiltin } from "./functions/catalog.ts";
import { budget, spend } from "./limits.ts";
import { keyOf } from "./names.ts";
import { isComposite } from "./operators.ts";
import type { Code, Datum } from "./runtime.ts";

/**
 * Lets a function of one attribute, such as the usual `RequestDisk`, keep its result for as long as it finds the same
 * plain value there. The steps are paid for each time, so what was evaluated before makes no difference to the limit.
 */
export function remembering(expr: Expr, code: Code): Code {
  const key = soleInputOf(expr);
  if (key === undefined) return code;
  const finder = new Finder(key);
  let last: { readonly input: Stored; readonly result: Datum; readonly steps: number } | undefined;
  return (scope) => {
    const input = finder.find(scope.ad);
    if (last && last.input === input) {
      spend(last.steps);
      return last.result;
    }
    const { steps } = budget;
    const result = code(scope);
    const isPlain = input !== undefined && !isExpr(input) && !isComposite(result);
    if (isPlain) last = { input, result, steps: steps - budget.steps };
    return result;
  };
}

/** None without a call, since operators alone are too cheap to be worth remembering. */
function soleInputOf(whole: Expr): string | undefined {
  let input: string | undefined;
  let hasCall = false;
  const isPure = (expr: Expr): boolean => {
    if (expr.kind === "attribute") {
      input ??= keyOf(expr.name);
      return input === keyOf(expr.name) && (expr.scope === "bare" || expr.scope === "my");
    }
    if (expr.kind === "record" || (expr.kind === "call" && !findBuiltin(expr.name)?.pure)) return false;
    hasCall ||= expr.kind === "call";
    return childrenOf(expr).every(isPure);
  };
  return isPure(whole) && hasCall ? input : undefined;
}
