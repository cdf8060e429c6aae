import { isDeepStrictEqual } from "node:util";
import { type Cancel, type Clock, every, secondsOf } from "../base/clock.ts";
import { UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import {
  attributeOf,
  attributesFor,
  type CronFamily,
  type CronJob,
  cronJobOf,
  isFor,
  type Program,
} from "../core/slots/cron-job.ts";
import type { Measurement } from "../core/slots/monitors.ts";
import { ProbeOutput } from "../core/slots/probe-output.ts";
import {
  type AdRecord,
  type ClassAd,
  type Environment,
  type Expr,
  evaluate,
  isTrue,
} from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import type { Probe, ProbeEnd, StartProbe } from "./linux/probe.ts";

/** The jobs of a list such as `STARTD_CRON_JOBLIST`, whose output becomes attributes of the daemon's ads. */
export class Cron {
  private readonly tasks = new Map<string, CronTask>();

  constructor(
    private readonly services: CronServices,
    private readonly family: CronFamily = "STARTD_CRON",
  ) {}

  /** A job whose settings are unchanged keeps its process and its schedule; so does one whose new settings are bad. */
  configure(config: Config): void {
    const listed = config.list(`${this.family}_JOBLIST`).filter((name) => !this.services.isReplaced?.(config, name));
    const names = new Map(listed.map((name) => [`${this.family} ${name.toLowerCase()}`, name]));
    for (const [source, task] of this.tasks) {
      if (names.has(source)) continue;
      task.stop();
      this.tasks.delete(source);
      this.services.monitoring?.forget(source);
      this.services.publish(source, () => undefined);
    }
    for (const [source, name] of names) {
      const job = this.read(config, name);
      const task = this.tasks.get(source);
      if (job && !isDeepStrictEqual(job, task?.job)) {
        task?.stop();
        this.tasks.set(source, new CronTask(job, source, this.services));
      } else {
        task?.noteReconfig();
      }
    }
  }

  /** Starts those that are not running. */
  runNow(): void {
    for (const task of this.tasks.values()) task.runNow();
  }

  stop(): void {
    for (const task of this.tasks.values()) task.stop();
    this.tasks.clear();
  }

  private read(config: Config, name: string): CronJob | undefined {
    try {
      return cronJobOf(config, name, this.family, this.services.builtIn?.(config, name));
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.services.log.error({ job: name, problem: error.message }, "a cron job's settings are not taken up");
      return undefined;
    }
  }
}

export interface CronServices {
  readonly clock: Clock;
  readonly env: Environment;
  readonly log: Log;
  readonly startProbe: StartProbe;
  /** The program of a job that is Kuntur's own. */
  readonly builtIn?: (config: Config, name: string) => Program | undefined;
  /** Whether the daemon does a job's work itself. */
  readonly isReplaced?: (config: Config, name: string) => boolean;
  /** Takes what the jobs with `METRICS` measure. */
  readonly monitoring?: { measured(measurements: readonly Measurement[]): void; forget(source: string): void };
  /** What a job's `CONDITION` is evaluated in. */
  readonly machineAd: () => ClassAd;
  /** Replaces all that this source has published before. */
  readonly publish: (source: string, attributesFor: (slot: ClassAd) => AdRecord | undefined) => void;
}

/** Each publication has the manager judge the machine's slots again. */
const PUBLICATION_GAP_MS = 500;

/** Runs one cron job on its schedule. Its last whole ads stay published, whatever becomes of later runs. */
class CronTask {
  private readonly output: ProbeOutput;
  private probe: Probe | undefined;
  private cancelNextRun: Cancel | undefined;
  private cancelPublication: Cancel | undefined;
  private publishedAtMs = Number.NEGATIVE_INFINITY;
  private lastTrouble: string | undefined;
  /** By tag and metric. */
  private readonly measuredAtMs = new Map<string, number>();

  constructor(
    readonly job: CronJob,
    private readonly source: string,
    private readonly services: CronServices,
  ) {
    this.output = new ProbeOutput(job.prefix, (tag, ad) => this.measure(tag, ad));
    if (job.mode === "Periodic") this.cancelNextRun = every(services.clock, job.periodMs, () => this.runWhenDue());
    if (job.mode !== "OnDemand") this.run();
  }

  runNow(): void {
    if (!this.probe) this.run();
  }

  noteReconfig(): void {
    if (this.probe && this.job.hangsUpAtReconfig) this.probe.hangUp();
    if (!this.probe && this.job.rerunsAtReconfig) this.run();
  }

  stop(): void {
    this.probe?.kill();
    this.cancelNextRun?.();
    this.cancelPublication?.();
  }

  private runWhenDue(): void {
    if (this.probe) {
      const { killsWhenLate } = this.job;
      this.report(`it ran past its period, ${killsWhenLate ? "and was killed" : "so the next run waits"}`);
      if (!killsWhenLate) return;
      this.probe.kill();
      this.probe = undefined;
    }
    this.run();
  }

  private run(): void {
    const { program, condition } = this.job;
    const { env, machineAd, startProbe } = this.services;
    if (condition && !isTrue(evaluate(condition, machineAd(), undefined, env))) {
      this.rest();
      return;
    }
    if (this.job.mode === "WaitForExit") this.cancelNextRun?.();
    this.output.restart();
    this.probe = startProbe(program, {
      output: (text) => this.take(() => this.output.read(text)),
      ended: (end) => this.ended(end),
    });
  }

  /** A report covers the time since the one before. When the first one's time began is unknown. */
  private measure(device: string, ad: ClassAd): void {
    const { job, source } = this;
    const { clock, env, monitoring } = this.services;
    const nowMs = clock.monotonicMs();
    const measurements = job.metrics.flatMap((metric): Measurement[] => {
      const value = ad.number(attributeOf(job, metric), undefined, env);
      if (value === undefined) return [];
      const key = `${device} ${attributeOf(job, metric)}`;
      const sinceMs = this.measuredAtMs.get(key) ?? Number.NEGATIVE_INFINITY;
      this.measuredAtMs.set(key, nowMs);
      const seconds = Math.max(1, nowMs - sinceMs) / 1000;
      return [{ ...metric, source, device, value, seconds, sinceMs, isFor: (slot) => isFor(job, ad, slot, env) }];
    });
    if (measurements.length > 0) monitoring?.measured(measurements);
  }

  private ended({ status, failure, errors }: ProbeEnd): void {
    // What a signal cut short may end in half a number.
    if (status !== undefined && !this.take(() => this.output.end())) return;
    const { badLine } = this.output;
    this.report(failure ? `it ${failure}` : badLine && `it printed a line that is no attribute: ${badLine}`, errors);
    // What the job published under earlier settings must go, even if it now prints nothing.
    if (this.publishedAtMs === Number.NEGATIVE_INFINITY) this.publishSoon();
    this.rest();
  }

  /** False if the run had to be given up. */
  private take(read: () => boolean): boolean {
    try {
      if (read()) this.publishSoon();
      return true;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.report(error.message);
      this.probe?.kill();
      this.rest();
      return false;
    }
  }

  private rest(): void {
    this.probe = undefined;
    if (this.job.mode !== "WaitForExit") return;
    this.cancelNextRun?.();
    this.cancelNextRun = this.services.clock.after(this.job.periodMs, () => this.run());
  }

  private publishSoon(): void {
    const { clock, env, publish } = this.services;
    const waitMs = Math.min(
      PUBLICATION_GAP_MS,
      Math.max(0, this.publishedAtMs + PUBLICATION_GAP_MS - clock.monotonicMs()),
    );
    this.cancelPublication ??= clock.after(waitMs, () => {
      this.cancelPublication = undefined;
      this.publishedAtMs = clock.monotonicMs();
      const {
        job,
        output: { ads },
      } = this;
      const stamp = { [job.stamp]: secondsOf(clock.nowMs()) };
      publish(this.source, (slot) => {
        const attributes = attributesFor(job, ads, slot, env);
        return attributes && { ...stamp, ...attributes };
      });
    });
  }

  /** A job that fails in the same way every second is logged once. */
  private report(trouble: string | undefined, errors = ""): void {
    if (trouble === this.lastTrouble) return;
    this.lastTrouble = trouble;
    const job = this.job.name;
    if (trouble) this.services.log.warn({ job, problem: trouble, errors }, "a cron job is in trouble");
    else this.services.log.info({ job }, "a cron job works again");
  }
}

/** The agent has joined by then, and has started the jobs that waited for it. */
const FIRST_BENCHMARK_MS = 1000;
const BENCHMARK_REVIEW_MS = 60_000;

/** Runs `BENCHMARKS_JOBLIST` once after the start, and again whenever the machine is idle and `RUNBENCHMARKS` is true. */
export class Benchmarks {
  private readonly cron: Cron;
  private hasRun = false;
  private cancel: Cancel;

  constructor(
    private readonly services: CronServices,
    private readonly config: () => Config,
    private readonly slotAds: () => readonly ClassAd[],
  ) {
    this.cron = new Cron(services, "BENCHMARKS");
    this.cancel = services.clock.after(FIRST_BENCHMARK_MS, () => this.review());
  }

  stop(): void {
    this.cancel();
    this.cron.stop();
  }

  private review(): void {
    const { clock, log } = this.services;
    this.cancel = clock.after(BENCHMARK_REVIEW_MS, () => this.review());
    try {
      if (!this.isDue(this.config().expr("RUNBENCHMARKS"))) return;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      return log.warn({ problem: error.message }, "no benchmarks are run");
    }
    this.hasRun = true;
    this.cron.configure(this.config());
    this.cron.runNow();
  }

  private isDue(when: Expr | undefined): boolean {
    if (!when || (when.kind === "literal" && !isTrue(when.value))) return false;
    if (!this.hasRun) return true;
    const ads = this.slotAds();
    return !ads.some((ad) => ad.has("JobId")) && isTrue(evaluate(when, ads[0], undefined, this.services.env));
  }
}
