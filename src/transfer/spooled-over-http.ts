// Spooling for callers of the HTTP API. Their files come first, into a folder of the upload's own, and the description is
// expanded there. Each job's folder then gets further names for the files that it needs.
import { relative } from "node:path";
import { UserError } from "../base/errors.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import type { JobId } from "../languages/joblog/index.ts";
import type { ClusterDraft } from "../languages/submit/index.ts";
import type { JobFiles } from "../protocol/http/spooling.ts";
import type { RequestHandler } from "../protocol/request-handler.ts";
import type { QueueRequest, SpooledFile } from "../protocol/requests.ts";
import { type Download, downloadsOf, notYours } from "./download.ts";
import type { Input } from "./plan.ts";
import { below } from "./problems.ts";
import { Destinations } from "./spooled-job.ts";
import { spoolClusters, Upload } from "./upload.ts";

type Handler = RequestHandler<QueueRequest>;

export class SentFiles {
  private constructor(
    private readonly upload: Upload,
    private readonly top: string,
    /** By name. */
    private readonly files: ReadonlyMap<string, SpooledFile>,
  ) {}

  /** Throws if the upload has ended. */
  static async of(handler: Handler, id: number): Promise<SentFiles> {
    const upload = new Upload(handler, id);
    await upload.add({ kind: "folder", job: `0.${id}`, name: "", mode: 0o700 });
    await upload.flush();
    const list = { kind: "listSpooled", job: `0.${id}` } as const;
    // Only a whole file is noted as an input.
    const partial = (await handler.call(list)).files.find(({ kind }) => kind === "file");
    if (partial) throw badUpload(`${partial.name} has not arrived whole`, "send its other pieces");
    const { files } = await handler.call({ ...list, withInputs: true });
    return new SentFiles(upload, await upload.begin(), new Map(files.map((file) => [file.name, file])));
  }

  get folder(): string {
    return `${this.top}/0.${this.upload.id}`;
  }

  /** `home` is where the caller has these files. Other absolute paths are the access point's. */
  async submit(drafts: readonly ClusterDraft[], home: string): Promise<string[]> {
    const { folder } = this;
    const clusters = await spoolClusters(
      drafts,
      this.top,
      async (job, { inputs, mayShareFiles }) => {
        if (!mayShareFiles && inputs.length > 0 && drafts.flatMap(({ jobs }) => jobs).length > 1)
          throw badUpload("jobs that run without file transfer cannot share an upload", "submit them one at a time");
        await this.upload.add({ kind: "folder", job, name: "", mode: 0o700 });
        const names = new Map<string, string>();
        for (const input of inputs) await this.link(job, input, names);
      },
      (path) => !`${path}/`.startsWith(`${folder}/`),
    );
    const atHome = (record: AdRecord): AdRecord =>
      Object.fromEntries(
        Object.entries(record).map(([name, field]) => [
          name,
          typeof field === "string" ? field.replaceAll(folder, () => home) : field,
        ]),
      );
    const warnings = await this.upload.submit(
      clusters.map((cluster) => ({ ...cluster, template: atHome(cluster.template), jobs: cluster.jobs.map(atHome) })),
    );
    await this.upload.end();
    return warnings;
  }

  /** `names` says which of the upload's files has each name in the job's folder. */
  private async link(job: string, input: Input, names: Map<string, string>): Promise<void> {
    const source = relative(this.folder, input.path);
    const own: SpooledFile | undefined =
      source === "" ? { kind: "folder", name: "", mode: 0o755 } : this.files.get(source);
    if (!own) throw badUpload(`the upload has no ${source}`, "send it, or correct its name");
    const prefix = source && `${source}/`;
    const inner = own.kind === "folder" ? [...this.files.values()].filter(({ name }) => name.startsWith(prefix)) : [];
    for (const file of [own, ...inner]) {
      const name = below(input.name, file === own ? "" : file.name.slice(prefix.length));
      const earlier = names.get(name);
      names.set(name, file.name);
      if (earlier === file.name) continue;
      if (earlier !== undefined && file.kind !== "folder")
        throw badUpload(`${earlier} and ${file.name} would both be named ${name}`, "rename one of them");
      const as = { job: `0.${this.upload.id}`, name: file.name };
      await this.upload.add(file.kind === "file" ? { kind: "same", job, name, as } : { ...file, job, name });
    }
  }
}

function badUpload(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-upload", problem, cure });
}

export async function listFiles(handler: Handler, id: JobId): Promise<JobFiles> {
  const job = await spooledJob(handler, id);
  const destinations = new Destinations(job.record);
  return {
    files: (await job.files()).map((file) => ({ ...file, destination: destinations.of(file.name) })),
    ad: job.record,
  };
}

export async function filesFetched(handler: Handler, id: JobId): Promise<Record<string, never>> {
  const job = await spooledJob(handler, id);
  if (!job.isCompleted) throw new UserError({ code: "wrong-state", problem: `job ${job.id} has not completed` });
  await job.finish();
  return {};
}

async function spooledJob(handler: Handler, { cluster, proc }: JobId): Promise<Download> {
  for await (const job of downloadsOf(handler, { targets: [{ cluster, proc }] })) {
    if (job.ad.string("Owner") !== handler.account) throw notYours(job);
    return job;
  }
  const problem = `job ${cluster}.${proc} has no spooled files: it was not spooled, or has left the queue`;
  throw new UserError({ code: "no-such-files", problem });
}
