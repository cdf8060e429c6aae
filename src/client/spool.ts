// Submitting from a machine that shares no files with the access point: the inputs are sent ahead of the jobs.
import { fstatSync, type Stats } from "node:fs";
import type { ClusterDraft } from "../languages/submit/index.ts";
import type { Calls } from "../protocol/request-handler.ts";
import type { QueueRequest, SpoolEntry } from "../protocol/requests.ts";
import { identityOf } from "../transfer/disk.ts";
import type { Input } from "../transfer/plan.ts";
import { Problems } from "../transfer/problems.ts";
import { type Deliver, Names, TreeSender, type TreeSink } from "../transfer/trees.ts";
import { problemIn, spoolClusters, Upload } from "../transfer/upload.ts";

export { fetchSpooled } from "./spooled-output.ts";

/** File systems bound how many names one file can have. */
const MAX_LINKS = 30_000;

/** Sends the jobs' inputs, and queues all of the clusters or none. It returns the warnings. */
export async function submitSpooled(queue: Calls<QueueRequest>, drafts: readonly ClusterDraft[]): Promise<string[]> {
  const upload = new Upload(queue);
  const folder = await upload.begin();
  try {
    const sender = new InputSender(upload);
    const clusters = await spoolClusters(drafts, folder, (job, { inputs, mayShareFiles }) =>
      sender.send(job, inputs, mayShareFiles),
    );
    const warnings = await upload.submit(clusters);
    return [...sender.warnings, ...warnings];
  } finally {
    await upload.end();
  }
}

/** Sends a file once, however many jobs use it. */
export class InputSender {
  private readonly skipped = new Set<string>();
  private readonly sent = new Map<
    string,
    { readonly as: Extract<SpoolEntry, { kind: "same" }>["as"]; links: number }
  >();

  constructor(private readonly upload: Upload) {}

  get warnings(): string[] {
    return [...this.skipped].map((entry) => `not spooled: ${entry}`);
  }

  async send(job: string, inputs: readonly Input[], mayShareFiles: boolean): Promise<void> {
    const { upload } = this;
    const sink: TreeSink = {
      send: async (link) => upload.add({ ...link, job }),
      sendFolder: (name, mode) => upload.add({ kind: "folder", job, name, mode }),
      sendFile: (header, pieces) => upload.addFile(job, header, pieces),
    };
    const deliver: Deliver = async (file, { name, mode }, send) => {
      const stats = fstatSync(file);
      const version = `${identityOf(stats)} ${stats.ctimeMs} ${mode}`;
      const earlier = mayShareFiles ? this.sent.get(version) : undefined;
      if (earlier && ++earlier.links < MAX_LINKS) return upload.add({ kind: "same", job, name, as: earlier.as });
      if (mayShareFiles) this.sent.set(version, { as: { job, name }, links: 1 });
      return send();
    };
    const names = new Names("rename one of them, or set preserve_relative_paths = true");
    const admit = (path: string, name: string, stats: Stats): boolean =>
      names.take(path, name, stats) || stats.isDirectory();
    const problems = new Problems("spoolInput");
    const sender = new TreeSender(sink, problems, { admit, deliver });
    await upload.add({ kind: "folder", job, name: "", mode: 0o700 });
    for (const { path, name, mode } of inputs) {
      await sender.send(path, name, mode);
      if (problems.first) throw problemIn(problems.first);
    }
    for (const entry of sender.skipped.list() ?? []) this.skipped.add(entry);
  }
}
