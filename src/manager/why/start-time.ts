// A rough time to a waiting job's start. The running jobs are expected to last as long as past jobs of their kind did, and
// the submitters in line to take turns at the room that this frees. Jobs that are yet to be submitted are not foreseen.
import { TimeBudget } from "../../base/clock.ts";
import { getOrAdd } from "../../base/collections.ts";
import { wouldFitIfEmpty } from "../../core/matching/eligibility.ts";
import { type Cluster, claimOf, type Job, Status } from "../../core/queue/job.ts";
import type { Resources } from "../../core/slots/slot.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { HistoryQuery } from "../../store/store.ts";
import type { Context } from "../context.ts";
import type { PoolMachine } from "../machines/machines.ts";
import type { Parts } from "../parts.ts";

const JOBS_PER_SAMPLE = 25;
/** Each costs up to two reads of the history. The jobs of further clusters count as never ending. */
const MAX_CLUSTERS_SAMPLED = 50;

/** Undefined unless the history has jobs like those in the way. `machines` are those that are only too busy for it. */
export async function secondsToStart(
  context: Context,
  { runs }: Parts,
  job: Job,
  machines: readonly PoolMachine[],
): Promise<number | undefined> {
  const { env, clock, negotiators } = context;
  const idleQueue = negotiators.all.map(({ matchmaker }) => matchmaker.idleQueue).find((queue) => queue.has(job));
  if (!idleQueue) return undefined;
  const durations = new Durations(context);
  const own = await durations.of(job.cluster);
  const budget = new TimeBudget(clock);
  const openings: number[] = [];
  for (const machine of machines) {
    for (const slot of machine.slots.filter((slot) => wouldFitIfEmpty(job.ad, slot, env))) {
      const ends: { seconds: number; resources: Resources }[] = [];
      for (const { job: other, run } of runs.on(machine)) {
        if (machine.slotOf(claimOf(run)) !== slot) continue;
        const elapsed = (clock.nowMs() - run.matchedAtMs) / 1000;
        // Durations are whole seconds. A job that has outlasted all of its kind may end at any time.
        const longer = (await durations.of(other.cluster)).filter((seconds) => seconds + 1 > elapsed);
        const seconds = Math.max(0, (middleOf(longer) ?? Number.POSITIVE_INFINITY) - elapsed);
        ends.push({ seconds, resources: claimOf(run).resources });
        if (budget.isOver) await budget.next();
      }
      openings.push(...openingsIn(slot.offer.resources, slot.needOf(job.ad, env), ends));
    }
    if (budget.isOver) await budget.next();
  }
  const known = openings.filter(Number.isFinite).sort((a, b) => a - b);
  const submitters = new Set(idleQueue.submitterQueuesInTurn().map(({ submitter }) => submitter.name)).size;
  const place = idleQueue.jobsAheadOf(job) * Math.max(1, submitters) + Math.floor(submitters / 2);
  const rounds = Math.floor(place / known.length);
  const seconds =
    (known[place % known.length] ?? Number.NaN) + (rounds > 0 ? rounds * (middleOf(own) ?? Number.NaN) : 0);
  return Number.isFinite(seconds) ? Math.round(seconds) : undefined;
}

/** When there is room for one more job of this need, for each that the slot can hold. */
function openingsIn(
  size: Resources,
  need: Resources,
  ends: readonly { seconds: number; resources: Resources }[],
): number[] {
  const names = Object.keys(need).filter((name) => (need[name] ?? 0) > 0);
  const free = new Map(names.map((name) => [name, size[name] ?? 0]));
  const add = (resources: Resources, sign: number): void => {
    for (const [name, amount] of free) free.set(name, amount + sign * (resources[name] ?? 0));
  };
  for (const { resources } of ends) add(resources, -1);
  const openings: number[] = [];
  for (const { seconds, resources } of ends.toSorted((a, b) => a.seconds - b.seconds || 0)) {
    add(resources, 1);
    while (names.length > 0 && names.every((name) => (free.get(name) ?? 0) >= (need[name] ?? 0))) {
      add(need, -1);
      openings.push(seconds);
    }
  }
  return openings;
}

function middleOf(sorted: readonly number[]): number | undefined {
  return sorted[sorted.length >> 1];
}

/** How long the latest jobs of a cluster ran or, if none has completed, its owner's with the same executable. */
class Durations {
  private readonly byCluster = new Map<Cluster, Promise<number[]>>();

  constructor(private readonly context: Context) {}

  async of(cluster: Cluster): Promise<number[]> {
    if (this.byCluster.size >= MAX_CLUSTERS_SAMPLED) return this.byCluster.get(cluster) ?? [];
    return getOrAdd(this.byCluster, cluster, async () => {
      const siblings = await this.sample({ cluster: cluster.id });
      return siblings.length > 0 ? siblings : this.sample({ owner: cluster.owner }, cluster.template.string("Cmd"));
    });
  }

  private async sample(only: HistoryQuery["only"], executable?: string): Promise<number[]> {
    const past = await this.context.store.history({ only, oldestFirst: false, limit: JOBS_PER_SAMPLE });
    const isAlike = (record: AdRecord): boolean => !executable || record.Cmd === executable;
    return past
      .filter(
        ({ template, attributes }) =>
          attributes.JobStatus === Status.completed && isAlike({ Cmd: template.Cmd ?? "", ...attributes }),
      )
      .flatMap(({ attributes }) => ClassAd.fromRecord(attributes).number("LastRemoteWallClockTime") ?? [])
      .sort((a, b) => a - b);
  }
}
