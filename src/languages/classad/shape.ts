import { intern } from "./cache.ts";
import { keyOf } from "./names.ts";

/** In table entries. Past it all transitions are forgotten, and shapes live only as long as ads have them. */
const MAX_REMEMBERED_WEIGHT = 400_000;
const TRANSITION_WEIGHT = 4;

/** Names in the order they were added. A shape uses the first `size` of them, so a whole chain shares one table. */
interface Table {
  readonly names: string[];
  readonly slots: Map<string, number>;
}

/** The names that an ad has, and where it keeps each value. Ads that gained the same names in order share a shape. */
export class Shape {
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
