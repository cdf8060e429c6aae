import type { RunId } from "../queue/outcome.ts";
import type { Claim, SlotOffer } from "./offer.ts";
import { Slot } from "./slot.ts";

/** A machine's slots and claims. Claims outlive a change of layout, since their jobs do. */
export class Machine {
  readonly claims = new Map<RunId, Claim>();
  private slotsById = new Map<number, Slot>();
  private misfits = false;

  get slots(): Slot[] {
    return [...this.slotsById.values()];
  }

  /** While claims from an earlier layout do not fit the present one, what is free is unknown and nothing may start. */
  get hasMisfits(): boolean {
    return this.misfits;
  }

  slotOf({ slotId }: Claim): Slot | undefined {
    return this.slotsById.get(slotId);
  }

  layOut(offers: readonly SlotOffer[]): void {
    this.slotsById = new Map(offers.map((offer) => [offer.id, new Slot(offer)]));
    this.misfits = false;
    for (const [run, claim] of this.claims) this.book(run, claim);
  }

  book(run: RunId, claim: Claim): void {
    this.claims.set(run, claim);
    const slot = this.slotOf(claim);
    slot?.book(run, claim);
    if (!slot || slot.isOverbooked) this.misfits = true;
  }

  unbook(run: RunId): void {
    const claim = this.claims.get(run);
    if (!claim) return;
    this.claims.delete(run);
    this.slotOf(claim)?.unbook(run);
    this.misfits &&= [...this.claims.values()].some((other) => this.slotOf(other)?.isOverbooked ?? true);
  }
}
