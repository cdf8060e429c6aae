import { TimeBudget } from "../../base/clock.ts";
import { UserError } from "../../base/errors.ts";
import { charactersIn, checkEdit, checkSize, proxyChanges } from "../../core/queue/admission.ts";
import { type Cluster, idOf, type Job } from "../../core/queue/job.ts";
import { HoldCode } from "../../core/queue/outcome.ts";
import { releaseRefusal } from "../../core/queue/policy.ts";
import {
  continueJob,
  type Declined,
  forceRemoveJob,
  holdJob,
  releaseJob,
  removeJob,
  type Step,
  suspendJob,
  vacateJob,
} from "../../core/queue/transitions.ts";
import { PAUSE_ATTRIBUTES } from "../../core/queue/waiting.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { Answers, RequestOf } from "../../protocol/requests.ts";
import type { Context } from "../context.ts";
import type { Asker } from "../links/access-points.ts";
import type { Jobs } from "./jobs.ts";
import type { Runs } from "./runs.ts";
import { chargedNamesIn } from "./screening.ts";
import { Selector } from "./selector.ts";

const MAX_REASON_CHARACTERS = 4096;

/** What users do to jobs in the queue. A user changes only their own, and a queue super user anyone's. */
export class JobActions {
  constructor(
    private readonly context: Context,
    private readonly jobs: Jobs,
    private readonly runs: Runs,
  ) {}

  async act(asker: Asker, request: RequestOf<"actOnJobs">): Promise<Answers["actOnJobs"]> {
    const selector = new Selector(request.selection, asker, this.context);
    const verdicts = { done: 0, alreadyDone: 0, wrongState: 0, denied: 0 };
    const jobs: Answers["actOnJobs"]["jobs"] = request.itemize ? [] : undefined;
    if (request.action === "remove") this.dropUnmaterialized(asker, selector);
    const isLimited = request.action === "release" && !asker.isSuperUser;
    let refusal: string | undefined;
    await this.eachSelected(selector, (job) => {
      const isTheirs = mayChange(asker, job.cluster);
      const limit = isTheirs && isLimited ? releaseRefusal(job, asker.settings.maxReleases) : undefined;
      refusal ??= limit;
      const step = isTheirs && !limit ? stepFor(job, asker, request) : "denied";
      const verdict = typeof step === "string" ? step : "done";
      verdicts[verdict]++;
      jobs?.push({ cluster: job.cluster.id, proc: job.proc, verdict });
      if (typeof step === "string") return;
      const attempt = request.action === "forceRemove" && job.run && this.runs.find(job.run.id);
      this.jobs.apply(job, step);
      if (attempt) this.runs.giveUp(attempt, "the job was removed by force", true);
    });
    return { ...verdicts, ...(jobs && { jobs }), ...(refusal && { refusal }) };
  }

  async edit(asker: Asker, { selection, set, dryRun }: RequestOf<"editJobs">): Promise<Answers["editJobs"]> {
    checkEdit(set, asker.settings, asker.isSuperUser);
    const names = asker.isSuperUser ? undefined : chargedNamesIn(this.context);
    const changesOf = (job: Job): AdRecord => {
      const proxy = asker.proxies?.[idOf(job)];
      return proxy ? { ...set, ...proxyChanges(job.ad, proxy) } : set;
    };
    const selected: Job[] = [];
    await this.eachSelected(new Selector(selection, asker, this.context), (job) => {
      if (!mayChange(asker, job.cluster)) {
        throw new UserError({
          code: "permission-denied",
          problem: `Permission denied: job ${idOf(job)} belongs to ${job.cluster.owner}`,
          cure: "select only your own jobs",
        });
      }
      checkSize(charactersIn({ ...job.ad.ownRecord(), ...set }));
      names?.checkEdit(job.ad, set, job.cluster.owner);
      const objection = asker.isSuperUser ? undefined : asker.siteRules.objectionToChange(job.ad, changesOf(job));
      if (objection) {
        const problem = `job ${idOf(job)} cannot be changed so: ${objection}`;
        throw new UserError({
          code: "submit-requirement",
          problem,
          cure: "keep to that rule, or ask a queue super user",
        });
      }
      selected.push(job);
    });
    const present = selected.filter((job) => job.cluster.jobs[job.proc] === job);
    if (!dryRun) for (const job of present) this.set(job, changesOf(job));
    return { jobs: present.map(({ cluster, proc }) => ({ cluster: cluster.id, proc })) };
  }

  /** The caller has checked the edit. */
  set(job: Job, set: AdRecord): void {
    this.jobs.stepRun(job, { kind: "edited", names: Object.keys(set) });
    const isResized = Object.keys(set).some((name) => name.toLowerCase() === "requestmemory");
    const unset = [
      ...(isResized ? ["OriginalRequestMemory", "MemoryLearnedFrom"] : []),
      ...(job.run ? [] : PAUSE_ATTRIBUTES),
    ];
    this.jobs.apply(job, { set, unset });
    if (job.run) this.runs.sendAd({ job, run: job.run });
  }

  /** Removing a whole cluster also ends its late materialization. */
  private dropUnmaterialized(asker: Asker, selector: Selector): void {
    for (const cluster of selector.clusters(this.context.queue)) {
      if (cluster.materialized === cluster.jobs.length || !mayChange(asker, cluster)) continue;
      if (
        selector.namesWhole(cluster.owner, cluster.id) &&
        selector.meetsConstraint(cluster.template, cluster.accessPoint)
      ) {
        this.jobs.dropUnmaterialized(cluster);
      }
    }
  }

  private async eachSelected(selector: Selector, visit: (job: Job) => void): Promise<void> {
    const budget = new TimeBudget(this.context.clock);
    for (const job of selector.candidates(this.context.queue)) {
      if (selector.selects(job)) visit(job);
      if (budget.isOver) await budget.next();
    }
  }
}

function mayChange({ account, isSuperUser }: Asker, { owner }: Cluster): boolean {
  return isSuperUser || owner === account;
}

function stepFor(job: Job, { account }: Asker, request: RequestOf<"actOnJobs">): Step | Declined {
  const reason = `${request.reason.slice(0, MAX_REASON_CHARACTERS)} (by user ${account})`;
  switch (request.action) {
    case "hold":
      return holdJob(job, { code: HoldCode.userRequest, subcode: request.subcode ?? 0, reason });
    case "release":
      return releaseJob(job, reason);
    case "remove":
      return removeJob(job, reason);
    case "vacate":
    case "vacateFast":
      return vacateJob(job, reason, request.action === "vacateFast");
    case "suspend":
      return suspendJob(job, reason);
    case "continue":
      return continueJob(job);
    case "forceRemove":
      return forceRemoveJob(job);
  }
}
