// Spooling for HTCondor's clients. They queue their jobs on hold, and send the files on a second connection. If that
// fails, the jobs are removed.
import { resolve } from "node:path";
import { getOrAdd } from "../base/collections.ts";
import { UserError } from "../base/errors.ts";
import { Status } from "../core/queue/job.ts";
import { HoldCode } from "../core/queue/outcome.ts";
import { type AdRecord, ClassAd, exprField } from "../languages/classad/index.ts";
import type { JobId } from "../languages/joblog/index.ts";
import type { ClusterDraft } from "../languages/submit/index.ts";
import type { RequestHandler } from "../protocol/request-handler.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import { type Download, downloadsOf, notYours } from "../transfer/download.ts";
import { asSubmitted, Destinations, remapsText } from "../transfer/spooled-job.ts";
import { spoolClusters, Upload } from "../transfer/upload.ts";
import { type Receiver, receiveFiles, type Sent, sendFiles } from "./file-transfer.ts";
import type { CommandContext } from "./service.ts";
import { malformed } from "./values.ts";

type Context = CommandContext<QueueRequest>;

const OK = 1;
const OLD_EXECUTABLE_NAME = "condor_exec.exe";
/** A client that dies between its two connections leaves jobs that can never run. */
const UNLESS_SPOOLED = exprField("isUndefined(StageInFinish) ? QDate + 43200 : -1");

/** Points the clusters whose files are to come to their folders in the spool. Gives `drafts` itself if there are none. */
export async function awaitingFiles(
  handler: RequestHandler<QueueRequest>,
  drafts: ClusterDraft[],
): Promise<ClusterDraft[]> {
  const awaits = ({ template, jobs }: ClusterDraft): boolean =>
    (jobs[0]?.HoldReasonCode ?? template.HoldReasonCode) === HoldCode.spoolingInput;
  if (!drafts.some(awaits)) return drafts;
  const upload = new Upload(handler);
  const top = await upload.begin();
  await upload.end();
  const spooled = await spoolClusters(drafts.filter(awaits), top);
  return drafts.map((draft) => {
    const changed = spooled.find(({ id }) => id === draft.id);
    return changed ? { ...changed, template: { TimerRemove: UNLESS_SPOOLED, ...changed.template } } : draft;
  });
}

export async function spoolJobFiles({ channel, handler, opening }: Context): Promise<void> {
  const first = await opening();
  first.string();
  const count = first.integer();
  if (count < 1) throw malformed("it names no job");
  const ids = await channel.receive();
  const named: JobId[] = [];
  while (named.length < count) named.push({ cluster: ids.integer(), proc: ids.integer() });
  const jobs = new Map<string, Download>();
  for await (const job of downloadsOf(handler, { targets: named })) jobs.set(job.id, job);
  const refusal = named.map((id) => refusalOf(id, jobs, handler.account)).find(Boolean);
  const selection = { targets: named };
  const StageInStart = Math.floor(Date.now() / 1000);
  const upload = new Upload(handler);
  try {
    await upload.begin(true);
    for (const { cluster, proc } of named)
      await receiveFiles(channel, receiverOf(upload, jobs.get(`${cluster}.${proc}`), refusal));
    const set = { StageInStart, StageInFinish: Math.floor(Date.now() / 1000) };
    await handler.call({ kind: "editJobs", selection, set });
    await handler.call({ kind: "actOnJobs", action: "release", selection, reason: "Data files spooled" });
  } catch (error) {
    if (!refusal) await handler.call({ kind: "actOnJobs", action: "remove", selection, reason: "Spooling failed" });
    throw error;
  } finally {
    await upload.end();
  }
  await channel.send(OK);
}

function refusalOf(
  { cluster, proc }: JobId,
  jobs: ReadonlyMap<string, Download>,
  account: string,
): UserError | undefined {
  const job = jobs.get(`${cluster}.${proc}`);
  if (job && job.ad.string("Owner") !== account) return notYours(job);
  if (job?.ad.number("JobStatus") === Status.held && !job.ad.has("StageInFinish")) return undefined;
  const problem = `job ${cluster}.${proc} is not waiting for its files`;
  return new UserError({ code: "wrong-state", problem, cure: "submit it with spool = True, and send its files once" });
}

function receiverOf(upload: Upload, download: Download | undefined, refusal: UserError | undefined): Receiver {
  const { id: job = "", ad = new ClassAd() } = download ?? {};
  const names = new Set<string>();
  const nameOf = (sent: string): string => {
    if (names.has(sent)) {
      const cure = "rename one of them, or set preserve_relative_paths = true";
      throw new UserError({ code: "bad-transfer", problem: `two inputs would both be named ${sent}`, cure });
    }
    names.add(sent);
    return sent === OLD_EXECUTABLE_NAME ? (ad.string("Cmd") ?? sent) : sent;
  };
  return {
    async expect(bytes) {
      if (refusal) throw refusal;
      await upload.add({ kind: "folder", job, name: "", mode: 0o700 });
      await upload.flush(Math.max(0, Math.min(Math.trunc(bytes), 2 ** 52)));
    },
    folder: (name, mode) => upload.add({ kind: "folder", job, name, mode }),
    file: async (header, pieces) => upload.addFile(job, { ...header, name: nameOf(header.name) }, pieces),
    finish: () => upload.flush(),
  };
}

export async function transferData({ channel, handler, opening }: Context): Promise<void> {
  const request = await opening();
  request.string();
  const jobs: Download[] = [];
  for await (const job of downloadsOf(handler, { constraint: request.string() || undefined, mine: true }))
    jobs.push(job);
  const places = new Map(jobs.map((job) => [job, new Destinations(job.record)]));
  // The client replaces its log, so jobs that share one send it as one, with the last of them.
  const logs = new Map<string | undefined, Download[]>();
  for (const [job, { log }] of places) getOrAdd(logs, log, () => []).push(job);
  await channel.send(jobs.length);
  for (const [job, destinations] of places) {
    const entries: Sent[] = [];
    for (const file of await job.files()) {
      if (file.kind === "folder") entries.push({ name: file.name, mode: file.mode });
      else if (file.kind === "file" && file.name !== job.log) entries.push({ ...file, pieces: job.pieces(file) });
    }
    const sharers = logs.get(destinations.log) ?? [];
    if (job.log !== undefined && sharers.at(-1) === job) entries.push(await logOf(job.log, sharers));
    await channel.send(adFor(job, destinations, entries));
    await sendFiles(channel, entries);
  }
  if ((await channel.receive()).integer() === OK) for (const job of jobs) await job.finish(true);
}

async function logOf(name: string, jobs: readonly Download[]): Promise<Sent> {
  const parts: { job: Download; file: Parameters<Download["pieces"]>[0] }[] = [];
  for (const job of jobs) {
    const file = (await job.files()).find((each) => each.name === job.log);
    if (file?.kind === "file") parts.push({ job, file });
  }
  async function* pieces(): AsyncGenerator<Buffer> {
    for (const { job, file } of parts) yield* job.pieces(file);
  }
  return { name, mode: 0o644, size: parts.reduce((sum, { file }) => sum + file.size, 0), pieces: pieces() };
}

/** The client puts a file in the job's Iwd unless it is remapped. */
function adFor(job: Download, destinations: Destinations, entries: readonly Sent[]): AdRecord {
  const record = Object.entries(asSubmitted(job.record)).filter(([name]) => !name.startsWith("SUBMIT_"));
  const remaps = entries
    .map(({ name }) => [name, destinations.of(name)] as const)
    .filter(([name, path]) => path !== resolve(destinations.plan.iwd, name));
  return { ...Object.fromEntries(record), TransferOutputRemaps: remapsText(remaps) };
}
