import {
  type ClassAd,
  childrenOf,
  conjuncts,
  type Environment,
  type Expr,
  evaluate,
  isTrue,
  printExpr,
  printValue,
  withoutParentheses,
} from "../../languages/classad/index.ts";
import { maskUrls, publicAd } from "../queue/secrets.ts";
import type { Side } from "./eligibility.ts";

export interface UnmetClause {
  readonly side: Side;
  readonly clause: string;
  /** The attributes that it reads, such as `slot's Memory`, each with its value. */
  readonly values: Readonly<Record<string, string>>;
}

const MAX_CLAUSES = 4;
const MAX_VALUES = 8;
const MAX_CHARACTERS = 300;
const DEEPEST_REFERENCE = 8;

/** The clauses of one side's `Requirements` that are not true, looking into the attributes that it is made of. */
export function unmetClauses(side: Side, ads: Readonly<Record<Side, ClassAd>>, env: Environment): UnmetClause[] {
  const other = side === "job" ? "slot" : "job";
  const [my, target] = [ads[side], ads[other]];
  const shown = { ...ads, job: publicAd(ads.job) };
  const found: UnmetClause[] = [];

  const valuesIn = (clause: Expr): Record<string, string> => {
    const values: Record<string, string> = {};
    for (const pending = [clause]; pending.length > 0 && Object.keys(values).length < MAX_VALUES; ) {
      const expr = pending.pop() ?? clause;
      for (const child of childrenOf(expr).toReversed()) pending.push(child);
      if (expr.kind !== "attribute") continue;
      const isMine = expr.scope === "my" || (expr.scope !== "target" && my.has(expr.name));
      values[`${isMine ? side : other}'s ${expr.name}`] = shortened(
        printValue(evaluate(expr, shown[side], shown[other], env)),
      );
    }
    return values;
  };

  const lookInto = (expr: Expr, label: string, depth: number): void => {
    for (const clause of conjuncts(expr).map(withoutParentheses)) {
      if (found.length === MAX_CLAUSES) return;
      if (isTrue(evaluate(clause, my, target, env))) continue;
      const inner =
        clause.kind === "attribute" && clause.scope !== "target" && depth < DEEPEST_REFERENCE
          ? my.get(clause.name)
          : undefined;
      if (inner && clause.kind === "attribute") lookInto(inner, clause.name, depth + 1);
      else
        found.push({
          side,
          clause: `${clause.kind === "literal" ? `${label} = ` : ""}${shortened(printExpr(clause))}`,
          values: valuesIn(clause),
        });
    }
  };

  const requirements = my.get("Requirements");
  if (!requirements) return [{ side, clause: "Requirements = undefined", values: {} }];
  lookInto(requirements, "Requirements", 0);
  return found;
}

function shortened(whole: string): string {
  const text = maskUrls(whole);
  return text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}...` : text;
}
