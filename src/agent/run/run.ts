import type { Log } from "../../base/log.ts";
import { isCheckpointExit } from "../../core/queue/checkpoints.ts";
import type { Ending, Hold, Outcome, RunId } from "../../core/queue/outcome.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import type { Inputs, OutputScope, Staged } from "../../transfer/sandbox-files.ts";
import { hasReachedLimit, killMembers } from "../linux/cgroups/cgroup.ts";
import type { ProcessTree } from "../linux/shim/processes.ts";
import type { JobExit } from "../linux/shim/records.ts";
import type { Launch, ShimEnd, Shims } from "../linux/shim/shims.ts";
import { Checkpoints } from "./checkpoints.ts";
import {
  EarlyEnd,
  endingAfterFullDisk,
  endingOfFailure,
  errnoOf,
  oneLine,
  overLimitHold,
  refusalFor,
  refusedMemoryHold,
  type ScratchWatch,
  victimEnding,
} from "./failures.ts";
import { checkOutputs, type ExpectedOutputs, expectOutputs } from "./in-place-outputs.ts";
import type { Leavings } from "./kept-sandboxes.ts";
import { needsSandbox, type Placement, planLaunch, printAd } from "./launch-plan.ts";
import { type Entries, entryLine, type RunEnd, type RunHeader, type RunRecord, type Stop } from "./run-record.ts";
import type { RunReport } from "./runner.ts";
import { type LinkServices, SandboxLink } from "./sandbox-link.ts";
import type { ScratchFolders } from "./scratch.ts";
import { RunMeter, type Sampled, type UsageSampler } from "./usage.ts";

/** How long a stopped run's output may take to return: as long as the grace, within these bounds. */
const HURRIED_SECONDS = { least: 10, most: 3600 };

/** What a machine's runs share. */
export interface RunServices extends LinkServices {
  readonly shims: Shims;
  readonly folders: ScratchFolders;
  readonly sampler: UsageSampler;
  /** Absent for an access point's own jobs, which do not work in their scratch folders. */
  readonly scratchWatch?: ScratchWatch;
  readonly log: Log;
  report(run: RunId, report: RunReport): void;
}

/** One run, from its record's first line to its outcome. Each step is recorded, so that another agent can go on. */
export class Run implements Sampled {
  private phase: "preparing" | "running" | "returning" | "ended" | "abandoned" = "preparing";
  private readonly meter: RunMeter;
  private hasMetFullDisk = false;
  private endDiskWatch: (() => void) | undefined;
  private outcome: Outcome | undefined;
  /** Set once the job has ended by itself with a result that counts. */
  private exit: Exit | undefined;
  private staged: Staged | undefined;
  private endedAtMs: number | undefined;
  private stopOrder: Stop | undefined;
  processCount: number | undefined;
  private lastTold: "suspend" | "resume" | undefined;
  inputs: Inputs | undefined;
  private expected: ExpectedOutputs | undefined;
  private link: SandboxLink | undefined;
  private readonly unwanted = new AbortController();
  private following: Promise<void> | undefined;
  private startedAtMs: number | undefined;
  private readonly checkpoints: Checkpoints;

  constructor(
    private readonly id: RunId,
    readonly header: RunHeader,
    private readonly services: RunServices,
  ) {
    this.meter = new RunMeter(header);
    this.checkpoints = new Checkpoints(id, header, services);
  }

  get hasEnded(): boolean {
    return this.phase === "ended";
  }

  get hasExitedByItself(): boolean {
    return this.outcome?.ending.kind === "exited";
  }

  /** What stays on the machine after the run's release, if anything does. */
  leavings(keepsOutput: boolean): Leavings | undefined {
    const { id, header, inputs, outcome } = this;
    if (!inputs || !outcome) return undefined;
    const { ending, undelivered, leftovers, usage } = outcome;
    const folders = leftovers?.keptUntilMs === undefined ? [] : leftovers.folders;
    const exit = keepsOutput ? (ending.kind === "exited" ? ending.exit : undelivered?.exit) : undefined;
    if (!exit && folders.length === 0) return undefined;
    return { run: id, header, inputs, urls: this.link?.urls, exit, folders, kiB: usage.diskKiB };
  }

  begin(placement: Placement): void {
    void this.follow(this.launch(placement));
  }

  takeOver(record: RunRecord): void {
    const { inputs, urls, restart, peak, full, stop, end, startedAtMs } = record;
    this.startedAtMs = startedAtMs;
    this.hasMetFullDisk = full !== undefined;
    this.expected = record.expects?.outputs;
    if (inputs) {
      this.link = this.newLink();
      this.link.urls = urls;
      this.takeInputs(inputs);
    }
    if (end) {
      this.phase = "ended";
      this.outcome = end.outcome;
      queueMicrotask(() => {
        if (startedAtMs !== undefined) this.services.report(this.id, { kind: "started", atMs: startedAtMs });
        this.services.report(this.id, { kind: "ended", ...end });
      });
      return;
    }
    if (peak) this.meter.restorePeak(peak);
    if (restart) this.meter.usage = restart.usage;
    this.checkpoints.takeOver(record);
    this.noteRunning();
    void this.follow(this.services.shims.attach(this.id, this.header.mark, (atMs) => this.started(atMs)));
    // The last agent may have died between recording a stop and waking the shim.
    if (stop) this.stop(stop);
  }

  stop(order: Stop): void {
    const first = this.stopOrder ?? order;
    const returnStreams = first.returnStreams && order.returnStreams;
    this.stopOrder = { ...first, graceSeconds: Math.min(first.graceSeconds, order.graceSeconds), returnStreams };
    if (this.phase === "preparing") this.link?.callOff();
    this.unwanted.abort();
    if (this.phase === "returning") this.hurry(order);
    if (this.phase !== "running") return;
    const signal = this.header.killSignals[first.cause ?? "other"];
    this.services.shims.stop(this.id, signal, order.graceSeconds, JSON.stringify(this.stopOrder));
  }

  tell(order: "suspend" | "resume"): void {
    const mayRestart = this.phase === "returning" && this.header.checkpoints?.exit !== undefined;
    if (order === this.lastTold || (this.phase !== "preparing" && this.phase !== "running" && !mayRestart)) return;
    this.lastTold = order;
    this.services.shims.tell(this.id, order);
  }

  /** Leaves the job and its record as they are, for the next agent. */
  abandon(): void {
    this.phase = "abandoned";
    this.unwanted.abort();
    this.link?.callOff();
  }

  shimPid(): number | undefined {
    return this.services.shims.rootOf(this.id);
  }

  async sample(tree: ProcessTree): Promise<void> {
    if (this.phase !== "running") return;
    this.processCount = tree.pids.length;
    this.meter.noteSample(tree, this.checkpoints.earlierUsage);
    await this.meter.memory.measure(tree.pids);
    if (this.phase !== "running") return;
    const mustStop = this.meter.memory.isOverLimit && this.stopOrder?.graceSeconds !== 0;
    const peak = this.meter.peakToRecord(mustStop);
    if (peak) this.record("peak", peak);
    if (mustStop) {
      const hold = overLimitHold(this.header, this.meter.memory.peak.usedKiB);
      this.stop({ reason: hold.reason, hold, graceSeconds: 0, returnStreams: true });
    }
    if (this.meter.hasNews) this.reportUsage();
  }

  async takeStock(isRoutine = false): Promise<void> {
    await this.meter.measureDisk();
    if (this.phase === "running") this.reportUsage(isRoutine);
  }

  private reportUsage(isRoutine?: boolean): void {
    this.services.report(this.id, { kind: "usage", usage: this.meter.toReport(), delay: this.link?.delay, isRoutine });
  }

  private async follow(shimEnd: Promise<ShimEnd>): Promise<void> {
    let ending: Ending | undefined;
    try {
      ending = await this.conclude(await shimEnd);
      while (!ending) ending = await this.conclude(await this.launchAgain());
    } catch (error) {
      ending = this.endingOfError(error);
    }
    if (this.phase === "abandoned") return;
    const { exit, inputs, staged } = this;
    const outcome = {
      ending,
      usage: this.meter.whole,
      staged: staged !== undefined,
      receipt: staged?.receipt,
      undelivered: inputs && exit && ending.kind !== "exited" ? { exit, lacksOutput: staged?.lacksOutput } : undefined,
      leftovers: inputs && staged && this.services.leftoversOf(inputs, staged),
    };
    this.finish({ atMs: this.endedAtMs ?? Date.now(), outcome });
  }

  private async launch(placement: Placement): Promise<ShimEnd> {
    const { job, slot, settings } = placement;
    await this.services.folders.create(this.header.scratch, printAd(job), printAd(slot));
    if (needsSandbox(job, settings)) await this.fetchInputs(placement);
    else if (!settings.isLocal) this.expected = await expectOutputs(job, this.header.scratch);
    if (this.expected) this.record("expects", { outputs: this.expected });
    this.requireWanted();
    const launch = await planLaunch(placement, this.header, this.inputs, this.unwanted).finally(() =>
      this.requireWanted(),
    );
    this.checkpoints.noteLaunch(launch);
    return this.launchShim(launch);
  }

  private launchAgain(): Promise<ShimEnd> {
    this.requireWanted();
    this.endedAtMs = undefined;
    return this.launchShim(this.checkpoints.relaunch());
  }

  private launchShim(launch: Launch): Promise<ShimEnd> {
    this.noteRunning();
    return this.services.shims.launch(this.id, launch, (atMs) => this.started(atMs));
  }

  private noteRunning(): void {
    this.phase = "running";
    this.endDiskWatch = this.services.scratchWatch?.watch(this.header.scratch, () => {
      this.hasMetFullDisk = true;
      this.record("full", { atMs: Date.now() });
      // A job that has filled the disk may clear up before it ends.
      void this.takeStock();
    });
  }

  private async fetchInputs(placement: Placement): Promise<void> {
    this.requireWanted();
    this.link = this.newLink();
    const fetched = await this.link.fetchInputs(placement);
    this.requireWanted();
    if (fetched?.kind !== "fetched") throw new EarlyEnd(fetched ?? this.stoppedEnding());
    this.services.records.append(this.id, entryLine("inputs", fetched.inputs));
    this.takeInputs(fetched.inputs);
  }

  private newLink(): SandboxLink {
    return new SandboxLink(this.id, this.header, this.services, () => this.reportUsage());
  }

  private requireWanted(): void {
    if (this.stopOrder || this.phase === "abandoned") throw new EarlyEnd(this.stoppedEnding());
  }

  private takeInputs(inputs: Inputs): void {
    this.inputs = inputs;
    this.meter.noteReceived(inputs.bytes);
  }

  private started(atMs: number): void {
    this.startedAtMs ??= atMs;
    this.services.sampler.add(this);
    if (this.link && this.inputs?.streamed) this.following = this.followStreams(this.link, this.inputs, atMs);
    this.services.report(this.id, { kind: "started", atMs: this.startedAtMs });
  }

  private async followStreams(link: SandboxLink, inputs: Inputs, startedAtMs: number): Promise<void> {
    const atOnce = { graceSeconds: 0, returnStreams: false };
    try {
      const hold = await link.followStreams(inputs, startedAtMs);
      if (hold && this.phase === "running") this.stop({ ...atOnce, reason: hold.reason, hold });
    } catch (error) {
      if (this.phase === "running") this.stop({ ...atOnce, reason: oneLine(error) });
    }
  }

  /** Gives no ending if the job is to start again. */
  private async conclude(end: ShimEnd): Promise<Ending | undefined> {
    this.phase = "returning";
    this.services.sampler.delete(this);
    this.endDiskWatch?.();
    this.link?.endStreams();
    if (this.following) await this.following;
    switch (end.kind) {
      case "exit":
        return this.concludeExit(end);
      case "failed":
        return endingOfFailure(end, this.header, this.inputs);
      case "vanished":
        if (this.header.cgroup) await killMembers(this.header.cgroup);
        return { kind: "lost", reason: "The job's shim died, so the job was killed" };
      case "unserved":
        return { kind: "refused", reason: "The fork server, kuntur-shim, does not run: see the agent's log" };
      case "unlaunched":
        return this.checkpoints.hasAny
          ? undefined
          : { kind: "lost", reason: "The agent went before the job was launched" };
    }
  }

  private async concludeExit(end: JobExit): Promise<Ending | undefined> {
    const { exit } = end;
    this.meter.noteExit(end, this.checkpoints.earlierUsage);
    if (this.inputs || this.hasMetFullDisk) await this.meter.measureDisk();
    this.endedAtMs = end.atMs;

    if (end.cause === "self") return this.concludeOwnExit(exit);
    if (end.cause === "memory") {
      await this.stageOutputs({ kind: "streams" }).catch(() => {});
      return this.endingOfKernelKill();
    }
    if (end.cause === "container") return { kind: "lost", reason: "The job's container was killed from outside" };
    if (end.cause === "lease") return { kind: "lost", reason: "The job's lease ended, so the job was killed" };
    if (!this.stopOrder && end.cause === "signal") {
      return { kind: "lost", reason: "The job's shim got SIGTERM, so the job was killed" };
    }
    if (this.startedAtMs !== undefined && !this.hasMetFullDisk && this.checkpoints.keepsStopped(exit)) {
      await this.saveCheckpoint().catch((error: unknown) => this.checkpoints.report({ problem: oneLine(error) }));
    }
    return this.endAsStopped();
  }

  private async concludeOwnExit(exit: Exit): Promise<Ending | undefined> {
    const isCheckpoint = isCheckpointExit(this.header.checkpoints, exit);
    const claimsSuccess = isCheckpoint || (exit.kind === "code" && [0, this.header.successCode].includes(exit.code));
    const distrust = this.hasMetFullDisk && endingAfterFullDisk(this.header, this.meter.usage.diskKiB, claimsSuccess);
    if (distrust) return distrust;
    if (isCheckpoint) return this.restartFromCheckpoint();
    const hold = claimsSuccess && this.expected && (await checkOutputs(this.expected, this.header.scratch));
    if (hold) return { kind: "failed", hold };
    this.exit = exit;
    return (await this.stageOutputs({ kind: "everything", exit })) ?? { kind: "exited", exit };
  }

  /** The streams are a courtesy: the run was stopped, whether or not they arrive. */
  private async endAsStopped(): Promise<Ending> {
    if (this.stopOrder?.returnStreams) await this.stageOutputs({ kind: "streams" }).catch(() => {});
    return this.stoppedEnding();
  }

  private async restartFromCheckpoint(): Promise<Ending | undefined> {
    const hold = await this.saveCheckpoint();
    if (hold && !this.stopOrder) {
      await this.stageOutputs({ kind: "streams" }).catch(() => {});
      return { kind: "failed", hold };
    }
    await this.checkpoints.pace();
    await this.checkpoints.untilShimHasLeft();
    if (this.stopOrder || this.phase === "abandoned") return this.endAsStopped();
    this.checkpoints.renewRecord(this.meter.memory.peak, this.lastTold === "suspend");
    return undefined;
  }

  /** Without a sandbox, the job's files are safe where they are. */
  private async saveCheckpoint(): Promise<Hold | undefined> {
    if (this.stopOrder?.cause === "remove") return undefined;
    if (this.link && this.inputs) {
      if (this.stopOrder) this.hurry(this.stopOrder);
      const saved = await this.checkpoints.send(this.link, this.inputs);
      if (!saved || saved.hold) return saved?.hold;
      this.meter.noteSent(saved.bytes);
    }
    this.checkpoints.count(this.meter.usage, this.startedAtMs);
    return undefined;
  }

  /** Gives an ending only if the output did not all return. */
  private async stageOutputs(scope: OutputScope): Promise<Ending | undefined> {
    if (!this.link || !this.inputs) return undefined;
    if (this.stopOrder) this.hurry(this.stopOrder);
    const staged = await this.link.stageOutputs(this.inputs, scope);
    if (!staged) return this.stoppedEnding();
    this.staged = staged;
    this.meter.noteSent(staged.bytes);
    return staged.hold && { kind: "failed", hold: staged.hold };
  }

  private hurry({ graceSeconds }: Stop): void {
    this.link?.hurry(Math.min(HURRIED_SECONDS.most, Math.max(HURRIED_SECONDS.least, graceSeconds)));
  }

  private stoppedEnding(): EarlyEnd["ending"] {
    const { hold, reason = "The run was stopped" } = this.stopOrder ?? {};
    return hold ? { kind: "failed", hold } : { kind: "stopped", reason };
  }

  private endingOfKernelKill(): Ending {
    const { cgroup, memory } = this.header;
    const isAtFault = memory.limitMiB !== undefined && (!cgroup || hasReachedLimit(cgroup));
    if (!isAtFault) return victimEnding(this.header, this.meter.memory.peak.usedKiB);
    this.meter.memory.noteRefusal();
    return { kind: "failed", hold: refusedMemoryHold(this.header) };
  }

  private endingOfError(error: unknown): Ending {
    if (error instanceof EarlyEnd) return error.ending;
    this.services.log.error({ run: this.id, error: oneLine(error) }, "a run failed on this machine");
    if (this.phase === "preparing") return refusalFor(`Cannot prepare the job: ${oneLine(error)}`, errnoOf(error));
    return { kind: "lost", reason: `Cannot return the job's output: ${oneLine(error)}` };
  }

  private finish(end: RunEnd): void {
    this.phase = "ended";
    this.outcome = end.outcome;
    // In the commonest case the shim's last line says it all.
    const isDerivable = !this.inputs && end.outcome.ending.kind === "exited";
    if (!isDerivable) this.record("end", end);
    this.services.report(this.id, { kind: "ended", ...end });
  }

  /** For the lines that only a later agent would miss. */
  private record<Word extends "expects" | "peak" | "full" | "end">(word: Word, entry: Entries[Word]): void {
    try {
      this.services.records.append(this.id, entryLine(word, entry));
    } catch (error) {
      this.services.log.warn({ run: this.id, line: word, error: oneLine(error) }, "cannot add to a run's record");
    }
  }
}
