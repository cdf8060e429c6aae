// The pilot factory. Each round surveys the pool and packs the waiting jobs into model pilots (survey.ts), plans
// what to submit and cancel (fleet.ts), and tells Slurm. It stores nothing, so a restart loses no pilot.
import { isoTime } from "../base/clock.ts";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Session } from "../client/connection.ts";
import { issueToken, type NewToken } from "../client/issue-token.ts";
import { MACHINE_SCOPES } from "../core/tokens.ts";
import { pagesOf } from "../protocol/pages.ts";
import { afterFailure, type Fleet, type Plan, planPilots, retryAtMs, type Sighting, type Trouble } from "./fleet.ts";
import { timetableOf } from "./settings.ts";
import { Slurm, type SlurmJob } from "./slurm.ts";
import { belongsTo, logFileOf, newPilotName, sbatchOptionsFor, scriptFor } from "./submission.ts";
import { type Findings, Survey } from "./survey.ts";

type Pilot = Sighting & SlurmJob;

/** Covers the time between two rounds, and a clock that is off. */
const TOKEN_MARGIN_MS = 600_000;

/** Keeps one fleet at the size that the waiting jobs call for. All that it must know is in Slurm's queue and the pool. */
export class Factory {
  private readonly slurm: Slurm;
  private readonly survey: Survey;
  private phases = new Map<string, Sighting["phase"]>();
  /** Pilots that sbatch accepted and squeue has never listed, with the monotonic time at which their tokens end. */
  private readonly unlisted = new Map<string, number>();
  private trouble: Trouble | undefined;
  private lastStatus = "";

  constructor(
    private readonly session: Session,
    private readonly fleet: Fleet,
    private readonly log: Log,
  ) {
    this.slurm = new Slurm(fleet.account, fleet.sbatch.clusters);
    this.survey = new Survey(session, fleet);
  }

  /** Changes nothing. */
  async look(): Promise<{ pilots: Pilot[]; plan: Plan }> {
    const findings = await this.survey.take();
    const pilots = sightingsOf(this.fleet, await this.listJobs(), findings.joined);
    await this.learnFrom(pilots);
    const situation = { pilots, wanted: findings.demand.pilots, sawAllJobs: findings.silences.length === 0 };
    const plan = planPilots(
      { ...situation, trouble: this.trouble, nowMs: Date.now(), monotonicMs: performance.now() },
      { ...this.fleet, maxPilots: this.fleet.maxPilots - this.unlisted.size },
    );
    this.report(pilots, findings, plan);
    return { pilots, plan };
  }

  /** Throws if Slurm does not answer. */
  async requireSlurm(): Promise<void> {
    await this.slurm.jobs();
  }

  async round(): Promise<void> {
    const { pilots, plan } = await this.look();
    const living = pilots.filter(({ phase }) => phase !== "ended" && phase !== "failed");
    await this.revokeTokensExcept(new Set([...living.map(({ name }) => name), ...this.unlisted.keys()]));
    if (plan.cancel.length > 0) {
      await this.slurm.cancelIfPending(pilots.filter((pilot) => plan.cancel.includes(pilot)));
      this.log.info({ pilots: plan.cancel.map(({ name }) => name) }, "cancelled pending pilots");
    }
    for (let left = plan.submit; left > 0 && (await this.submitOne()); ) left--;
    if (plan.submit === 0 || this.unlisted.size === 0) return;
    // By the next round, Slurm may have forgotten a pilot that has ended.
    await this.listJobs();
    if (this.unlisted.size === 0) return;
    const fields = { pilots: [...this.unlisted.keys()] };
    this.log.error(fields, "squeue does not list these pilots, so they count towards --max until their tokens end");
  }

  private async listJobs(): Promise<SlurmJob[]> {
    const jobs = await this.slurm.jobs();
    for (const { name } of jobs) this.unlisted.delete(name);
    for (const [name, endMs] of this.unlisted) if (endMs <= performance.now()) this.unlisted.delete(name);
    return jobs;
  }

  private get tokenLifetimeMs(): number {
    const { longestWaitMs, seconds, intervalMs } = this.fleet;
    return longestWaitMs + 1000 * seconds + intervalMs + TOKEN_MARGIN_MS;
  }

  /** A failed sbatch may still have queued the job, so its token is left for the next round to judge. */
  private async submitOne(): Promise<boolean> {
    const { fleet, slurm } = this;
    const name = newPilotName(fleet);
    const { token, managers } = await this.tokenFor(name);
    try {
      await slurm.makeFolder(fleet.logFolder);
      const script = scriptFor(
        { ...fleet, managers: fleet.isPersonal ? managers.join() : fleet.managers },
        name,
        token,
      );
      const id = await slurm.submit(sbatchOptionsFor(fleet, name), script);
      this.unlisted.set(name, performance.now() + this.tokenLifetimeMs);
      this.log.info({ pilot: name, id }, "submitted a pilot");
      if (this.trouble?.stage === "submitting") this.trouble = undefined;
      return true;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.backOff("submitting", error.message);
      return false;
    }
  }

  /** It is good for that name alone, and for as long as the pilot can be pending and running. */
  private async tokenFor(name: string): Promise<NewToken> {
    return issueToken(await this.session.pool(), {
      holder: { kind: "machine", name },
      scopes: MACHINE_SCOPES,
      lifetimeMs: this.tokenLifetimeMs,
      note: `a pilot of the fleet ${this.fleet.name}`,
    });
  }

  private async revokeTokensExcept(living: ReadonlySet<string>): Promise<void> {
    const manager = await this.session.pool();
    const spent: string[] = [];
    for await (const { rows } of pagesOf(({ after }) =>
      manager.call({ kind: "queryTokens", withEnded: false, after }),
    )) {
      for (const { id, holder } of rows)
        if (holder.kind === "machine" && belongsTo(this.fleet, holder.name) && !living.has(holder.name)) spent.push(id);
    }
    for (const id of spent) await manager.call({ kind: "revokeToken", id });
  }

  private async learnFrom(pilots: readonly Pilot[]): Promise<void> {
    const news = pilots.filter(({ name, phase }) => this.phases.get(name) !== phase);
    this.phases = new Map(pilots.map(({ name, phase }) => [name, phase]));
    const failed = news.find(({ phase }) => phase === "failed");
    if (failed) {
      const file = logFileOf(this.fleet, failed.name);
      const lastWords = await this.slurm.endOfLog(file).catch(messageOf);
      this.backOff(
        "running",
        `job ${failed.id} is ${failed.state} after ${failed.usedSeconds} s; ${file}: ${lastWords}`,
      );
    } else if (news.some(({ phase }) => phase === "joined")) this.trouble = undefined;
  }

  private backOff(stage: Trouble["stage"], cause: string): void {
    this.trouble = afterFailure(this.trouble, stage, performance.now());
    const pauseMs = retryAtMs(this.trouble, this.fleet) - this.trouble.lastAtMs;
    const fields = { cause, failures: this.trouble.failures, until: isoTime(Date.now() + pauseMs) };
    this.log.error(fields, `${stage === "submitting" ? "cannot submit a pilot" : "a pilot died young"}; pausing`);
  }

  private report(pilots: readonly Pilot[], { demand, silences }: Findings, plan: Plan): void {
    const inPhase = (phase: Sighting["phase"]): Pilot[] => pilots.filter((pilot) => pilot.phase === phase);
    const status = {
      jobs: { fitting: demand.jobs, notFitting: demand.misfits, heldBack: demand.heldBack },
      wanted: demand.pilots,
      pending: inPhase("pending").length,
      pendingFor: [...new Set(inPhase("pending").map(({ reason }) => reason))],
      starting: inPhase("starting").length,
      joined: inPhase("joined").length,
      submit: plan.submit,
      cancel: plan.cancel.length,
      ...(silences.length > 0 && { silences }),
    };
    if (JSON.stringify(status) !== this.lastStatus) this.log.info(status, "status");
    this.lastStatus = JSON.stringify(status);
  }
}

const FAULTS = ["FAILED", "BOOT_FAIL", "NODE_FAIL", "OUT_OF_MEMORY", "DEADLINE"];
const ENDS = [...FAULTS, "COMPLETED", "CANCELLED", "TIMEOUT", "PREEMPTED"];
/** Longer than a pilot waits for the manager. A later failure says little about the next pilot. */
const YOUTH_SECONDS = 600;

function sightingsOf(fleet: Fleet, jobs: readonly SlurmJob[], joined: ReadonlySet<string>): (Sighting & SlurmJob)[] {
  const phaseOf = (job: SlurmJob): Sighting["phase"] => {
    if (job.state === "PENDING") return "pending";
    if (ENDS.includes(job.state)) return diedYoung(fleet, job) ? "failed" : "ended";
    return joined.has(job.name) ? "joined" : "starting";
  };
  // In a federation, several clusters list a job. Those that another has beaten to it call it revoked.
  const byName = new Map<string, SlurmJob>();
  for (const job of jobs.filter(({ name }) => belongsTo(fleet, name)))
    if (!byName.has(job.name) || ["REVOKED", "PENDING"].includes(byName.get(job.name)?.state ?? ""))
      byName.set(job.name, job);
  return Array.from(byName.values(), (job) => ({ ...job, phase: phaseOf(job) }));
}

/** A sound pilot stays until it has been idle or its drain begins. A script in front of it may exit with 0 whatever happens. */
function diedYoung({ seconds, drainSeconds, idleSeconds }: Fleet, { state, usedSeconds }: SlurmJob): boolean {
  if (FAULTS.includes(state)) return usedSeconds < YOUTH_SECONDS;
  const { drainAtMs } = timetableOf(0, 1000 * seconds, drainSeconds && 1000 * drainSeconds);
  return state === "COMPLETED" && usedSeconds < Math.min(idleSeconds, drainAtMs / 1000, YOUTH_SECONDS) / 2;
}
