import { z } from "zod";
import { type Clock, stepDetector } from "../base/clock.ts";
import { amountOf, type Ending, NO_USAGE, type RunId, type StopOrder } from "../core/queue/outcome.ts";
import { usageAttributes } from "../core/queue/run.ts";
import {
  entering,
  hasPolicy,
  reviewTenancy,
  showOccupant,
  type Tenancy,
  vacateSecondsOf,
} from "../core/slots/claim-activity.ts";
import type { Machine } from "../core/slots/machine.ts";
import type { ClassAd, Environment } from "../languages/classad/index.ts";
import { claim, type FromAgent, type HeldRun, type StartOrder } from "../protocol/agent-messages.ts";
import type { ExitScreen } from "./exit-screen.ts";
import type { Runner, RunReport } from "./run/runner.ts";

/** Kept with each run by the runner, so that an agent that adopts it knows what it holds. */
const runNote = z.object({ claim, vacateSeconds: z.number(), startedMs: z.number() });

interface Tenant {
  vacateSeconds: number;
  /** An adopted run has no ad, and so no policy, until the manager has sent it. */
  job: ClassAd | undefined;
  tenancy: Tenancy;
  /** An adopted run is left as it is until the manager has said whether its owner has suspended it. */
  mayBeStopped?: boolean;
  /** The manager's word, which takes effect once the job has started. */
  wantsPause?: boolean;
  /** The latest of each kind, which each new link hears again. */
  readonly reports: Partial<Record<"started" | "activity" | "checkpoint" | "ended", FromAgent>>;
}

interface TenantsOptions {
  readonly clock: Clock;
  readonly env: Environment;
  readonly runner: Runner;
  readonly exits?: ExitScreen;
}

/** The runs on a machine, from their start until the manager releases them, under the machine's policy. */
export class Tenants {
  private readonly tenants = new Map<RunId, Tenant>();
  private readonly clockStepMs: () => number;

  constructor(
    private readonly options: TenantsOptions,
    private readonly machine: Machine,
    private readonly tell: (message: FromAgent, isRoutine?: boolean) => void,
  ) {
    this.clockStepMs = stepDetector(options.clock);
  }

  get size(): number {
    return this.tenants.size;
  }

  /** The cores that the jobs keep busy. */
  get load(): number {
    return [...this.machine.claims.keys()].reduce(
      (sum, run) => sum + amountOf(this.tenants.get(run)?.job?.number("CpusUsage")),
      0,
    );
  }

  adopt(): void {
    const { runner, exits } = this.options;
    const receive = (run: RunId, report: RunReport): void =>
      exits ? exits.pass(report, (screened) => this.report(run, screened)) : this.report(run, report);
    for (const { run, note } of runner.adopt(receive)) {
      const { claim, vacateSeconds, startedMs } = runNote.parse(JSON.parse(note));
      this.tenants.set(run, {
        vacateSeconds,
        job: undefined,
        tenancy: busySince(startedMs),
        reports: {},
        mayBeStopped: true,
      });
      this.machine.book(run, claim);
    }
  }

  /** What `hello` says of the runs, and the reports that follow it. */
  recap(): { runs: HeldRun[]; reports: FromAgent[] } {
    const all = [...this.tenants];
    return {
      runs: all.map(([run, { job, mayBeStopped, wantsPause, tenancy }]) => ({
        run,
        claim: this.machine.claims.get(run),
        needsAd: !job,
        isDisturbed: mayBeStopped || wantsPause || tenancy.notice !== undefined || undefined,
      })),
      reports: all.flatMap(([, { reports }]) =>
        [reports.started, reports.activity, reports.checkpoint, reports.ended].filter((report) => report !== undefined),
      ),
    };
  }

  start({ run, claim, accessPoint, leaseSeconds, vacateSeconds }: StartOrder, job: ClassAd, slot: ClassAd): void {
    const { runner, clock, env } = this.options;
    this.followClock();
    const note: z.infer<typeof runNote> = { claim, vacateSeconds, startedMs: clock.nowMs() };
    const tenancy = busySince(note.startedMs);
    this.tenants.set(run, { vacateSeconds, job, tenancy, reports: {} });
    this.machine.book(run, claim);
    if (!runner.keepsNothing) showOccupant(slot, job, tenancy, env);
    runner.start({ run, job, slot, accessPoint, leaseSeconds, note: runner.keepsNothing ? "" : JSON.stringify(note) });
  }

  refuse(run: RunId, reason: string): void {
    const ending: Ending = { kind: "refused", reason, byChoice: true };
    const atMs = this.options.clock.nowMs();
    this.tenants.set(run, { vacateSeconds: 0, job: undefined, tenancy: busySince(atMs), reports: {} });
    this.report(run, { kind: "ended", atMs, outcome: { ending, usage: NO_USAGE, staged: false } });
  }

  setAd(run: RunId, job: ClassAd): void {
    const tenant = this.tenants.get(run);
    if (tenant) tenant.job = job;
    this.review(run);
  }

  /** Asks a job to leave when its retirement is over, or, without a reason, withdraws that. */
  giveNotice(run: RunId, notice: string | undefined): void {
    const tenant = this.tenants.get(run);
    if (tenant) tenant.tenancy = { ...tenant.tenancy, notice };
    this.review(run);
  }

  setPaused(run: RunId, isPaused: boolean): void {
    const tenant = this.tenants.get(run);
    if (!tenant) return;
    tenant.wantsPause = isPaused;
    this.followPause(run, tenant);
  }

  stop(run: RunId, order: StopOrder): void {
    const tenant = this.tenants.get(run);
    if (tenant)
      tenant.tenancy = entering(
        tenant.tenancy,
        order.graceSeconds > 0 ? "Vacating" : "Killing",
        this.options.clock.nowMs(),
      );
    this.options.runner.stop(run, order);
  }

  awaitAll(): void {
    for (const tenant of this.tenants.values()) tenant.tenancy = { ...tenant.tenancy, awaited: true };
    this.reviewAll();
  }

  evictAll(reason: string, fast: boolean): void {
    for (const [run, { job, vacateSeconds }] of this.tenants) {
      if (job && !fast) this.giveNotice(run, reason);
      else this.stop(run, { reason, graceSeconds: fast ? 0 : vacateSeconds, returnStreams: false });
    }
  }

  /** The manager also releases runs that it has given up on, and those are not over until their end is reported. */
  release(run: RunId, keep?: boolean): void {
    if (this.machine.claims.has(run)) return;
    this.tenants.delete(run);
    this.options.runner.release(run, keep);
  }

  reviewAll(): void {
    for (const run of this.machine.claims.keys()) this.review(run);
  }

  /** If the machine's policy wants a job suspended that goes on here, it will say so again. */
  private followPause(run: RunId, tenant: Tenant): void {
    const { tenancy, wantsPause: isPaused, mayBeStopped, reports } = tenant;
    if (isPaused === undefined || (isPaused && !reports.started)) return;
    const isLeaving = tenancy.activity === "Vacating" || tenancy.activity === "Killing" || reports.ended;
    if (isLeaving || (isPaused === (tenancy.isPaused ?? false) && !mayBeStopped)) return;
    tenant.mayBeStopped = false;
    tenant.tenancy = entering({ ...tenancy, isPaused }, isPaused ? "Suspended" : "Busy", this.options.clock.nowMs());
    this.enact(run, tenant, "the slot");
    this.review(run);
  }

  private review(run: RunId): void {
    const { clock, env } = this.options;
    this.followClock();
    const [tenant, claim] = [this.tenants.get(run), this.machine.claims.get(run)];
    if (!tenant?.job || !claim) return;
    const { job, tenancy } = tenant;
    const slot = this.machine.slotOf(claim) ?? this.machine.slots[0];
    const isUndisturbed = tenancy.activity === "Busy" && tenancy.notice === undefined && !tenancy.awaited;
    if (!slot || (isUndisturbed && !hasPolicy(slot.ad))) return;
    const ad = slot.adOf(claim);
    showOccupant(ad, job, tenancy, env);
    const vacateSeconds = vacateSecondsOf(ad, job, env);
    tenant.vacateSeconds = vacateSeconds;
    tenant.tenancy = reviewTenancy(tenancy, ad, job, { nowMs: clock.nowMs(), vacateSeconds, env });
    if (tenant.tenancy.activity !== tenancy.activity) this.enact(run, tenant, ad.string("Name") ?? "the slot");
  }

  /** Time that never passed must not use up a job's retirement or vacate time. */
  private followClock(): void {
    const stepMs = this.clockStepMs();
    for (const tenant of stepMs === 0 ? [] : this.tenants.values()) {
      const { sinceMs, startedMs } = tenant.tenancy;
      tenant.tenancy = { ...tenant.tenancy, sinceMs: sinceMs + stepMs, startedMs: startedMs + stepMs };
    }
  }

  private enact(run: RunId, tenant: Tenant, slotName: string): void {
    const { runner } = this.options;
    const { activity, sinceMs, notice, preempted, hold } = tenant.tenancy;
    if (activity === "Suspended") runner.suspend(run);
    else if (activity === "Busy" || activity === "Retiring") runner.resume(run);
    else {
      const reason =
        hold?.reason ?? (preempted ? `PREEMPT is true in ${slotName}` : (notice ?? `KILL is true in ${slotName}`));
      const graceSeconds = activity === "Vacating" ? tenant.vacateSeconds : 0;
      runner.stop(run, { reason, graceSeconds, returnStreams: hold !== undefined, cause: hold && "hold" });
    }
    const processes = activity === "Suspended" ? runner.countProcesses?.(run) : undefined;
    tenant.reports.activity = { kind: "activity", run, activity, atMs: sinceMs, processes };
    this.tell(tenant.reports.activity);
  }

  private report(run: RunId, report: RunReport): void {
    const tenant = this.tenants.get(run);
    if (!tenant) return;
    if (report.kind === "usage") {
      tenant.job?.assign(usageAttributes(tenant.job, report.usage, this.options.env.nowSeconds()));
      const { isRoutine, ...news } = report;
      this.tell({ ...news, run }, isRoutine);
      return this.review(run);
    }
    const message = { run, ...withHold(report, tenant.tenancy) };
    tenant.reports[report.kind] = message;
    if (report.kind === "ended") this.machine.unbook(run);
    this.tell(message);
    if (report.kind === "started") this.followPause(run, tenant);
  }
}

function busySince(startedMs: number): Tenancy {
  return { activity: "Busy", sinceMs: startedMs, startedMs, suspendedMs: 0 };
}

function withHold(report: RunReport, { hold }: Tenancy): RunReport {
  if (!hold || report.kind !== "ended" || report.outcome.ending.kind !== "stopped") return report;
  return { ...report, outcome: { ...report.outcome, ending: { kind: "failed", hold } } };
}
