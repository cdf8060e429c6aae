import { intern, keyOf, TextCache } from "./cache.ts";
import { type Entry, type Expr, literal, Real } from "./expr.ts";

/** What an ad keeps for an attribute: the commonest literals are kept without their node. */
export type Stored = boolean | number | string | Real | Expr;

/** An array that grows by itself gains 16 spare slots, which would double the size of a waiting job's ad. */
const EXACT_GROWTH_LIMIT = 16;

/** By name as it is spelt. Code that asks for a name mostly asks ads of one shape. */
const finders = new TextCache((name) => new Finder(keyOf(name)), 1 << 18);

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
    const stored = this.findName(name);
    return stored === undefined ? undefined : toExpr(stored);
  }

  has(name: string): boolean {
    return this.findName(name) !== undefined;
  }

  hasOwn(name: string): boolean {
    return finders.get(name).slotIn(this.shape) >= 0;
  }

  /** True only if both have the same attributes of their own, whatever the values. Quick, so it may miss that. */
  hasNamesOf(other: Attributes): boolean {
    return this.shape === other.shape;
  }

  set(name: string, expr: Expr): void {
    this.store(name, toStored(expr));
  }

  /** Removes the ad's own attribute, so that the parent's, if any, shows again. */
  delete(name: string): boolean {
    const slot = finders.get(name).slotIn(this.shape);
    if (slot < 0) return false;
    this.shape = this.shape.without(slot);
    this.values.splice(slot, 1);
    return true;
  }

  /** Inherited names come first. */
  names(): string[] {
    const { parent } = this;
    const own = this.shape.names();
    return parent ? parent.names().concat(own.filter((name) => !parent.lists(name))) : own;
  }

  /** Whether `names` has it. */
  lists(name: string): boolean {
    return this.hasOwn(name) || (this.parent?.lists(name) ?? false);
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
  findName(name: string): Stored | undefined {
    return finders.get(name).find(this);
  }

  /** @internal */
  spellingOf(key: string): string | undefined {
    const slot = this.shape.slotOf(key);
    return this.parent?.spellingOf(key) ?? (slot >= 0 ? this.shape.nameAt(slot) : undefined);
  }

  /** @internal */
  store(name: string, stored: Stored): void {
    const { size } = this.shape;
    this.put(name, stored);
    this.trim(size);
  }

  /** May leave spare slots, for `trim` to take away after the last of several. */
  protected put(name: string, stored: Stored): void {
    const { shape } = this;
    const slot = shape.leadsTo(name) ? -1 : finders.get(name).slotIn(shape);
    if (slot < 0) this.shape = shape.with(name);
    this.values[slot < 0 ? shape.size : slot] = stored;
  }

  protected trim(formerSize: number): void {
    const { size } = this.shape;
    if (size > formerSize && size <= EXACT_GROWTH_LIMIT) this.values = this.values.slice();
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

  /** -1 if the attribute is absent. */
  slotIn(shape: Shape): number {
    if (shape !== this.shape) {
      this.shape = shape;
      this.slot = shape.slotOf(this.key);
    }
    return this.slot;
  }

  find(ad: Attributes): Stored | undefined {
    const slot = ad.shape === this.shape ? this.slot : this.slotIn(ad.shape);
    if (slot >= 0) return ad.values[slot];
    if (!ad.parent) return undefined;
    this.inParent ??= new Finder(this.key);
    return this.inParent.find(ad.parent);
  }
}

/** In table entries. Past it all transitions are forgotten, and shapes live only as long as ads have them. */
const MAX_REMEMBERED_WEIGHT = 400_000;
const TRANSITION_WEIGHT = 4;

/** Names in the order they were added. A shape uses the first `size` of them, so a whole chain shares one table. */
interface Table {
  readonly names: string[];
  readonly slots: Map<string, number>;
}

/** The names that an ad has, and where it keeps each value. Ads that gained the same names in order share a shape. */
class Shape {
  static empty = new Shape({ names: [], slots: new Map() }, 0);
  private static extended: Shape[] = [];
  private static weight = 0;

  private firstName: string | undefined;
  private firstTransition: Shape | undefined;
  private otherTransitions: Map<string, Shape> | undefined;
  /** By the slot that is taken out. */
  private removals: Map<number, Shape> | undefined;

  private constructor(
    private readonly table: Table,
    readonly size: number,
  ) {}

  /** -1 if the attribute is absent. */
  slotOf(key: string): number {
    const slot = this.table.slots.get(key);
    return slot !== undefined && slot < this.size ? slot : -1;
  }

  nameAt(slot: number): string {
    return this.table.names[slot] ?? "";
  }

  names(): string[] {
    return this.table.names.slice(0, this.size);
  }

  /** A quick way to tell that the name is absent: it is the one that was first added to this shape. */
  leadsTo(name: string): boolean {
    return name === this.firstName;
  }

  /** The shape with `name` added last, or this one if it has the name already. */
  with(name: string): Shape {
    const known = name === this.firstName ? this.firstTransition : this.otherTransitions?.get(name);
    return known ?? (this.slotOf(keyOf(name)) < 0 ? this.extend(intern(name)) : this);
  }

  without(slot: number): Shape {
    const known = this.removals?.get(slot);
    if (known) return known;
    const rest = this.names().reduce((shape, name, index) => (index === slot ? shape : shape.with(name)), Shape.empty);
    this.removals ??= new Map();
    this.removals.set(slot, rest);
    Shape.extended.push(this);
    Shape.weight += TRANSITION_WEIGHT;
    if (Shape.weight > MAX_REMEMBERED_WEIGHT) Shape.forgetTransitions();
    return rest;
  }

  private extend(name: string): Shape {
    if (Shape.weight > MAX_REMEMBERED_WEIGHT) Shape.forgetTransitions();
    const table = this.table.names.length === this.size ? this.table : this.copyTable();
    table.slots.set(keyOf(name), this.size);
    table.names.push(name);
    const next = new Shape(table, this.size + 1);
    if (this.firstTransition) {
      this.otherTransitions ??= new Map();
      this.otherTransitions.set(name, next);
    } else {
      this.firstName = name;
      this.firstTransition = next;
      Shape.extended.push(this);
    }
    Shape.weight += TRANSITION_WEIGHT + (name.length >> 5);
    return next;
  }

  private copyTable(): Table {
    const names = this.names();
    Shape.weight += names.length + TRANSITION_WEIGHT;
    return { names, slots: new Map(names.map((name, slot) => [keyOf(name), slot])) };
  }

  private static forgetTransitions(): void {
    for (const shape of Shape.extended)
      shape.firstName = shape.firstTransition = shape.otherTransitions = shape.removals = undefined;
    Shape.extended = [];
    Shape.weight = 0;
    Shape.empty = new Shape({ names: [], slots: new Map() }, 0);
  }
}
