import { constants } from "node:os";
import type { Duplex } from "node:stream";
import type { Hold, RunId } from "../../core/queue/outcome.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Fetched, Inputs, OutputScope, SandboxFiles, Staged } from "../files/sandbox-files.ts";
import { EarlyEnd } from "./early-end.ts";
import type { RunHeader } from "./run-record.ts";
import { filesOf } from "./scratch.ts";
import type { Transfers } from "./transfers.ts";

/** Aborting with a reason of our own saves building an exception and its stack for every job. */
const CALLED_OFF = new Error("the transfer was called off");
/** The access point only reads the inputs, so these are faults of this machine's disk and not of the job. */
const WRITE_FAULTS = [constants.errno.ENOSPC, constants.errno.EDQUOT, constants.errno.EROFS];

/** One sandbox's traffic with its access point. Each method gives undefined if it was called off. */
export class SandboxLink {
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
  ) {
    this.scratch = header.scratch.path;
    this.files = filesOf(header.scratch);
  }

  async fetchInputs(job: ClassAd): Promise<Fetched | undefined> {
    const record = job.toRecord();
    const fetched = await this.perform((channel) => this.files.fetchInputs(this.scratch, record, channel));
    if (fetched?.kind !== "failed" || !WRITE_FAULTS.includes(fetched.hold.subcode)) return fetched;
    throw new EarlyEnd({ kind: "refused", reason: fetched.hold.reason });
  }

  /** Goes on until `endStreams`, or until the streams cannot be written, and then gives the hold. */
  followStreams(inputs: Inputs): Promise<Hold | undefined> {
    this.following = new AbortController();
    const { run, header } = this;
    const { signal } = this.following;
    const attempt = (channel: Duplex): Promise<Hold | undefined> =>
      this.files.followStreams(this.scratch, inputs, channel, signal);
    return this.transfers.perform({ run, header, lastTry: signal, breakOff: signal, attempt });
  }

  endStreams(): void {
    this.following?.abort(CALLED_OFF);
  }

  stageOutputs(inputs: Inputs, scope: OutputScope): Promise<Staged | undefined> {
    return this.perform((channel) => this.files.stageOutputs(this.scratch, inputs, scope, channel));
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

  private perform<Result>(attempt: (channel: Duplex) => Promise<Result>): Promise<Result | undefined> {
    const { run, header, lastTry, breakOff } = this;
    return this.transfers.perform({ run, header, lastTry: lastTry.signal, breakOff: breakOff.signal, attempt });
  }
}
