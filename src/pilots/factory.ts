import { isoTime } from "../base/clock.ts";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Session } from "../client/session.ts";
import type { Fleet } from "./fleet.ts";
import { afterFailure, type Plan, planPilots, retryAtMs, type Sighting, type Trouble } from "./plan.ts";
import { sightingsOf } from "./sightings.ts";
import { Slurm, type SlurmJob } from "./slurm/slurm.ts";
import { logFileOf, newPilotName, sbatchOptionsFor, scriptFor } from "./submission.ts";
import { type Findings, Survey } from "./survey.ts";
import { PilotTokens } from "./tokens.ts";

type Pilot = Sighting & SlurmJob;

/** Keeps one fleet at the size that the waiting jobs call for. All that it must know is in Slurm's queue and the pool. */
export class Factory {
  private readonly slurm: Slurm;
  private readonly survey: Survey;
  private readonly tokens: PilotTokens;
  private phases = new Map<string, Sighting["phase"]>();
  private trouble: Trouble | undefined;
  private lastStatus = "";

  constructor(
    session: Session,
    private readonly fleet: Fleet,
    private readonly log: Log,
  ) {
    this.slurm = new Slurm(fleet.account);
    this.survey = new Survey(session, fleet);
    this.tokens = new PilotTokens(session, fleet);
  }

  /** Changes nothing. */
  async look(): Promise<{ pilots: Pilot[]; plan: Plan }> {
    const findings = await this.survey.take();
    const pilots = sightingsOf(this.fleet, await this.slurm.jobs(), findings.joined);
    await this.learnFrom(pilots);
    const situation = { pilots, wanted: findings.demand.pilots, sawAllJobs: findings.silences.length === 0 };
    const plan = planPilots(
      { ...situation, trouble: this.trouble, nowMs: Date.now(), monotonicMs: performance.now() },
      this.fleet,
    );
    this.report(pilots, findings, plan);
    return { pilots, plan };
  }

  async round(): Promise<void> {
    const { pilots, plan } = await this.look();
    const living = pilots.filter(({ phase }) => phase !== "ended" && phase !== "failed");
    await this.tokens.keepOnly(new Set(living.map(({ name }) => name)));
    if (plan.cancel.length > 0) {
      await this.slurm.cancelIfPending(plan.cancel.map(({ id }) => id));
      this.log.info({ pilots: plan.cancel.map(({ name }) => name) }, "cancelled pending pilots");
    }
    for (let left = plan.submit; left > 0 && (await this.submitOne()); ) left--;
  }

  /** A failed sbatch may still have queued the job, so its token is left for the next round to judge. */
  private async submitOne(): Promise<boolean> {
    const { fleet, slurm } = this;
    const name = newPilotName(fleet);
    const token = await this.tokens.issue(name);
    try {
      await slurm.makeFolder(fleet.logFolder);
      const id = await slurm.submit(sbatchOptionsFor(fleet, name), scriptFor(fleet, name, token));
      this.log.info({ pilot: name, id }, "submitted a pilot");
      if (this.trouble?.stage === "submitting") this.trouble = undefined;
      return true;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.backOff("submitting", error.message);
      return false;
    }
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
