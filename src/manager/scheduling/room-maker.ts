import type { SlotAds } from "../ads/slot-ads.ts";
import type { Context } from "../context.ts";
import type { Machines } from "../machines/machines.ts";
import type { Runs } from "../queue/runs.ts";
import { HoldBack } from "./hold-back.ts";
import { Preemptor } from "./preemptor.ts";
import type { Reservations } from "./reservations.ts";
import type { Scheduler } from "./scheduler.ts";
import { Survey } from "./survey.ts";

/** Makes room for jobs that matching has left waiting: by preemption, or else by holding back what comes free. */
export class RoomMaker {
  readonly preemptor: Preemptor;
  private readonly holdBack: HoldBack;

  constructor(
    private readonly context: Context,
    private readonly parts: {
      readonly machines: Machines;
      readonly runs: Runs;
      readonly slotAds: SlotAds;
      readonly reservations: Reservations;
      readonly scheduler: Scheduler;
    },
  ) {
    this.preemptor = new Preemptor(context, parts);
    this.holdBack = new HoldBack(context, parts.reservations);
  }

  async review(): Promise<void> {
    const { scheduler, machines } = this.parts;
    if (!scheduler.isCaughtUp) return;
    this.holdBack.tidy((negotiator) => scheduler.isOn(negotiator));
    for (const negotiator of this.context.negotiators.all) {
      const survey = new Survey(this.context, scheduler, machines, negotiator);
      await this.preemptor.review(survey);
      await this.holdBack.review(survey);
    }
  }
}
