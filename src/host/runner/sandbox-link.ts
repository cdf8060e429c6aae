import { constants } from "node:os";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { type Hold, HoldCode, type RunId } from "../../core/queue/outcome.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Fetched, Inputs, OutputScope, SandboxFiles, Staged } from "../files/sandbox-files.ts";
import { EarlyEnd } from "./early-end.ts";
import { lacksRoomAtAccessPoint, refusalFor } from "./full-disks.ts";
import type { RunHeader } from "./run-record.ts";
import { filesOf } from "./scratch.ts";
import type { Transfers } from "./transfers.ts";

/** Aborting with a reason of our own saves building an exception and its stack for every job. */
const CALLED_OFF = new Error("the transfer was called off");
/** In writing the inputs, these are faults of this machine's disk and not of the job. */
const WRITE_FAULTS = [constants.errno.ENOSPC, constants.errno.EDQUOT, constants.errno.EROFS];
/** Each try sends all the output again, so the pauses grow long. */
const ROOM_PAUSE_MS = { first: 500, longest: 30_000 };

/** One sandbox's traffic with its access point. Each method gives undefined if it was called off. */
export class SandboxLink {
  /** Why the output is waiting, while it is. */
  delay: string | undefined;
  private readonly scratch: string;
  private readonly files: SandboxFiles;
  private readonly lastTry = new AbortController();
  private readonly breakOff = new AbortController();
  private following: AbortController | undefined;
  private readonly deadlines: NodeJS.Timeout[] = [];

  constructor(
    private readonly run: RunId,
    private readonly header: RunHeader,
    private readonly transfers: Transfers,
    private readonly onDelay: () => void,
  ) {
    this.scratch = header.scratch.path;
    this.files = filesOf(header.scratch);
  }

  async fetchInputs(job: ClassAd): Promise<Fetched | undefined> {
    const record = job.toRecord();
    const fetched = await this.awaitingRoom(
      () => this.perform((channel) => this.files.fetchInputs(this.scratch, record, channel)),
      (result) => (result.kind === "failed" ? result.hold : undefined),
    );
    if (fetched?.kind !== "failed") return fetched;
    const { code, subcode, reason } = fetched.hold;
    if (code !== HoldCode.transferInputError || !WRITE_FAULTS.includes(subcode)) return fetched;
    throw new EarlyEnd(refusalFor(reason, subcode));
  }

  /** Goes on until `endStreams`, or until the streams cannot be written, and then gives the hold. */
  followStreams(inputs: Inputs): Promise<Hold | undefined> {
    this.following = new AbortController();
    const { run, header } = this;
    const { signal } = this.following;
    const attempt = (channel: Duplex): Promise<Hold | undefined> =>
      this.files.followStreams(this.scratch, inputs, channel, signal);
    const follow = (): Promise<Hold | undefined> =>
      this.transfers.perform({ run, header, lastTry: signal, breakOff: signal, attempt });
    return this.awaitingRoom(follow, (hold) => hold, signal);
  }

  endStreams(): void {
    this.following?.abort(CALLED_OFF);
  }

  stageOutputs(inputs: Inputs, scope: OutputScope): Promise<Staged | undefined> {
    const stage = (): Promise<Staged | undefined> =>
      this.perform((channel) => this.files.stageOutputs(this.scratch, inputs, scope, channel));
    return scope.kind === "everything" ? this.awaitingRoom(stage, ({ hold }) => hold) : stage();
  }

  /** Allows one more try, which must end within the time given. */
  hurry(seconds: number): void {
    this.lastTry.abort(CALLED_OFF);
    this.deadlines.push(setTimeout(() => this.callOff(), seconds * 1000).unref());
  }

  callOff(): void {
    this.endStreams();
    this.lastTry.abort(CALLED_OFF);
    this.breakOff.abort(CALLED_OFF);
    for (const deadline of this.deadlines) clearTimeout(deadline);
  }

  /** A hold would throw the run's work away, so a full disk at the access point is first waited out. */
  private async awaitingRoom<Result>(
    transfer: () => Promise<Result | undefined>,
    holdOf: (result: Result) => Hold | undefined,
    signal = this.lastTry.signal,
  ): Promise<Result | undefined> {
    const patienceMs = 1000 * (this.header.fullDiskSeconds ?? 0);
    for (let pauseMs = ROOM_PAUSE_MS.first, waitedMs = 0; ; pauseMs = Math.min(2 * pauseMs, ROOM_PAUSE_MS.longest)) {
      const result = await transfer();
      const hold = result && holdOf(result);
      if (!hold || !lacksRoomAtAccessPoint(hold) || waitedMs >= patienceMs) return result;
      this.delay = hold.reason;
      this.onDelay();
      await sleep(Math.min(pauseMs, patienceMs - waitedMs), undefined, { signal }).catch(() => {});
      this.delay = undefined;
      waitedMs += pauseMs;
      if (signal.aborted) return undefined;
    }
  }

  private perform<Result>(attempt: (channel: Duplex) => Promise<Result>): Promise<Result | undefined> {
    const { run, header, lastTry, breakOff } = this;
    return this.transfers.perform({ run, header, lastTry: lastTry.signal, breakOff: breakOff.signal, attempt });
  }
}
