import { secondsOf } from "../../base/clock.ts";
import { type AdRecord, exprField } from "../../languages/classad/index.ts";
import type { OrderOf } from "./order.ts";

export interface Standing {
  readonly drain?: OrderOf<"drain">;
  readonly quarantine?: OrderOf<"quarantine">;
  readonly cap?: OrderOf<"cap">;
  readonly cappedCpus: number;
  readonly takesBackfill: boolean;
  /** The latest drain that has ended. */
  readonly pastDrain?: OrderOf<"drain">;
}

/** A machine's orders as attributes of its slots. */
export function noticesOf({ drain, quarantine, cap, cappedCpus, takesBackfill, pastDrain }: Standing): AdRecord {
  const lastDrain = drain ?? pastDrain;
  return {
    AcceptedWhileDraining: false,
    ...(lastDrain && { LastDrainStartTime: secondsOf(lastDrain.atMs) }),
    ...(pastDrain?.ended && { LastDrainStopTime: secondsOf(pastDrain.ended.atMs) }),
    ...(cap && { CappedCpus: cappedCpus, CapReason: cap.reason }),
    ...(quarantine && { Quarantined: true, QuarantineReason: quarantine.reason }),
    ...(drain && {
      Draining: true,
      DrainReason: drain.reason,
      DrainingRequestId: String(drain.id),
      State: "Drained",
      Activity: drain.completedAtMs === undefined ? "Retiring" : "Idle",
      ...(drain.start !== undefined && { Start: exprField(drain.start) }),
      ...(!takesBackfill && { Requirements: false }),
    }),
  };
}
