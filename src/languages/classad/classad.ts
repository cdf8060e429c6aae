import { Attributes, isExpr, type Stored, toStored } from "./attributes.ts";
import { keyOf, TextCache } from "./cache.ts";
import { programOf, referencesOf } from "./compiler.ts";
import { ERROR, type Expr, formatExactReal, literal, Real, type Scalar, toBoolean, toNumber } from "./expr.ts";
import { type Datum, type Environment, List, run, Scope, SYSTEM_ENVIRONMENT, withBudget } from "./runtime.ts";
import { parseExpr, printExactly } from "./syntax.ts";

export type Value = Scalar | ListValue | ClassAd;

export class ListValue {
  constructor(
    /** As written: `{1 + 1}` holds the sum, not 2. */
    readonly items: readonly Expr[],
    private readonly evaluateItems: () => Value[] = () => items.map((item) => evaluate(item)),
  ) {}

  static of(values: readonly Value[]): ListValue {
    return new ListValue(values.map(literal));
  }

  /** The items, each evaluated in the ad where the list was found. */
  values(): Value[] {
    return this.evaluateItems();
  }
}

export class ClassAd extends Attributes {
  declare readonly parent: ClassAd | undefined;

  // oxlint-disable-next-line no-useless-constructor -- it narrows the parent's type
  constructor(parent?: ClassAd) {
    super(parent);
  }

  static fromRecord(record: Readonly<AdChanges>, parent?: ClassAd): ClassAd {
    const ad = new ClassAd(parent);
    ad.assign(record);
    return ad;
  }

  /** Its own attributes, over another parent. */
  copy(parent?: ClassAd): ClassAd {
    const ad = new ClassAd(parent);
    ad.shape = this.shape;
    ad.values = this.values.slice();
    return ad;
  }

  /** Visits those of its own attributes that can hold text: strings and expressions. */
  forEachText(visit: (name: string, value: string | Expr) => void): void {
    for (let slot = 0; slot < this.shape.size; slot++) {
      const stored = this.values[slot] ?? false;
      if (typeof stored === "string" || isExpr(stored)) visit(this.shape.nameAt(slot), stored);
    }
  }

  setValue(name: string, value: Value): void {
    const isPlain = typeof value === "string" || (typeof value === "number" && Number.isSafeInteger(value));
    this.store(name, isPlain ? fieldToStored(value) : toStored(literal(value)));
  }

  assign(record: Readonly<AdChanges>): void {
    const { size } = this.shape;
    for (const name in record) {
      const field = record[name];
      if (field !== undefined) this.put(name, fieldToStored(field));
    }
    this.trim(size);
  }

  evaluate(name: string, target?: ClassAd, environment?: Environment): Value {
    const stored = this.findName(name);
    return stored !== undefined && isExpr(stored) ? evaluate(stored, this, target, environment) : stored;
  }

  /** The value of an integer, a real or a boolean. */
  number(name: string, target?: ClassAd, environment?: Environment): number | undefined {
    return toNumber(this.evaluate(name, target, environment));
  }

  string(name: string, target?: ClassAd, environment?: Environment): string | undefined {
    const value = this.evaluate(name, target, environment);
    return typeof value === "string" ? value : undefined;
  }

  /** A number counts as true unless it is zero. */
  boolean(name: string, target?: ClassAd, environment?: Environment): boolean | undefined {
    return toBoolean(this.evaluate(name, target, environment));
  }

  /** With inherited attributes; only those in `names`, if given. */
  toRecord(names?: Iterable<string>): AdRecord {
    if (!names && !this.parent) return this.ownRecord();
    const record: AdRecord = {};
    const { implied } = this;
    for (const name of names ?? this.names()) {
      const key = keyOf(name);
      const stored = this.find(key);
      if (stored === undefined) continue;
      const spelling = (names && this.spellingOf(key)) ?? name;
      if (typeof stored === "object" && stored === implied?.find(key)) this.putValue(record, spelling);
      else putField(record, spelling, storedToField(stored));
    }
    if (implied && !names) for (const name of implied.shape.names()) if (!this.lists(name)) this.putValue(record, name);
    return record;
  }

  protected get implied(): ImpliedAttributes | undefined {
    return this.parent?.implied;
  }

  private putValue(record: AdRecord, name: string): void {
    const value = this.evaluate(name);
    if (value !== undefined && value !== ERROR) record[name] = toField(literal(value));
  }

  ownRecord(): AdRecord {
    const record: AdRecord = {};
    this.shape.names().forEach((name, slot) => {
      const stored = this.values[slot] ?? false;
      putField(record, name, typeof stored === "object" ? storedToField(stored) : stored);
    });
    return record;
  }
}

/**
 * A last ancestor for ads, with attributes that follow from their others and so need no storage. Expressions can read
 * them, `names` leaves them out, and `toRecord` gives the values of those that have one.
 */
export class ImpliedAttributes extends ClassAd {
  constructor(definitions: Readonly<Record<string, string>>) {
    super();
    for (const [name, text] of Object.entries(definitions)) this.set(name, parseExpr(text));
  }

  protected override get implied(): ImpliedAttributes {
    return this;
  }

  override names(): string[] {
    return [];
  }

  override lists(): boolean {
    return false;
  }
}

const NO_ATTRIBUTES = new Attributes();

/** Never throws: a cycle, or more work than the limits allow, gives `ERROR`. */
export function evaluate(expr: Expr, my?: ClassAd, target?: ClassAd, environment = SYSTEM_ENVIRONMENT): Value {
  if (expr.kind === "literal") return expr.value;
  const program = programOf(expr);
  const scope = Scope.facing(my ?? NO_ATTRIBUTES, target, environment);
  return withBudget(() => toValue(run(program, scope)), ERROR);
}

/**
 * For evaluating one expression to a number over and over, between the ad that is `fixed` in its `role` and a different
 * other ad each time. It sets up once what `evaluate` would for each.
 */
export function numberAgainst(
  expr: Expr | undefined,
  fixed: ClassAd,
  role: "my" | "target",
  environment: Environment,
): (other: ClassAd) => number | undefined {
  if (!expr || expr.kind === "literal") {
    const constant = toNumber(expr?.value);
    return () => constant;
  }
  const program = programOf(expr);
  const near = Scope.facing(fixed, fixed, environment);
  const far = near.target ?? near;
  const work = (): Datum => run(program, role === "my" ? near : far);
  return (other) => {
    far.ad = other;
    return toNumber(withBudget(work, ERROR));
  };
}

function toValue(datum: Datum): Value {
  if (typeof datum !== "object") return datum;
  if (datum instanceof List) {
    const { items } = datum;
    const evaluateItems = (): Value[] => datum.values().map(toValue);
    return new ListValue(items, () => withBudget(evaluateItems, undefined) ?? items.map(() => ERROR));
  }
  if (!(datum instanceof Scope)) return datum;
  const ad = new ClassAd();
  for (const [name, expr] of datum.entries()) ad.set(name, expr);
  return ad;
}

/** An attribute as JSON. A number is an integer, or a real if it has a fraction; `expr` is in the new syntax. */
export type Field = boolean | number | string | { readonly expr: string };

/** An ad as it travels and is stored. */
export type AdRecord = Record<string, Field>;

export function isField(field: unknown): boolean {
  // JSON reads 1e999 as infinity but writes that as null, which would cost whoever passed it on their link.
  if (typeof field === "number") return Number.isFinite(field);
  if (typeof field !== "object") return typeof field === "string" || typeof field === "boolean";
  return field !== null && "expr" in field && typeof field.expr === "string" && Object.keys(field).length === 1;
}

export function isAd(record: unknown): boolean {
  return (
    typeof record === "object" && record !== null && !Array.isArray(record) && Object.values(record).every(isField)
  );
}

/** Attributes on their way into an ad. A real among them is spared being written out and read again. */
export type AdChanges = Record<string, Field | Real>;

const MAX_CACHED_CHARACTERS = 2 << 20;
/** By far the commonest real. */
const ZERO: Field = { expr: formatExactReal(0) };

const fields = new WeakMap<Expr, Field>();
const parsed = new TextCache((text) => parseExpr(text, "new"), MAX_CACHED_CHARACTERS);

export function toField(expr: Expr): Field {
  return storedToField(toStored(expr));
}

/** Equal texts in steady use give the identical `Expr`, which is then compiled only once. */
export function fromField(field: Field): Expr {
  return typeof field === "object" ? parsed.get(field.expr) : literal(field);
}

export function exprField(oldSyntaxText: string): Field {
  return toField(parseExpr(oldSyntaxText));
}

export function realField(real: number): Field {
  if (Object.is(real, 0)) return ZERO;
  return Number.isFinite(real) && !Number.isInteger(real) ? real : { expr: formatExactReal(real) };
}

function storedToField(stored: Stored): Field {
  if (!isExpr(stored)) return stored instanceof Real ? realField(stored.value) : stored;
  let field = fields.get(stored);
  if (field === undefined) {
    field = { expr: printExactly(stored) };
    fields.set(stored, field);
  }
  return field;
}

function fieldToStored(field: Field | Real): Stored {
  if (typeof field === "number" && Number.isSafeInteger(field)) return field + 0;
  if (typeof field === "string" || typeof field === "boolean" || field instanceof Real) return field;
  return toStored(fromField(field));
}

/** Plain assignment would take the name `__proto__` as an order. */
function putField(record: AdRecord, name: string, field: Field): void {
  if (name !== "__proto__") record[name] = field;
  else Object.defineProperty(record, name, { value: field, enumerable: true, writable: true, configurable: true });
}

interface Closure {
  /** In lower case, whether or not the ad has them. */
  readonly names: Set<string>;
  /** The values can change with time alone. */
  readonly volatile: boolean;
  /** Something, such as `eval()`, may read attributes that cannot be named in advance. */
  readonly opaque: boolean;
}

/** The attributes of an ad that evaluating the `roots`, given in lower case, can read. */
export function closureOf(ad: ClassAd, roots: Iterable<string>): Closure {
  const names = new Set(roots);
  let volatile = false;
  let opaque = false;
  for (const name of names) {
    const expr = ad.get(name);
    if (!expr || expr.kind === "literal") continue;
    const references = referencesOf(expr);
    for (const reference of references.my) names.add(reference);
    for (const reference of references.bare) names.add(reference);
    volatile ||= references.volatile;
    opaque ||= references.opaque;
  }
  return { names, volatile, opaque };
}
