import { type Entry, type Expr, literal } from "./expr.ts";
import { keyOf } from "./names.ts";
import { Real } from "./scalar.ts";
import { Shape } from "./shape.ts";

/** What an ad keeps for an attribute: the commonest literals are kept without their node. */
export type Stored = boolean | number | string | Real | Expr;

/** An array that grows by itself gains 16 spare slots, which would double the size of a job's ad. */
const EXACT_GROWTH_LIMIT = 24;

export function isExpr(stored: Stored): stored is Expr {
  return typeof stored === "object" && !(stored instanceof Real);
}

export function toStored(expr: Expr): Stored {
  if (expr.kind !== "literal") return expr;
  const { value } = expr;
  const isPlain = typeof value === "number" || typeof value === "string" || typeof value === "boolean";
  return isPlain || value instanceof Real ? value : expr;
}

function toExpr(stored: Stored): Expr {
  return isExpr(stored) ? stored : literal(stored);
}

/** Named expressions. Names ignore case and keep their first spelling; lookups fall through to the parent. */
export class Attributes {
  /** @internal */
  shape: Shape = Shape.empty;
  /** @internal */
  values: Stored[] = [];

  constructor(readonly parent?: Attributes) {}

  get(name: string): Expr | undefined {
    const stored = this.find(keyOf(name));
    return stored === undefined ? undefined : toExpr(stored);
  }

  has(name: string): boolean {
    return this.find(keyOf(name)) !== undefined;
  }

  hasOwn(name: string): boolean {
    return this.shape.slotOf(keyOf(name)) >= 0;
  }

  set(name: string, expr: Expr): void {
    this.store(name, toStored(expr));
  }

  /** Removes the ad's own attribute, so that the parent's, if any, shows again. */
  delete(name: string): boolean {
    const slot = this.shape.slotOf(keyOf(name));
    if (slot < 0) return false;
    this.shape = this.shape.without(slot);
    this.values = this.values.toSpliced(slot, 1);
    return true;
  }

  /** Inherited names come first. */
  names(): string[] {
    const { parent } = this;
    const own = this.shape.names();
    return parent ? parent.names().concat(own.filter((name) => !parent.has(name))) : own;
  }

  entries(): [string, Expr][] {
    return this.names().map((name) => [name, this.get(name) ?? literal(undefined)]);
  }

  /** @internal */
  find(key: string): Stored | undefined {
    const slot = this.shape.slotOf(key);
    return slot >= 0 ? this.values[slot] : this.parent?.find(key);
  }

  /** @internal */
  spellingOf(key: string): string | undefined {
    const slot = this.shape.slotOf(key);
    return this.parent?.spellingOf(key) ?? (slot >= 0 ? this.shape.nameAt(slot) : undefined);
  }

  /** @internal */
  store(name: string, stored: Stored): void {
    const slot = this.shape.slotOf(keyOf(name));
    if (slot >= 0) {
      this.values[slot] = stored;
      return;
    }
    const { size } = this.shape;
    this.shape = this.shape.with(name);
    if (size < EXACT_GROWTH_LIMIT) this.values = this.values.toSpliced(size, 0, stored);
    else this.values.push(stored);
  }
}

export function attributesOf(entries: Iterable<Entry>): Attributes {
  const attributes = new Attributes();
  for (const [name, expr] of entries) attributes.set(name, expr);
  return attributes;
}

/** Finds one attribute in ad after ad, without hashing while the ads are shaped alike. */
export class Finder {
  private shape: Shape | undefined;
  private slot = -1;
  private inParent: Finder | undefined;

  constructor(private readonly key: string) {}

  find(ad: Attributes): Stored | undefined {
    if (ad.shape !== this.shape) {
      this.shape = ad.shape;
      this.slot = ad.shape.slotOf(this.key);
    }
    if (this.slot >= 0) return ad.values[this.slot];
    if (!ad.parent) return undefined;
    this.inParent ??= new Finder(this.key);
    return this.inParent.find(ad.parent);
  }
}
