// The caller's end of an upload to an access point's spool, for commands, HTCondor's clients and the HTTP API alike.
import { randomInt } from "node:crypto";
import { UserError } from "../base/errors.ts";
import type { Hold } from "../core/queue/outcome.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { ClusterDraft } from "../languages/submit/index.ts";
import type { Calls } from "../protocol/request-handler.ts";
import type { QueueRequest, SpoolEntry } from "../protocol/requests.ts";
import { submitClusters } from "../protocol/submit-clusters.ts";
import type { FileHeader } from "./messages.ts";
import { FOR_TEN_DAYS, type Spooling, spoolingOf } from "./spooled-job.ts";

const BATCH_BYTES = 2 * 2 ** 20;
const BATCH_ENTRIES = 500;
/** The access point reads a cluster's credentials by its template. */
const ALSO_IN_TEMPLATE = /^(SUBMIT_)?(Iwd|x509userproxy|ScitokensFile)$/;

/** Gathers entries into requests of a bounded size. */
export class Upload {
  private entries: SpoolEntry[] = [];
  private bytes = 0;

  constructor(
    private readonly queue: Calls<QueueRequest>,
    readonly id = randomInt(1, 2 ** 47),
  ) {}

  /** Gives the caller's folder in the spool. */
  async begin(areQueued?: boolean): Promise<string> {
    return (await this.queue.call({ kind: "beginUpload", upload: this.id, areQueued })).folder;
  }

  async add(entry: SpoolEntry): Promise<void> {
    this.entries.push(entry);
    this.bytes += entry.name.length + (entry.kind === "file" ? entry.base64.length : 0);
    if (this.bytes >= BATCH_BYTES || this.entries.length >= BATCH_ENTRIES) await this.flush();
  }

  async addFile(job: string, header: FileHeader, pieces: Iterable<Buffer> | AsyncIterable<Buffer>): Promise<void> {
    let from = 0;
    for await (const piece of header.size > 0 ? pieces : [Buffer.alloc(0)]) {
      await this.add({ ...header, kind: "file", job, from, base64: piece.toString("base64") });
      from += piece.length;
    }
  }

  /** Fails unless there is room for `comingBytes` more. */
  async flush(comingBytes?: number): Promise<void> {
    const { entries } = this;
    [this.entries, this.bytes] = [[], 0];
    if (entries.length > 0) await this.queue.call({ kind: "upload", upload: this.id, entries, comingBytes });
  }

  /** Queues the clusters unless their files have been dropped, and returns the pool's warnings. */
  async submit(clusters: readonly ClusterDraft[]): Promise<string[]> {
    await this.flush();
    const call: Calls<QueueRequest>["call"] = (request) =>
      this.queue.call(request.kind === "submit" ? { ...request, upload: this.id } : request);
    return submitClusters({ call }, clusters);
  }

  /** If this fails, the access point ends the upload by itself. */
  async end(): Promise<void> {
    await this.queue.call({ kind: "endUpload", upload: this.id }).catch(() => {});
  }
}

/** Gives the clusters as they are queued with their folders below `top`. `fill` puts a job's inputs there, unless they come later. */
export async function spoolClusters(
  drafts: readonly ClusterDraft[],
  top: string,
  fill?: (job: string, spooling: Spooling) => Promise<void>,
  stays?: (path: string) => boolean,
): Promise<ClusterDraft[]> {
  const StageInStart = Math.floor(Date.now() / 1000);
  const clusters: ClusterDraft[] = [];
  for (const draft of drafts) {
    const template = ClassAd.fromRecord(draft.template);
    const jobs: AdRecord[] = [];
    for (const [proc, record] of draft.jobs.entries()) {
      const job = `${draft.id}.${proc}`;
      const spooling = spoolingOf(ClassAd.fromRecord(record, template), `${top}/${job}`, stays);
      await fill?.(job, spooling);
      jobs.push({ ...record, ...spooling.changes });
    }
    const shared = Object.entries(jobs[0] ?? {}).filter(([name]) => ALSO_IN_TEMPLATE.test(name));
    const LeaveJobInQueue = draft.template.LeaveJobInQueue || FOR_TEN_DAYS;
    const times = fill && { StageInStart, StageInFinish: Math.floor(Date.now() / 1000) };
    clusters.push({
      ...draft,
      template: { ...draft.template, ...Object.fromEntries(shared), ...times, LeaveJobInQueue },
      jobs,
    });
  }
  return clusters;
}

/** What would hold a job, as the error of a command. */
export function problemIn({ reason }: Hold): UserError {
  const [problem = reason, cure] = reason.replace(/\.$/, "").split(". To fix: ");
  return new UserError({ code: "bad-transfer", problem, cure });
}
