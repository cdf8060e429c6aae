import { Heap, type HeapItem } from "../../base/heap.ts";
import { getOrAdd } from "../../base/maps.ts";
import type { Books } from "../accounting/books.ts";
import type { Group } from "../accounting/groups.ts";

/** A submitter, a group, or a group's own submitters taken together. */
interface Place extends HeapItem {
  readonly name: string;
  parent: Branch | undefined;
  /** Lower goes first. It is taken when the place moves, so that the heap's order never changes under it. */
  key: number;
  keyNow(nowMs: number): number;
  readonly waiting?: Heap<Place>;
}

interface Branch extends Place {
  readonly waiting: Heap<Place>;
}

/** Puts those with no quota behind all who have one. */
const WITHOUT_QUOTA = 1e12;

function goesFirst(a: Place, b: Place): boolean {
  return a.key === b.key ? a.name < b.name : a.key < b.key;
}

function fullness(usage: number, quota: number): number {
  return quota > 0 ? usage / quota : WITHOUT_QUOTA + usage;
}

/**
 * Whose turn it is among the submitters who wait. From the root down, it goes to the group that has used least of its
 * quota, and there to the submitter with the best standing. So quotas are met first, and a surplus goes to the nearest
 * groups, in proportion to their quotas.
 */
export class Turns {
  private readonly branches = new Map<Group, { readonly whole: Branch; readonly own: Branch }>();
  private readonly places = new Map<string, Place>();

  constructor(private readonly books: Books) {}

  get first(): string | undefined {
    let place = this.branchesOf(this.books.groups.root).whole.waiting.first;
    while (place?.waiting) place = place.waiting.first;
    return place?.name;
  }

  /** Call this whenever a submitter starts or stops waiting, and whenever their usage has changed. */
  update(name: string, isWaiting: boolean, nowMs: number, isRegrouped = false): void {
    const { groups } = this.books;
    const home = this.branchesOf(groups.of(name)).own;
    const parent = isRegrouped ? this.branchesOf(groups.root).own : home;
    const place = this.places.get(name) ?? {
      name,
      parent,
      key: 0,
      heapIndex: -1,
      keyNow: (at: number) => this.books.standingOf(name, at),
    };
    if (place.parent !== parent) move(place, false, nowMs);
    place.parent = parent;
    if (isWaiting) this.places.set(name, place);
    else this.places.delete(name);
    move(place, isWaiting, nowMs);
    if (parent !== home) move(home, home.waiting.first !== undefined, nowMs);
  }

  /** Priorities fade, and quotas follow the pool's size. */
  refresh(nowMs: number): void {
    for (const place of this.places.values()) move(place, true, nowMs);
  }

  /** The order in which these submitters would get their next turn. */
  sorted(names: Iterable<string>, nowMs: number): string[] {
    const paths = [...names].map((name) => {
      const path = [{ name, key: this.books.standingOf(name, nowMs) }];
      for (let at: Branch | undefined = this.branchesOf(this.books.groups.of(name)).own; at; at = at.parent) {
        path.unshift({ name: at.name, key: at.keyNow(nowMs) });
      }
      return { name, path };
    });
    paths.sort(({ path: a }, { path: b }) => {
      const fork = a.findIndex((step, depth) => step.name !== b[depth]?.name);
      const [left, right] = [a[fork], b[fork]];
      return left && right ? left.key - right.key || (left.name < right.name ? -1 : 1) : 0;
    });
    return paths.map(({ name }) => name);
  }

  private branchesOf(group: Group): { readonly whole: Branch; readonly own: Branch } {
    return getOrAdd(this.branches, group, () => {
      const branch = (name: string, parent: Branch | undefined, keyNow: () => number): Branch => {
        return { name, parent, keyNow, key: 0, heapIndex: -1, waiting: new Heap(goesFirst) };
      };
      const whole = branch(group.name, group.parent && this.branchesOf(group.parent).whole, () =>
        fullness(group.usage, group.quota),
      );
      // Those with no group come after every group that is under its quota. A group that has just reached its quota
      // needs one more turn if it is to join them.
      const anyRegroups = this.books.rules.groups.some(({ regroups }) => regroups);
      const least = group.parent ? 0 : 1 + (anyRegroups ? Number.EPSILON : -Number.EPSILON);
      return {
        whole,
        own: branch(`${group.name} itself`, whole, () => Math.max(least, fullness(group.ownUsage, group.ownQuota))),
      };
    });
  }
}

function move(place: Place, isWaiting: boolean, nowMs: number): void {
  const { parent } = place;
  if (!parent) return;
  if (isWaiting) {
    place.key = place.keyNow(nowMs);
    parent.waiting.place(place);
  } else {
    parent.waiting.remove(place);
  }
  move(parent, parent.waiting.first !== undefined, nowMs);
}
