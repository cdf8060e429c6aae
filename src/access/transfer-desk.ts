import type { Duplex } from "node:stream";
import type { Clock } from "../base/clock.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { FoundRun, FromAccessPoint } from "../protocol/access-messages.ts";
import type { TransferPurpose } from "../protocol/greeting.ts";
import type { CheckpointSpool, SpooledJob, UserFiles } from "../transfer/user-files.ts";
import type { TransferSettings } from "./settings.ts";
import { TransferQueue } from "./transfer-queue.ts";

const KNOBS = { inputs: "MAX_CONCURRENT_UPLOADS", outputs: "MAX_CONCURRENT_DOWNLOADS" };

interface Options {
  readonly clock: Clock;
  readonly log: Log;
  readonly spool?: CheckpointSpool;
  filesOf(owner: string): UserFiles;
}

export interface TransferRequest {
  readonly found: FoundRun;
  readonly purpose: TransferPurpose;
  readonly channel: Duplex;
  /** Rejects if the run no longer counts. */
  readonly confirm: () => Promise<unknown>;
}

/** Serves agents' transfers in turn, and clears the checkpoints of jobs that have left. */
export class TransferDesk {
  private readonly queues: Readonly<Record<keyof typeof KNOBS, TransferQueue>>;

  constructor(
    private readonly options: Options,
    private settings: TransferSettings,
    private readonly report: (message: FromAccessPoint) => void,
  ) {
    const { inputs, outputs } = settings.mostAtOnce;
    this.queues = {
      inputs: new TransferQueue(options.clock, inputs),
      outputs: new TransferQueue(options.clock, outputs),
    };
  }

  reconfigure(settings: TransferSettings): void {
    this.settings = settings;
    this.queues.inputs.resize(settings.mostAtOnce.inputs);
    this.queues.outputs.resize(settings.mostAtOnce.outputs);
  }

  /** Streamed output lasts as long as its job, so it takes no turn. */
  accept(request: TransferRequest): void {
    const { found, purpose, channel } = request;
    if (purpose === "streams") return void this.serve(request, false);
    const run = (waited: boolean): Promise<void> => this.serve(request, waited);
    if (this.queues[purpose].add({ owner: found.owner, progress: () => bytesMoved(channel), run })) return;
    const limit = `${KNOBS[purpose]} = ${this.settings.mostAtOnce[purpose]}`;
    this.report({
      kind: "queued",
      run: found.run,
      delay: `Its ${purpose} wait for a turn at the access point (${limit}).`,
    });
  }

  /** The word that a job has left can be lost, so the manager is now and then asked about all of them. */
  reviewSpool(): void {
    try {
      const jobs = this.options.spool?.list() ?? [];
      if (jobs.length > 0) this.report({ kind: "spooled", jobs });
    } catch (error) {
      this.options.log.warn({ problem: messageOf(error) }, "cannot list the checkpoints in SPOOL");
    }
  }

  async clearSpool(jobs: readonly SpooledJob[]): Promise<void> {
    const { spool, log } = this.options;
    for (const job of jobs) {
      try {
        if (spool) await this.options.filesOf(job.owner).removeCheckpoints(spool.placeOf(job));
      } catch (error) {
        log.warn({ ...job, problem: messageOf(error) }, "cannot remove a job's checkpoint");
      }
    }
  }

  private async serve({ found, channel, confirm }: TransferRequest, waited: boolean): Promise<void> {
    const { run, owner, job, slot, spooled } = found;
    try {
      if (waited) {
        this.report({ kind: "queued", run });
        await confirm();
      }
      const files = { run, job, slot, limitsMiB: this.settings.limitsMiB, spool: spooled && this.placeFor(spooled) };
      await this.options.filesOf(owner).serve(files, channel);
    } catch (error) {
      channel.destroy();
      this.options.log.warn({ run, problem: messageOf(error) }, "a transfer broke off");
    }
  }

  /** If the place cannot be made ready, the transfer meets the same fault and holds the job with its cause. */
  private placeFor(job: SpooledJob): string | undefined {
    const { spool, log } = this.options;
    try {
      spool?.admit(job.owner);
    } catch (error) {
      log.error({ owner: job.owner, problem: messageOf(error) }, "cannot make a folder for checkpoints in SPOOL");
    }
    return spool?.placeOf(job);
  }
}

function bytesMoved(channel: Duplex): number {
  return "bytesRead" in channel && "bytesWritten" in channel
    ? Number(channel.bytesRead) + Number(channel.bytesWritten)
    : 0;
}
