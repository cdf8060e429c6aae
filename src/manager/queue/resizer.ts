import { causeIn, UserError } from "../../base/errors.ts";
import { accepts } from "../../core/matching/judge.ts";
import { charactersIn } from "../../core/queue/ad-size.ts";
import { checkEdit, checkSize } from "../../core/queue/admission.ts";
import { evictionTransformsOf, requestAfter } from "../../core/queue/eviction-transforms.ts";
import type { Job, Run } from "../../core/queue/job.ts";
import { nextMemoryMiB, ownCeilingOf, raisedTo, withLesson, withoutLessonOf } from "../../core/queue/memory-lessons.ts";
import { type Hold, isOutOfMemory, type Outcome, type Usage } from "../../core/queue/outcome.ts";
import type { Remedy } from "../../core/queue/run-steps.ts";
import { plus, type Step } from "../../core/queue/transitions.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";
import type { Machines } from "../machines/machines.ts";
import type { Lessons } from "./lessons.ts";

interface Ceiling {
  readonly mebibytes: number;
  readonly source: string;
}

/** Decides whether a job that has outgrown its slot runs again in a larger one, rather than being held. */
export class Resizer {
  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly accessPoints: AccessPoints,
    private readonly lessons: Lessons,
  ) {}

  /** A manager that has just started must hear the access point's rules before it changes a request. */
  mustWaitForRules(job: Job, { ending }: Outcome): boolean {
    if (ending.kind !== "failed" || this.accessPoints.named(job.cluster.accessPoint).rules) return false;
    return job.ad.has("TransformOnEvict") || (isOutOfMemory(ending.hold) && this.lessons.isAutomatic(job));
  }

  remedyFor(job: Job, run: Run, { ending, usage }: Outcome): Remedy | undefined {
    if (ending.kind !== "failed" || run.stopping) return undefined;
    const { hold } = ending;
    const isAutomatic = isOutOfMemory(hold) && this.lessons.isAutomatic(job);
    try {
      return isAutomatic ? this.automatic(job, run, hold, usage) : this.stated(job, hold);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      return heldSince(hold, `its request cannot be raised: ${causeIn(error)}`);
    }
  }

  private stated(job: Job, hold: Hold): Remedy | undefined {
    const { ad } = job;
    if (!ad.has("TransformOnEvict")) return undefined;
    const larger = requestAfter(hold, ad, this.context.env);
    if (!larger) {
      const isSpent = isOutOfMemory(hold) && evictionTransformsOf(ad).includes("RequestMemory");
      return isSpent ? heldSince(hold, "retry_request_memory has no larger size") : undefined;
    }
    this.checkChange(job, larger.set);
    return retry(job, larger.set, `${causeOf(hold)}. It runs again with ${larger.summary}`);
  }

  private automatic(job: Job, run: Run, hold: Hold, usage: Usage): Remedy {
    const { ad, cluster } = job;
    const had = run.claim.resources.Memory ?? 0;
    const ceiling = this.ceilingOf(job, had);
    if (ceiling.mebibytes <= had) {
      this.lessons.revise(cluster, withoutLessonOf(cluster.lessons ?? [], job));
      return heldSince(hold, `it has reached the ceiling of ${ceiling.mebibytes} MiB, ${ceiling.source}`);
    }
    const edited = run.unedited ? (ad.number("RequestMemory", undefined, this.context.env) ?? 0) : 0;
    const mebibytes = Math.min(Math.max(edited, nextMemoryMiB(had, usage.peakResidentKiB / 1024)), ceiling.mebibytes);
    this.checkChange(job, { RequestMemory: mebibytes }, this.context.settings.autoMemory.isOn);
    this.lessons.revise(cluster, withLesson(cluster.lessons ?? [], job, mebibytes));
    return retry(job, raisedTo(ad, mebibytes), `${causeOf(hold)}. It runs again with RequestMemory = ${mebibytes}`);
  }

  /** A retry gives no right that `condor_qedit` would not, to the job's owner or, if it is the pool's wish, to a super user. */
  private checkChange({ ad, cluster }: Job, set: AdRecord, isPoolsWish = false): void {
    const { rules } = this.accessPoints.named(cluster.accessPoint);
    if (rules) checkEdit(set, rules.edits, isPoolsWish);
    checkSize(charactersIn({ ...ad.ownRecord(), ...set }));
    const objection = rules?.site.objectionToChange(ad, set);
    if (objection) throw new UserError({ code: "submit-requirement", problem: objection });
  }

  private ceilingOf({ ad }: Job, had: number): Ceiling {
    const { env, settings } = this.context;
    let largest = had;
    for (const { slots } of this.machines.all) {
      for (const { offer, offeredAd } of slots) {
        const memory = offer.resources.Memory ?? 0;
        if (memory > largest && accepts(ad, offeredAd, env)) largest = memory;
      }
    }
    return [
      { mebibytes: ownCeilingOf(ad, env), source: "which auto_retry_memory_max sets" },
      { mebibytes: settings.autoMemory.mostMiB, source: "which KUNTUR_AUTO_RETRY_MEMORY_MAX sets" },
      { mebibytes: largest, source: "the most that any machine that suits it has" },
    ].reduce((lowest, ceiling) => (ceiling.mebibytes < lowest.mebibytes ? ceiling : lowest));
  }
}

function retry(job: Job, set: NonNullable<Step["set"]>, reason: string): Remedy {
  const counted = { ...set, NumRequestRetries: plus(job, "NumRequestRetries", 1), LastRetryReason: reason };
  return { kind: "retry", reason, set: counted, unset: ["MemoryLearnedFrom"] };
}

function heldSince(hold: Hold, why: string): Remedy {
  const reason = `${causeOf(hold)}. It is not retried, since ${why.replace(/\.$/, "")}`;
  return { kind: "hold", hold: { ...hold, reason } };
}

/** Without the agent's advice, which is for a job that is not retried at all. */
function causeOf({ reason }: Hold): string {
  return reason.replace(/\.?( To fix: .*)?$/s, "");
}
