import { constants } from "node:os";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { invariant } from "../../base/errors.ts";
import { type CheckpointNews, isCheckpointExit } from "../../core/queue/checkpoints.ts";
import { NO_USAGE, type RunId } from "../../core/queue/outcome.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import type { Inputs, Staged } from "../../transfer/sandbox-files.ts";
import type { RecordFolder } from "../linux/shim/records.ts";
import type { Launch } from "../linux/shim/shims.ts";
import { entryLine, type Restart, type RunHeader, type RunRecord } from "./run-record.ts";
import type { RunReport } from "./runner.ts";
import type { SandboxLink } from "./sandbox-link.ts";
import type { Peak } from "./usage.ts";

const POLL_MS = 5;
/** About what a restart takes under HTCondor. */
const MIN_RESTART_INTERVAL_MS = 100;
/** The lines of a record that outlast a launch. */
const LASTING_LINE = /^(run|inputs|urls|relaunch) /;

interface Services {
  readonly records: RecordFolder;
  report(run: RunId, report: RunReport): void;
}

/** One run's checkpoints, and what its job needs to start again after each. */
export class Checkpoints {
  private launch: Launch | undefined;
  private last: Restart | undefined;
  private restartedAtMs = performance.now();

  constructor(
    private readonly run: RunId,
    private readonly header: RunHeader,
    private readonly services: Services,
  ) {}

  get hasAny(): boolean {
    return this.last !== undefined;
  }

  /** What the job had used by its last checkpoint. Each shim counts from nothing. */
  get earlierUsage(): Restart["usage"] {
    return this.last?.usage ?? NO_USAGE;
  }

  takeOver({ relaunch, restart }: RunRecord): void {
    this.launch = relaunch;
    this.last = restart;
    if (restart) queueMicrotask(() => this.report({ atMs: restart.atMs }));
  }

  noteLaunch(launch: Launch): void {
    if (!this.header.checkpoints?.exit) return;
    this.launch = { ...launch, keepsOutput: true };
    this.services.records.append(this.run, entryLine("relaunch", this.launch));
  }

  relaunch(): Launch {
    invariant(this.launch, "a job that restarts has its launch on record");
    return this.launch;
  }

  /** A job that had to be killed may have left its files half written, so its last checkpoint stays. */
  keepsStopped(exit: Exit): boolean {
    const rule = this.header.checkpoints;
    if (!rule?.onEviction && !isCheckpointExit(rule, exit)) return false;
    if (exit.kind === "code" || exit.signal !== constants.signals.SIGKILL) return true;
    this.report({ problem: "it was killed before it could end by itself" });
    return false;
  }

  async send(link: SandboxLink, inputs: Inputs): Promise<Staged | undefined> {
    this.report({ isSaving: true });
    const saved = await link.saveCheckpoint(inputs);
    const problem = saved ? saved.hold?.reason : "they did not reach the access point in time";
    if (problem !== undefined) this.report({ problem });
    return saved;
  }

  /** For a checkpoint that is safe. */
  count(usage: Restart["usage"], firstStartedAtMs: number | undefined): void {
    this.last = { count: (this.last?.count ?? 0) + 1, atMs: Date.now(), firstStartedAtMs, usage };
    this.report({});
  }

  report(news: Partial<CheckpointNews>): void {
    const count = this.last?.count ?? 0;
    this.services.report(this.run, { kind: "checkpoint", atMs: Date.now(), count, isSaving: false, ...news });
  }

  /** Keeps a job that does nothing but ask for checkpoints from keeping its access point and the manager busy. */
  async pace(): Promise<void> {
    const earlyMs = this.restartedAtMs + MIN_RESTART_INTERVAL_MS - performance.now();
    if (earlyMs > 0) await sleep(earlyMs);
    this.restartedAtMs = performance.now();
  }

  /** A shim's news goes by the run's name, so all that the last one had to say must be heard before the next begins. */
  async untilShimHasLeft(): Promise<void> {
    for (let isThere = true; isThere; await setImmediate()) {
      isThere = this.services.records.isLocked(this.run);
      await sleep(POLL_MS);
    }
  }

  /** A record tells of one launch, so the next gets a new record, in one step. */
  renewRecord(peak: Peak, isSuspended: boolean): void {
    const { records } = this.services;
    invariant(this.last, "a job restarts only after a checkpoint");
    const kept = records.read(this.run).filter((line) => LASTING_LINE.test(line));
    const orders = isSuspended ? ["suspend"] : [];
    records.replace(this.run, [...kept, entryLine("peak", peak), entryLine("restart", this.last), ...orders]);
  }
}
