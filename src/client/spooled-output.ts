// Brings spooled jobs' output to where their descriptions said. It is staged and published as at an access point, so the
// same rules keep it from destroying other files.
import { randomUUID } from "node:crypto";
import { constants, mkdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { getOrAdd } from "../base/collections.ts";
import { attempt, causeIn, systemCodeOf, UserError } from "../base/errors.ts";
import { systemPath } from "../languages/classad/index.ts";
import { EventSplitter } from "../languages/joblog/splitter.ts";
import { currentFolder } from "../os/system.ts";
import type { QueueRequest, Selection, SpooledFile } from "../protocol/requests.ts";
import {
  lstatIfThere,
  makeFolders,
  openMakingFolders,
  removeTree,
  symlink,
  syncFile,
  withFile,
  writeAll,
} from "../transfer/disk.ts";
import { Download, downloadsOf } from "../transfer/download.ts";
import type { Output, Plan } from "../transfer/plan.ts";
import { checkName, DETECTED, Problems, refusal, staysInside } from "../transfer/problems.ts";
import { publish } from "../transfer/publish.ts";
import { Destinations } from "../transfer/spooled-job.ts";
import { removeStaged, stagingPlaces } from "../transfer/staging.ts";
import { createFile, fillFile, receiveFolder, receiveLink, recreateFile } from "../transfer/trees.ts";
import { problemIn, Upload } from "../transfer/upload.ts";
import type { Connection } from "./connection.ts";

export interface FetchedOutput {
  /** With `owner`, the job is another user's, and its files are in a new folder that is named after it. */
  readonly fetched: { readonly id: string; readonly owner?: string; readonly paths: string[] }[];
  /** These jobs keep their files at the access point. */
  readonly failed: { readonly id: string; readonly problem: string }[];
}

interface Options {
  readonly signal?: AbortSignal;
  /** Leaves out standard output and error. */
  readonly skipsStreams?: boolean;
  /** Completed jobs stay in the queue, as in HTCondor. */
  readonly keepsJobs?: boolean;
}

/** Faults of one job, after which the others are still fetched. */
const JOB_FAULTS = ["bad-spool-file", "bad-transfer", "bad-remap", "match-macro", "permission-denied"];

/** A completed job may leave the queue once all its output is in place. */
export async function fetchSpooled(
  queue: Connection<QueueRequest>,
  selection: Selection,
  options: Options = {},
): Promise<FetchedOutput> {
  const result: FetchedOutput = { fetched: [], failed: [] };
  const logs = new LocalLogs();
  for await (const download of downloadsOf(queue, selection)) {
    const { id } = download;
    try {
      const owner = download.ad.string("Owner") ?? "";
      if (owner === queue.about.account) result.fetched.push({ id, paths: await deliver(download, logs, options) });
      else result.fetched.push({ id, owner, paths: await copyForSuperUser(queue, download, options) });
    } catch (error) {
      if (!(error instanceof UserError && JOB_FAULTS.includes(error.code))) throw error;
      result.failed.push({ id, problem: [causeIn(error), error.complaint.cure].filter(Boolean).join("; ") });
    }
  }
  return result;
}

/** Gives the paths of the files that it has put in place. */
export async function deliver(download: Download, logs: LocalLogs, options: Options): Promise<string[]> {
  const paths = await new Delivery(download, logs, options).run();
  await download.finish(options.keepsJobs);
  return paths;
}

/**
 * The owner chose the paths in the job's ad, and must not have files written there with a super user's rights. So none of
 * them is used, and the owner can still fetch as if nobody had.
 */
async function copyForSuperUser(
  queue: Connection<QueueRequest>,
  { id, ad }: Download,
  options: Options,
): Promise<string[]> {
  const folder = `${currentFolder()}/${id}`;
  const download = new Download(queue, { ...ad.toRecord(["ClusterId", "ProcId"]), Iwd: folder }, true);
  // A refusal comes before anything is made.
  await download.files();
  try {
    mkdirSync(systemPath(folder), 0o700);
  } catch (error) {
    const cure = "fetch another user's job in a folder that you can write to, and that has nothing of the job's name";
    throw new UserError({ code: "bad-transfer", problem: `cannot make ${folder}: ${systemCodeOf(error)}`, cure });
  }
  return new Delivery(download, new LocalLogs(), options).run().catch(async (error: unknown) => {
    await removeTree(folder);
    throw error;
  });
}

/**
 * Brings files to `folder` on this machine by way of the spool. `fill` puts them in the place that it is given at the
 * access point, and calls `renew` now and then if that takes long.
 */
export async function fetchThroughSpool<Result>(
  queue: Connection<QueueRequest>,
  folder: string,
  keepsExisting: boolean,
  fill: (place: string, renew: () => Promise<void>) => Promise<Result>,
): Promise<Result> {
  const upload = new Upload(queue);
  const job = `0.${upload.id}`;
  const renew = async (): Promise<void> => {
    await upload.add({ kind: "folder", job, name: "", mode: 0o700 });
    await upload.flush();
  };
  const top = await upload.begin();
  try {
    const result = await fill(`${top}/${job}`, renew);
    const record = { ClusterId: 0, ProcId: upload.id, Iwd: folder, KunturKeepExisting: keepsExisting };
    await new Delivery(new Download(queue, record), new LocalLogs(), {}).run();
    return result;
  } finally {
    await upload.end();
  }
}

class Delivery {
  private readonly key = randomUUID();
  private readonly problems = new Problems("fetchOutput");
  private readonly plan: Plan;
  private readonly destinations: Destinations;
  private readonly paths: string[] = [];
  private stagedFolder: string | undefined;

  constructor(
    private readonly download: Download,
    private readonly logs: LocalLogs,
    private readonly options: Options,
  ) {
    this.destinations = new Destinations(download.record);
    this.plan = this.destinations.plan;
  }

  async run(): Promise<string[]> {
    const { plan, problems, download } = this;
    const files = await download.files();
    const isLog = ({ name }: SpooledFile): boolean => name === download.log;
    const isTopLink = ({ kind, name }: SpooledFile): boolean => kind === "link" && !name.includes("/");
    try {
      for (const file of files.filter((file) => !isLog(file) && !isTopLink(file)))
        await this.step(this.destinations.of(file.name), () => this.stage(file));
      problems.first = await publish(this.key, plan);
      if (problems.first) throw problemIn({ ...problems.first, reason: atHome(problems.first.reason) });
    } finally {
      for (const output of plan.outputs()) await removeStaged(this.key, plan, output).catch(() => {});
    }
    for (const file of files) {
      const { log } = this.destinations;
      if (file.kind === "link" && isTopLink(file)) await this.step(file.name, async () => this.placeLink(file));
      else if (file.kind === "file" && isLog(file) && log)
        await this.step(log, async () => this.logs.add(log, download.pieces(file)));
    }
    return this.paths;
  }

  private async step(path: string, action: () => Promise<void>): Promise<void> {
    this.options.signal?.throwIfAborted();
    await this.problems.attempt(path, action);
    if (this.problems.first) throw problemIn(this.problems.first);
  }

  private async stage(file: SpooledFile): Promise<void> {
    checkName(file.name);
    const stream = this.destinations.streamAt(file.name);
    if (stream && this.options.skipsStreams) return;
    if (file.kind === "folder") return receiveFolder(`${this.folder()}/${file.name}`, file.mode);
    if (file.kind === "link") {
      makeFolders(dirname(`${this.folder()}/${file.name}`));
      return receiveLink(this.folder(), file);
    }
    const descriptor = stream ? this.createAt(stream, createFile) : recreateFile(`${this.folder()}/${file.name}`);
    await fillFile(descriptor, { ...file, pieces: this.piecesOf(file) });
    await withFile(descriptor, syncFile);
    this.paths.push(this.destinations.of(file.name));
  }

  private async *piecesOf(file: Extract<SpooledFile, { kind: "file" }>): AsyncGenerator<Buffer> {
    for await (const piece of this.download.pieces(file)) {
      this.options.signal?.throwIfAborted();
      yield piece;
    }
  }

  private folder(): string {
    const found = this.plan.outputs().find(({ source }) => source === DETECTED) as Output;
    this.stagedFolder ??= this.createAt(found, (path) => {
      makeFolders(path, 0o700);
      return path;
    });
    return this.stagedFolder;
  }

  /** At the best of the output's staging places that will have it. */
  private createAt<Made>(output: Output, create: (path: string) => Made): Made {
    makeFolders(this.plan.iwd);
    const places = stagingPlaces(this.key, this.plan, output);
    for (const path of places.slice(0, -1)) {
      const made = lstatIfThere(dirname(path)) && attempt(() => create(path));
      if (made !== undefined) return made;
    }
    return create(places.at(-1) ?? "");
  }

  /** Publishing takes a name at the top for one that the job chose, and would follow it. A link replaces nothing. */
  private placeLink({ name, target }: Extract<SpooledFile, { kind: "link" }>): void {
    checkName(name);
    if (!staysInside(target, 0)) throw refusal(name);
    const path = this.plan.destinationOf(name);
    if (!lstatIfThere(path)?.isSymbolicLink()) symlink(target, path);
  }
}

function atHome(reason: string): string {
  return reason.replace(/^Transfer output files failure at access point: writing to file/, "cannot write");
}

/** Jobs often share a log, and one job can be fetched twice. So a log gets the events that it lacks, at its end. */
export class LocalLogs {
  private readonly known = new Map<string, Map<string, number>>();

  async add(path: string, pieces: AsyncIterable<Buffer>): Promise<void> {
    const whole: Buffer[] = [];
    for await (const piece of pieces) whole.push(piece);
    const present = getOrAdd(this.known, path, () =>
      countEvents(lstatIfThere(path) && attempt(() => readFileSync(systemPath(path)))),
    );
    const seen = new Map<string, number>();
    const fresh = eventsIn(Buffer.concat(whole)).filter((event) => {
      seen.set(event, (seen.get(event) ?? 0) + 1);
      return (seen.get(event) ?? 0) > (present.get(event) ?? 0);
    });
    const flags = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT;
    await withFile(openMakingFolders(path, flags, 0o644), async (file) => {
      await writeAll(file, Buffer.from(fresh.join(""), "latin1"));
      await syncFile(file).catch(() => {});
    });
  }
}

function eventsIn(bytes: Buffer): string[] {
  return new EventSplitter().push(bytes).map(({ record }) => record.toString("latin1"));
}

function countEvents(bytes: Buffer = Buffer.alloc(0)): Map<string, number> {
  const counts = new Map<string, number>();
  for (const event of eventsIn(bytes)) counts.set(event, (counts.get(event) ?? 0) + 1);
  return counts;
}
