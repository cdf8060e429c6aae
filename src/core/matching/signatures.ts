import { getOrAdd } from "../../base/maps.ts";
import { type ClassAd, type Expr, referencesOf, toField } from "../../languages/classad/index.ts";
import { closureOf } from "../closure.ts";
import type { Job } from "../queue/job.ts";

/** Jobs with the same signature get the same verdict from every slot. */
export interface Signature {
  readonly key: string;
  readonly volatile: boolean;
  /** The attributes that the key is made of. */
  readonly names: readonly string[];
}

const MOST_SLOT_NAMES = 10_000;

/** Works out which attributes matching can read, and from those of jobs each job's signature. */
export class Signatures {
  private readonly roots = new Set(["requirements", "rank", "concurrencylimits"]);
  /** What matching has been seen to read of slots, from either side. Undefined if that may be anything. */
  private slotNames: Set<string> | undefined = new Set(["requirements", "slotweight"]);
  private slotsAreOpaque = false;
  private ofTemplates = new WeakMap<ClassAd, Signature>();
  private readonly printed = new WeakMap<Expr, string>();
  private uniqueKeys = 0;

  /** Takes note of what a slot's side reads of jobs. True if that is news, which outdates all signatures. */
  learn(slot: ClassAd, exprs: Iterable<Expr>, resources: Iterable<string>): boolean {
    const before = this.roots.size + Number(this.slotsAreOpaque);
    for (const resource of resources)
      this.roots.add(`request${resource.toLowerCase()}`).add(`require${resource.toLowerCase()}`);
    for (const expr of exprs) {
      const { my, target, bare, opaque } = referencesOf(expr);
      this.noteSlotNames([...my, ...bare], opaque);
      for (const name of [...target, ...bare.filter((name) => !slot.has(name))]) this.roots.add(name);
      this.slotsAreOpaque ||= opaque;
    }
    if (this.roots.size + Number(this.slotsAreOpaque) === before) return false;
    this.ofTemplates = new WeakMap();
    return true;
  }

  mayReadOfSlots(name: string): boolean {
    return this.slotNames?.has(name.toLowerCase()) ?? true;
  }

  of({ ad, cluster }: Job): Signature {
    const shared = getOrAdd(this.ofTemplates, cluster.template, () => this.compute(cluster.template));
    return shared.names.some((name) => ad.hasOwn(name)) ? this.compute(ad) : shared;
  }

  private compute(ad: ClassAd): Signature {
    const { names, volatile, opaque } = closureOf(ad, this.roots);
    if (opaque) this.noteSlotNames([], true);
    // Every job has a ProcId of its own, so none takes over its template's signature.
    if (opaque || this.slotsAreOpaque) return { key: String(this.uniqueKeys++), volatile: true, names: ["procid"] };
    let key = "";
    for (const name of names) {
      const expr = ad.get(name);
      if (expr) key += `${name}=${this.print(expr)}\n`;
      if (expr && expr.kind !== "literal")
        this.noteSlotNames([...referencesOf(expr).target, ...referencesOf(expr).bare]);
    }
    return { key, volatile, names: [...names] };
  }

  private noteSlotNames(names: readonly string[], mayBeAny = false): void {
    for (const name of names) this.slotNames?.add(name);
    if (mayBeAny || (this.slotNames?.size ?? 0) > MOST_SLOT_NAMES) this.slotNames = undefined;
  }

  private print(expr: Expr): string {
    const print = (): string => JSON.stringify(toField(expr));
    return expr.kind === "literal" ? print() : getOrAdd(this.printed, expr, print);
  }
}
