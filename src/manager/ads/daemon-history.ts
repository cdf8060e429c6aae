import { secondsOf } from "../../base/clock.ts";
import { getOrAdd } from "../../base/collections.ts";
import { sumOf } from "../../core/queue/job.ts";
import type { Context } from "../context.ts";
import { DAEMON_CLUSTER } from "../queue/queries.ts";
import { DaemonAds, type DaemonParts } from "./daemon-ads.ts";

const NO_TEMPLATE = {};

/** Keeps each access point's ad in the history now and then, for `condor_history -daemon`. */
export class DaemonHistory {
  private readonly last = new Map<string, { atMs: number; submitted: number; wasEmpty: boolean }>();

  constructor(
    private readonly context: Context,
    private readonly parts: DaemonParts,
  ) {}

  review(): void {
    const { clock, queue, unitOfWork } = this.context;
    const atMs = clock.monotonicMs();
    for (const accessPoint of this.parts.accessPoints.all) {
      const { name, link, settings, statistics } = accessPoint;
      if (!link || !settings?.daemonHistorySeconds) continue;
      const last = getOrAdd(this.last, name, () => ({ atMs, submitted: 0, wasEmpty: true }));
      if (atMs - last.atMs < 1000 * settings.daemonHistorySeconds) continue;
      const isEmpty = sumOf(queue.tally(name)) === 0;
      this.last.set(name, { atMs, submitted: statistics.submitted, wasEmpty: isEmpty });
      // The records of an access point that nobody uses would push its jobs out of the history.
      if (isEmpty && last.wasEmpty && last.submitted === statistics.submitted) continue;
      const ad = new DaemonAds(this.context, this.parts).scheduler(accessPoint);
      unitOfWork.archive({
        cluster: DAEMON_CLUSTER,
        proc: 0,
        accessPoint: name,
        owner: "",
        leftAtMs: clock.nowMs(),
        template: NO_TEMPLATE,
        attributes: { ...ad.toRecord(), RecordWriteDate: secondsOf(clock.nowMs()) },
        isRun: true,
      });
    }
  }
}
