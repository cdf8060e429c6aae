// The caller's end of fetching a spooled job's output, for commands, HTCondor's clients and the HTTP API alike.
import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { UserError } from "../base/errors.ts";
import { Status } from "../core/queue/job.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { Calls } from "../protocol/request-handler.ts";
import type { QueueRequest, Selection, SpooledFile } from "../protocol/requests.ts";
import { NOWHERE } from "./problems.ts";
import { FOR_TEN_DAYS } from "./spooled-job.ts";

const PIECE_BYTES = 2 * 2 ** 20;

export class Download {
  readonly ad: ClassAd;
  readonly id: string;
  /** The name of the job's log among its files. */
  readonly log: string | undefined;
  private readonly startSeconds = Math.floor(Date.now() / 1000);

  constructor(
    private readonly queue: Calls<QueueRequest>,
    readonly record: AdRecord,
    private readonly asSuperUser?: boolean,
  ) {
    this.ad = ClassAd.fromRecord(record);
    this.id = `${this.ad.number("ClusterId")}.${this.ad.number("ProcId")}`;
    const log = this.ad.string("UserLog");
    this.log = log && log !== NOWHERE ? basename(log) : undefined;
  }

  get isCompleted(): boolean {
    return this.ad.number("JobStatus") === Status.completed;
  }

  /** What the job has made or changed, and its log. */
  async files(): Promise<SpooledFile[]> {
    const endedLog = this.isCompleted ? this.log : undefined;
    return (await this.queue.call({ kind: "listSpooled", job: this.id, endedLog, asSuperUser: this.asSuperUser }))
      .files;
  }

  /** Throws unless they come to the whole file as it was listed. */
  async *pieces({ name, size, version }: Extract<SpooledFile, { kind: "file" }>): AsyncGenerator<Buffer> {
    for (let from = 0; from < size; from += PIECE_BYTES) {
      const wanted = Math.min(PIECE_BYTES, size - from);
      const piece = await this.queue.call({
        kind: "readSpooled",
        job: this.id,
        name,
        from,
        size: wanted,
        asSuperUser: this.asSuperUser,
      });
      const bytes = Buffer.from(piece.base64, "base64");
      if (piece.version !== version || bytes.length !== wanted) {
        const problem = `${name} changed while it was fetched`;
        throw new UserError({ code: "bad-spool-file", problem, cure: "fetch it again when the job has ended" });
      }
      yield bytes;
    }
  }

  /** Only for a job that had completed before its files were listed. One that is not kept leaves the queue, unless its own rule keeps it. */
  async finish(isKept = false): Promise<void> {
    if (!this.isCompleted) return;
    // This machine's clock may be behind the pool's.
    const completedSeconds = this.ad.number("EnteredCurrentStatus") ?? 0;
    const StageOutStart = Math.max(completedSeconds, this.startSeconds);
    const StageOutFinish = Math.max(StageOutStart, Math.floor(Date.now() / 1000));
    const targets = [{ cluster: this.ad.number("ClusterId") ?? 0, proc: this.ad.number("ProcId") ?? 0 }];
    const leaves = !isKept && isDeepStrictEqual(this.record.LeaveJobInQueue, FOR_TEN_DAYS);
    const set = { StageOutStart, StageOutFinish, ...(leaves && { LeaveJobInQueue: false }) };
    await this.queue.call({ kind: "editJobs", selection: { targets }, set });
  }
}

/** The selected jobs that are spooled, whoever owns them. */
export async function* downloadsOf(queue: Calls<QueueRequest>, selection: Selection): AsyncGenerator<Download> {
  for await (const { rows } of pagesOf((paging) => queue.call({ kind: "queryJobs", selection, ...paging })))
    for (const record of rows) if ("SUBMIT_Iwd" in record) yield new Download(queue, record);
}

export function notYours({ id, ad }: Download): UserError {
  const problem = `Permission denied: job ${id} belongs to ${ad.string("Owner")}`;
  return new UserError({ code: "permission-denied", problem, cure: "do this as that user" });
}
