import { UserError } from "../../base/errors.ts";
import { getOrAdd } from "../../base/maps.ts";
import type { Answers } from "../../protocol/requests.ts";
import type { BodyOf } from "../../store/store.ts";

type Reservation = BodyOf<"reservations">;

/** Finds the reservations that were made under a caller's own key, so that a retry gets the same cluster ids. */
export class SubmissionKeys {
  private readonly byKey = new Map<string, Map<number, Reservation>>();

  note(id: number, reservation: Reservation, isKept: boolean): void {
    if (!reservation.key) return;
    const made = getOrAdd(this.byKey, keyOf(reservation), () => new Map<number, Reservation>());
    if (isKept) made.set(id, reservation);
    else made.delete(id);
    if (made.size === 0) this.byKey.delete(keyOf(reservation));
  }

  /** The answer to an earlier request for this reservation, if there was one. */
  recall(wanted: Reservation): Answers["reserveCluster"] | undefined {
    const made = [...(this.byKey.get(keyOf(wanted)) ?? [])];
    if (made.some(([, { key }]) => key?.digest !== wanted.key?.digest)) {
      const problem = "this idempotency key was used for a different submission";
      throw new UserError({ code: "key-reused", problem, cure: "give each submission a key of its own" });
    }
    const [cluster] = made.find(([, { key }]) => key?.index === wanted.key?.index) ?? [];
    const queued = made.flatMap(([id, { used, size = 0 }]) => (used ? { cluster: id, count: size } : []));
    return cluster === undefined ? undefined : { cluster, queued: queued.length > 0 ? queued : undefined };
  }
}

function keyOf({ accessPoint, owner, key }: Reservation): string {
  return JSON.stringify([accessPoint, owner, key?.name]);
}
