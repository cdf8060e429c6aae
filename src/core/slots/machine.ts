import type { AdRecord } from "../../languages/classad/index.ts";
import type { RunId } from "../queue/outcome.ts";
import { type Claim, Slot, type SlotOffer } from "./slot.ts";

/** Slot attributes that change by themselves, such as the load and what cron jobs find. */
export interface Readings {
  readonly shared: AdRecord;
  /** By slot id. */
  readonly bySlot: Readonly<Record<string, AdRecord>>;
}

const STAMPS = ["EnteredCurrentState", "EnteredCurrentActivity"];

/** A machine's slots and claims. Claims outlive a change of layout, since their jobs do. */
export class Machine {
  readonly claims = new Map<RunId, Claim>();
  slots: readonly Slot[] = [];
  readings: Readings = { shared: {}, bySlot: {} };
  /** Slot attributes that come from the operators' orders, and beat all others. */
  notices: AdRecord = {};
  private slotsById = new Map<number, Slot>();
  private misfits = false;
  private maxCpus = Number.POSITIVE_INFINITY;
  private claimedCpus = 0;

  constructor(private readonly nowSeconds: () => number) {}

  /** While claims from an earlier layout do not fit the present one, what is free is unknown and nothing may start. */
  get hasMisfits(): boolean {
    return this.misfits;
  }

  get heldCpus(): number {
    return this.claimedCpus;
  }

  get isCapped(): boolean {
    return this.maxCpus < Number.POSITIVE_INFINITY;
  }

  get totalCpus(): number {
    return this.slots.reduce((sum, { offer }) => sum + (offer.resources.Cpus ?? 0), 0);
  }

  slotOf({ slotId }: Claim): Slot | undefined {
    return this.slotsById.get(slotId);
  }

  layOut(offers: readonly SlotOffer[]): void {
    this.slots = offers.map((offer) => new Slot(offer));
    this.stamp(this.slots, STAMPS);
    for (const { ad, offer } of this.slots) ad.assign(this.slotsById.get(offer.id)?.ad.toRecord(STAMPS) ?? {});
    this.slotsById = new Map(this.slots.map((slot) => [slot.offer.id, slot]));
    this.misfits = false;
    for (const [run, claim] of this.claims) this.bookInSlot(run, claim);
    this.show({});
    this.cap(this.maxCpus);
  }

  /** Returns the names of the readings that have changed in any slot. */
  show({ readings = this.readings, notices = this.notices }: { readings?: Readings; notices?: AdRecord }): string[] {
    if (notices.State !== this.notices.State) this.stamp(this.slots, STAMPS);
    else if (notices.Activity !== this.notices.Activity) this.stamp(this.slots, ["EnteredCurrentActivity"]);
    [this.readings, this.notices] = [readings, notices];
    const changed: string[] = [];
    for (const slot of this.slots) {
      const own = readings.bySlot[slot.offer.id];
      for (const name of slot.show(own ? { ...readings.shared, ...own } : readings.shared, notices)) changed.push(name);
    }
    return changed;
  }

  /** Limits the cores that claims hold on the whole machine. */
  cap(maxCpus: number): void {
    this.maxCpus = maxCpus;
    for (const slot of this.slots) slot.allowedCpus = maxCpus - this.claimedCpus;
  }

  book(run: RunId, claim: Claim): void {
    this.claims.set(run, claim);
    this.bookInSlot(run, claim);
    this.countCpus(claim, 1);
  }

  unbook(run: RunId): void {
    const claim = this.claims.get(run);
    if (!claim) return;
    this.claims.delete(run);
    const slot = this.slotOf(claim);
    slot?.unbook(run);
    if (slot && !slot.offer.partitionable) this.stamp([slot], STAMPS);
    this.misfits &&= [...this.claims.values()].some((other) => this.slotOf(other)?.isOverbooked ?? true);
    this.countCpus(claim, -1);
  }

  private stamp(slots: readonly Slot[], names: readonly string[]): void {
    const now = this.nowSeconds();
    for (const { ad } of slots) for (const name of names) ad.setValue(name, now);
  }

  private bookInSlot(run: RunId, claim: Claim): void {
    const slot = this.slotOf(claim);
    slot?.book(run, claim);
    if (!slot || slot.isOverbooked) this.misfits = true;
  }

  private countCpus({ resources }: Claim, sign: 1 | -1): void {
    this.claimedCpus += sign * (resources.Cpus ?? 0);
    if (this.isCapped) this.cap(this.maxCpus);
  }
}
