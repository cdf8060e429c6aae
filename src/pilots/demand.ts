import { judge, judgeAd } from "../core/matching/eligibility.ts";
import { Machine } from "../core/slots/machine.ts";
import type { Slot, SlotOffer } from "../core/slots/slot.ts";
import { type ClassAd, type Environment, fromField, referencesOf } from "../languages/classad/index.ts";

export interface Demand {
  /** How many fresh pilots the waiting jobs would fill, up to the limit. */
  readonly pilots: number;
  /** The jobs that went into those. */
  readonly jobs: number;
  /** Jobs that not even an empty pilot could run. */
  readonly misfits: number;
  /** Jobs that a running pilot has room for. Something else holds them back, such as a quota, and would on any other. */
  readonly heldBack: number;
}

/** The attributes of jobs that matching with these slots starts from. */
export function attributesRead(offers: readonly SlotOffer[]): string[] {
  const names = offers.flatMap(({ ad, resources, rounding }) => [
    ...Object.keys(resources).flatMap((name) => [`request${name}`, `require${name}`]),
    ...[...Object.values(ad), ...Object.values(rounding)].flatMap((field) => {
      const { target, bare } = referencesOf(fromField(field));
      return [...target, ...bare];
    }),
  ]);
  return [...new Set(["requirements", ...names.map((name) => name.toLowerCase())])];
}

/** Packs waiting jobs into model pilots, with the code that matches them with real ones. */
export class Packing {
  private readonly pilots: Machine[] = [];
  private readonly empty: Machine;
  private readonly counts = { jobs: 0, misfits: 0, heldBack: 0 };

  constructor(
    private readonly offers: readonly SlotOffer[],
    /** The slots of running pilots that take jobs. */
    private readonly openSlots: readonly ClassAd[],
    private readonly maxPilots: number,
    private readonly env: Environment,
  ) {
    this.empty = this.newPilot();
  }

  get demand(): Demand {
    return { pilots: this.pilots.length, ...this.counts };
  }

  /** No further job can change how many pilots are wanted. */
  get isFull(): boolean {
    return this.pilots.length >= this.maxPilots;
  }

  /** Takes `count` jobs that are all alike. */
  add(job: ClassAd, count: number): void {
    const { env, counts } = this;
    if (!this.slotFor(job, this.empty)) counts.misfits += count;
    else if (this.openSlots.some((slot) => !judgeAd(job, slot, env))) counts.heldBack += count;
    else this.place(job, count);
  }

  private place(job: ClassAd, count: number): void {
    for (let index = 0, left = count; left > 0 && index < this.maxPilots; ) {
      const pilot = (this.pilots[index] ??= this.newPilot());
      const slot = this.slotFor(job, pilot);
      if (slot) {
        pilot.book(String(this.counts.jobs++), slot.claimFor(job, this.env));
        left--;
      } else index++;
    }
  }

  private slotFor(job: ClassAd, pilot: Machine): Slot | undefined {
    return pilot.slots.find((slot) => judge(job, slot, {}, this.env).kind === "fits");
  }

  private newPilot(): Machine {
    const pilot = new Machine(() => this.env.nowSeconds());
    pilot.layOut(this.offers);
    return pilot;
  }
}
