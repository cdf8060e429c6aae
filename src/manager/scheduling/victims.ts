import type { Charge } from "../../core/accounting/accountant.ts";
import type { Occupant } from "../../core/matching/preemption.ts";
import { claimActivityOf } from "../../core/queue/job.ts";
import type { Claim, Slot } from "../../core/slots/slot.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { SlotAds } from "../ads/slot-ads.ts";
import type { Attempt, Runs } from "../queue/runs.ts";
import type { Site } from "./survey.ts";

export class Victim implements Occupant {
  readonly charge: Charge;
  private madeAd: ClassAd | undefined;

  constructor(
    readonly attempt: Attempt,
    readonly claim: Claim,
    private readonly makeAd: () => ClassAd,
  ) {
    this.charge = attempt.run.charge;
  }

  get isLeaving(): boolean {
    const { activity } = claimActivityOf(this.attempt.run);
    return activity === "Vacating" || activity === "Killing";
  }

  ad(): ClassAd {
    this.madeAd ??= this.makeAd();
    return this.madeAd;
  }
}

/** The runs that could be evicted. A slot's are listed once for all the jobs of a review, unless its claims change. */
export class Victims {
  private readonly listed = new Map<Slot, { readonly turnover: number; readonly victims: readonly Victim[] }>();

  constructor(private readonly parts: { readonly runs: Runs; readonly slotAds: SlotAds }) {}

  in(site: Site): Victim[] {
    const { slot } = site;
    let listed = this.listed.get(slot);
    if (listed?.turnover !== slot.turnover) {
      listed = { turnover: slot.turnover, victims: this.list(site) };
      this.listed.set(slot, listed);
    }
    return listed.victims.filter(({ attempt }) => !attempt.run.notice);
  }

  private list({ machine, slot }: Site): Victim[] {
    const { runs, slotAds } = this.parts;
    return [...slot.claims].flatMap(([id, claim]) => {
      const attempt = runs.find(id);
      return attempt ? new Victim(attempt, claim, () => slotAds.occupied(machine, slot, attempt)) : [];
    });
  }
}
