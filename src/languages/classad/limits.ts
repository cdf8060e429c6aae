import { childrenOf, type Expr } from "./expr.ts";

/** Characters in one expression. */
export const MAX_EXPRESSION_LENGTH = 1 << 20;
/** Names, literals and operators in one expression. This bounds the time to parse and compile it. */
export const MAX_TOKENS = 100_000;
/** Brackets, calls, conditionals and prefix operators inside one another. */
export const MAX_NESTING = 400;
/** Operands in one run of operators other than `&&` and `||`, which may be of any length, plus the nesting. */
export const MAX_HEIGHT = 1000;
/** The heights of all the expressions that are being evaluated at once, through attributes that refer to others. */
const MAX_EVALUATION_DEPTH = 1500;
/** A step is about the work of one operator. */
const MAX_STEPS = 500_000;
const CHARACTERS_PER_STEP = 4;
const DESCENT_HEIGHT = 4;
const PRINT_STEPS = 12;
const PRINT_REAL_STEPS = 100;

/** Ends a whole evaluation, so that `isError` cannot hide a cycle. It is made once, since a stack trace is costly. */
export const EXHAUSTED = new RangeError("the expression refers to itself or needs too much work");

/** What the evaluation under way has left. Evaluation is synchronous, so one record serves all. */
export const budget = { steps: MAX_STEPS, depth: MAX_EVALUATION_DEPTH };

const ended = { steps: 0 };

/** By all evaluations that have ended, so that a caller can bound the sum of its own. */
export function stepsSpent(): number {
  return ended.steps;
}

export function spend(steps: number): void {
  budget.steps -= steps;
  if (budget.steps < 0) throw EXHAUSTED;
}

/** For walking a value that may hold itself, as the list `L = {L}` does. */
export function descend<Output>(work: () => Output): Output {
  budget.depth -= DESCENT_HEIGHT;
  if (budget.depth < 0) throw EXHAUSTED;
  const output = work();
  budget.depth += DESCENT_HEIGHT;
  return output;
}

/** Pays for reading or making text, which also bounds the size of any string. */
export function spendOnText(characters: number): void {
  spend(Math.ceil(characters / CHARACTERS_PER_STEP));
}

/** Runs `work` on a fresh budget, and gives `fallback` if that runs out. */
export function withBudget<Output>(work: () => Output, fallback: Output): Output {
  const { steps, depth } = budget;
  budget.steps = MAX_STEPS;
  budget.depth = MAX_EVALUATION_DEPTH;
  try {
    return work();
  } catch (error) {
    if (error === EXHAUSTED) return fallback;
    throw error;
  } finally {
    ended.steps += MAX_STEPS - budget.steps;
    budget.steps = steps;
    budget.depth = depth;
  }
}

/** Paid in advance, since a list that holds one long string many times would print far larger than it is. */
export function spendOnPrinting(expr: Expr): void {
  spend(PRINT_STEPS);
  if (expr.kind === "literal" && typeof expr.value === "string") spend(expr.value.length * 2);
  else if (expr.kind === "literal" && typeof expr.value === "object") spend(PRINT_REAL_STEPS);
  else if ("name" in expr) spendOnText(expr.name.length);
  else if (expr.kind === "record") for (const [name] of expr.entries) spendOnText(name.length);
  for (const child of childrenOf(expr)) spendOnPrinting(child);
}
