import { getOrAdd } from "../../base/maps.ts";
import { chargeFor } from "../../core/accounting/charge.ts";
import { accepts } from "../../core/matching/judge.ts";
import type { Job } from "../../core/queue/job.ts";
import { type LocalUniverse, localAgentOf, localUniverseOf } from "../../core/queue/local-jobs.ts";
import type { Slot } from "../../core/slots/slot.ts";
import { ClassAd, evaluate, fromField, isTrue, printExpr } from "../../languages/classad/index.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";
import type { Machines } from "../machines/machines.ts";
import type { Jobs } from "../queue/jobs.ts";
import type { Runs } from "../queue/runs.ts";

interface LocalStarterParts {
  readonly jobs: Jobs;
  readonly runs: Runs;
  readonly machines: Machines;
  readonly accessPoints: AccessPoints;
}

/** Why a job cannot start. Unless it is the job's own fault, the rest of its cluster cannot either. */
export interface LocalHindrance {
  readonly reason: string;
  readonly isOwn?: boolean;
}

/** What runs on one access point. */
class Census {
  readonly running: Record<LocalUniverse, number> = { local: 0, scheduler: 0 };
  readonly schedulersByOwner = new Map<string, number>();

  add({ ad, cluster: { owner } }: Job): void {
    const universe = localUniverseOf(ad) ?? "local";
    this.running[universe]++;
    if (universe === "scheduler") this.schedulersByOwner.set(owner, (this.schedulersByOwner.get(owner) ?? 0) + 1);
  }
}

/** Starts jobs of the local and scheduler universes, oldest first, within their access point's limits. */
export class LocalStarter {
  /** A job starts at most once a tick, so one that fails at once cannot keep the manager busy. */
  private readonly justStarted = new Set<Job>();
  private seenChanges = -1;

  constructor(
    private readonly context: Context,
    private readonly parts: LocalStarterParts,
  ) {}

  timePassed(): void {
    this.justStarted.clear();
    this.seenChanges = -1;
  }

  pass(): void {
    const { waitingLocally } = this.parts.jobs;
    const changes = waitingLocally.changes + this.parts.machines.localChanges;
    if (changes === this.seenChanges) return;
    const censuses = new Map<string, Census>();
    for (const [{ accessPoint }, jobs] of waitingLocally.byCluster) {
      const census = getOrAdd(censuses, accessPoint, () => this.censusOf(accessPoint));
      for (const job of jobs) {
        const verdict = this.justStarted.has(job) ? undefined : this.judge(job, census);
        if (verdict && "slot" in verdict) this.start(job, verdict.slot, census);
        else if (verdict && !verdict.isOwn) break;
      }
    }
    this.seenChanges = waitingLocally.changes + this.parts.machines.localChanges;
  }

  hindranceOf(job: Job): LocalHindrance | undefined {
    const verdict = this.judge(job, this.censusOf(job.cluster.accessPoint));
    return "slot" in verdict ? undefined : verdict;
  }

  private judge({ ad, cluster }: Job, census: Census): { readonly slot: Slot } | LocalHindrance {
    const { env } = this.context;
    const limits = this.parts.accessPoints.named(cluster.accessPoint).settings?.localJobs;
    const machine = this.parts.machines.named(localAgentOf(cluster.accessPoint));
    const [slot] = machine.slots;
    if (!limits || !slot || machine.obstacle)
      return { reason: `the access point starts nothing: ${machine.unfit ?? "it is away"}` };
    const universe = localUniverseOf(ad) ?? "local";
    const start = fromField(limits.start[universe]);
    const totals = { TotalLocalJobsRunning: census.running.local, TotalSchedulerJobsRunning: census.running.scheduler };
    if (!isTrue(evaluate(start, ClassAd.fromRecord(totals, slot.ad), ad, env))) {
      const reason = `START_${universe.toUpperCase()}_UNIVERSE is ${printExpr(start)}, with ${census.running[universe]} such jobs running`;
      return { reason, isOwn: census.running[universe] === 0 };
    }
    if (universe === "scheduler" && (census.schedulersByOwner.get(cluster.owner) ?? 0) >= limits.mostSchedulersPerOwner)
      return {
        reason: `its owner runs as many as MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER allows, ${limits.mostSchedulersPerOwner}`,
      };
    if (ad.has("Requirements") && !accepts(ad, slot.ad, env))
      return { reason: "its Requirements are not true of the access point's machine", isOwn: true };
    return { slot };
  }

  /** It holds no resources, so that what one user's job asks for keeps no other's from starting. */
  private start(job: Job, slot: Slot, census: Census): void {
    const { env } = this.context;
    const claim = { ...slot.claimFor(job.ad, env), resources: {} };
    const claimed = slot.adOf(claim);
    this.justStarted.add(job);
    census.add(job);
    this.parts.runs.start({ job, slot, claim, claimed, charge: { ...chargeFor(job.ad, claimed, env), weight: 0 } });
  }

  private censusOf(accessPoint: string): Census {
    const { runs, machines } = this.parts;
    const census = new Census();
    for (const { job } of runs.on(machines.named(localAgentOf(accessPoint)))) census.add(job);
    return census;
  }
}
