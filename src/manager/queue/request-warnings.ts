import { closureOf } from "../../core/closure.ts";
import { requestNames, requestsOf, whyNoSlotFits } from "../../core/matching/feasibility.ts";
import { type Cluster, idOf } from "../../core/queue/job.ts";
import type { Resources } from "../../core/slots/offer.ts";
import type { Context } from "../context.ts";
import type { Machines } from "../machines/machines.ts";
import { Slice } from "../slice.ts";

const MOST_WARNINGS = 3;

/** Points out new jobs that no machine is large enough for, as far as one slice of time allows. */
export function requestWarnings({ clock, env }: Context, machines: Machines, clusters: readonly Cluster[]): string[] {
  if (slotSizes(machines).next().done) return [];
  const slice = new Slice(clock);
  const seen = new Set<string>();
  const warnings: string[] = [];
  for (const cluster of clusters) {
    const names = requestNames(cluster.template);
    const read = [
      ...closureOf(
        cluster.template,
        names.map((name) => name.toLowerCase()),
      ).names,
    ];
    let hasSeenPlainJob = false;
    for (const job of cluster.jobs) {
      const isPlain = !read.some((name) => job?.ad.hasOwn(name));
      if (!job || (isPlain && hasSeenPlainJob)) continue;
      hasSeenPlainJob ||= isPlain;
      const requests = requestsOf(job.ad, names, env);
      const key = [...requests].join();
      const cause = seen.has(key) ? undefined : whyNoSlotFits(requests, slotSizes(machines));
      seen.add(key);
      if (cause) warnings.push(`job ${idOf(job)} is queued, but cannot start in this pool as it is now: ${cause}`);
      if (warnings.length === MOST_WARNINGS || slice.isOver) return warnings;
    }
  }
  return warnings;
}

function* slotSizes(machines: Machines): Generator<Resources> {
  for (const { slots } of machines.all) for (const { offer } of slots) yield offer.resources;
}
