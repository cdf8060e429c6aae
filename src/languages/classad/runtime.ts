import type { Attributes } from "./attributes.ts";
import { childrenOf, type Entry, type Expr, literal, type Scalar } from "./expr.ts";

/** A value during evaluation, when lists and ads still know where they were written. */
export type Datum = Scalar | List | Scope;

export type Code = (scope: Scope) => Datum;

/** A compiled expression. Its cost is paid on entry, so that operators need not count. */
export interface Program {
  readonly expr: Expr;
  readonly code: Code;
  readonly steps: number;
  readonly height: number;
}

export function run(program: Program, scope: Scope): Datum {
  budget.steps -= program.steps;
  budget.depth -= program.height;
  if (budget.steps < 0 || budget.depth < 0) throw EXHAUSTED;
  const result = program.code(scope);
  budget.depth += program.height;
  return result;
}

/** An ad in its place: inside `outer`, if it is nested, and facing `target`. */
export class Scope {
  constructor(
    public ad: Attributes,
    readonly outer: Scope | undefined,
    public target: Scope | undefined,
    readonly environment: Environment,
    /** Whether a bare name that it lacks is sought in the target. In a nested ad it usually is not. */
    readonly fallsThrough = outer === undefined,
  ) {}

  static facing(my: Attributes, target: Attributes | undefined, environment: Environment): Scope {
    const scope = new Scope(my, undefined, undefined, environment);
    if (target) scope.target = new Scope(target, undefined, scope, environment);
    return scope;
  }

  get root(): Scope {
    return this.outer ? this.outer.root : this;
  }

  nest(ad: Attributes): Scope {
    return new Scope(ad, this, this.target, this.environment);
  }

  /** As `evalInEachContext` uses a nested ad, so that a job's `RequireGPUs` can name the job's own attributes. */
  asContext(): Scope {
    return this.fallsThrough ? this : new Scope(this.ad, this.outer, this.target, this.environment, true);
  }

  entries(): Entry[] {
    const entries = this.ad.entries();
    spend(entries.length * 8);
    return entries;
  }
}

export abstract class List {
  abstract readonly length: number;
  abstract readonly items: readonly Expr[];
  abstract at(index: number): Datum;

  values(): Datum[] {
    const values: Datum[] = [];
    for (let index = 0; index < this.length; index++) values.push(this.at(index));
    return values;
  }
}

/** A list as it was written: an item is evaluated when it is asked for. */
export class WrittenList extends List {
  readonly length: number;

  constructor(
    readonly items: readonly Expr[],
    private readonly programs: readonly Program[],
    private readonly scope: Scope,
  ) {
    super();
    this.length = items.length;
  }

  at(index: number): Datum {
    const program = this.programs[index];
    return program && run(program, this.scope);
  }
}

export class ComputedList extends List {
  readonly length: number;

  constructor(private readonly results: readonly Datum[]) {
    super();
    this.length = results.length;
    spend(results.length);
  }

  get items(): readonly Expr[] {
    return this.results.map((result) => {
      const item = literal(result);
      spendOnPrinting(item);
      return item;
    });
  }

  at(index: number): Datum {
    spend(1);
    return this.results[index];
  }
}

/** All that evaluation may learn of the world outside the ads. */
export interface Environment {
  nowSeconds(): number;
  /** At least 0 and less than 1. */
  random(): number;
  /** For `userHome()`. */
  homeOf?(user: string): string | undefined;
  /** For `userMap()`: what the named map gives for `input`. */
  mapUser?(mapName: string, input: string): string | undefined;
  /** For `debug()`. */
  trace?(message: string): void;
}

export const SYSTEM_ENVIRONMENT: Environment = {
  nowSeconds: () => Math.floor(Date.now() / 1000),
  random: () => Math.random(),
};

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
