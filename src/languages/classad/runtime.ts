import type { Attributes } from "./attributes.ts";
import type { Environment } from "./environment.ts";
import { type Entry, type Expr, literal } from "./expr.ts";
import { budget, EXHAUSTED, spend, spendOnPrinting } from "./limits.ts";
import type { Scalar } from "./scalar.ts";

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
