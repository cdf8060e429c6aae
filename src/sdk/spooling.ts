// Sends and fetches jobs' files with the commands' own code, whose requests become calls of the HTTP API.
import { isAbsolute, join, normalize } from "node:path";
import { UserError } from "../base/errors.ts";
import { InputSender } from "../client/spool.ts";
import { deliver, LocalLogs } from "../client/spooled-output.ts";
import type * as Api from "../protocol/http/index.ts";
import type { Calls } from "../protocol/request-handler.ts";
import type { QueueRequest, SpoolEntry } from "../protocol/requests.ts";
import { Download } from "../transfer/download.ts";
import { trimmed } from "../transfer/plan.ts";
import { Upload } from "../transfer/upload.ts";
import { idsOf, jobPath } from "./ids.ts";
import { itemsOf } from "./reading.ts";
import type { Retrieved } from "./records.ts";
import type { CallOptions, Jobs } from "./requests.ts";
import type { Transport } from "./transport.ts";

function callsBy(answer: (request: QueueRequest) => unknown): Calls<QueueRequest> {
  return { call: async (request) => (await answer(request)) as never };
}

/** Sends the files, and calls `submit` with the upload that has them. */
export async function withUpload(
  transport: Transport,
  {
    folder,
    files,
    accessPoint,
    signal,
  }: { folder: string; files: readonly string[]; accessPoint?: string } & CallOptions,
  submit: (upload: Api.Upload) => Promise<Api.Submitted>,
): Promise<Api.Submitted> {
  const outsider = files.find((name) => isAbsolute(name) || normalize(name).split("/")[0] === "..");
  if (outsider !== undefined)
    throw new UserError({
      code: "bad-upload",
      problem: `${outsider} is not a path inside ${folder}`,
      cure: "name files relative to `folder`",
    });
  const place = await transport.json<Api.Upload>({ path: "/uploads", body: { accessPoint }, signal });
  const path = `/uploads/${place.upload}`;
  const upload = new Upload(
    callsBy((request) => {
      const entries = request.kind === "upload" ? request.entries : [];
      const body: Api.UploadFiles = { accessPoint: place.accessPoint, files: entries.flatMap(fileOf) };
      return transport.json({ path: `${path}/files`, body, signal });
    }),
  );
  try {
    const inputs = files.map((name) => ({ path: join(folder, name), name: trimmed(name).replace(/^\.$/, "") }));
    const sender = new InputSender(upload);
    await sender.send("", inputs, false);
    await upload.flush();
    const submitted = await submit(place);
    return { ...submitted, warnings: [...sender.warnings, ...submitted.warnings] };
  } finally {
    const query = { accessPoint: place.accessPoint };
    await transport.json({ path, method: "DELETE", query, patienceMs: 0 }).catch(() => {});
  }
}

function fileOf(entry: SpoolEntry): Api.UploadFiles["files"] {
  const { name } = entry;
  if (entry.kind === "file")
    return [{ name, base64: entry.base64, mode: entry.mode, offset: entry.from, size: entry.size }];
  if (entry.kind === "link") return [{ name, linkTo: entry.target }];
  return entry.kind === "folder" && name !== "" ? [{ name, isFolder: true, mode: entry.mode }] : [];
}

export async function retrieve(transport: Transport, jobs: Jobs, { signal }: CallOptions): Promise<Retrieved[]> {
  const ids: string[] = [];
  for (const id of idsOf(jobs)) {
    const query = { cluster: id, constraint: "SUBMIT_Iwd =!= undefined" };
    if (id.includes(".")) ids.push(id);
    else for await (const job of itemsOf<Api.Job>(transport, { path: "/jobs", query, signal })) ids.push(job.id);
  }
  const logs = new LocalLogs();
  const retrieved: Retrieved[] = [];
  for (const id of ids) {
    const path = `${jobPath(id)}/files`;
    const listed = await transport.json<Api.JobFiles>({ path, signal });
    const calls = callsBy((request) => {
      if (request.kind === "listSpooled") return listed;
      if (request.kind !== "readSpooled") return transport.json({ path: `${path}/fetched`, body: {}, signal });
      const query = { name: request.name, offset: request.from, limit: request.size };
      return transport.json({ path: `${path}/piece`, query, signal });
    });
    retrieved.push({ id, paths: await deliver(new Download(calls, listed.ad), logs, { signal }) });
  }
  return retrieved;
}
