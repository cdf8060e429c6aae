/** A backup is gzip over lines of JSON: a header, a line for each row and past job, and a count of those lines. */
import { createReadStream, createWriteStream } from "node:fs";
import { open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { pipeline } from "node:stream/promises";
import { createGunzip, createGzip } from "node:zlib";
import { z } from "zod";
import { messageOf, systemCodeOf, UserError } from "../../base/errors.ts";
import { converted, RUNS_WITH_STATES } from "../migrations.ts";
import { type Batch, type Change, KEY_COLUMNS, type PastJob, TABLES } from "../store.ts";

/** Rises with each migration that adds a table or changes what a row holds. Every earlier version can be read. */
const VERSION = 2;
const CHARACTERS_PER_BATCH = 2 ** 20;
const MAX_LINE = 2 ** 27;

const ad = z.record(z.string(), z.unknown());
const header = z.object({ kunturBackup: z.int(), takenAtMs: z.number() });
/** A damaged body travels as it is, and the manager that loads it sets it aside. */
const row = z
  .object({
    table: z.enum(TABLES),
    key: z.array(z.union([z.string(), z.int()])),
    body: z.unknown().refine((body) => body !== undefined),
  })
  .refine(
    ({ table, key }) =>
      key.map((part) => (typeof part === "string" ? "text" : "bigint")).join() ===
      Object.values(KEY_COLUMNS[table]).join(),
  );
/** Without a template, a job has that of the one before it. */
const pastJob = z.object({
  cluster: z.int(),
  proc: z.int(),
  accessPoint: z.string(),
  owner: z.string(),
  leftAtMs: z.number(),
  template: ad.optional(),
  attributes: ad,
  isRun: z.literal(true).optional(),
});
const trailer = z.object({ lines: z.int() });

export interface Contents {
  takenAtMs: number;
  jobs: number;
  pastJobs: number;
}

function tally(contents: Contents, { changes, history }: Batch): void {
  contents.jobs += changes.filter(({ table }) => table === "jobs").length;
  contents.pastJobs += history.filter(({ isRun }) => !isRun).length;
}

/** The file appears whole and synced, or not at all. */
export async function writeBackup(path: string, snapshot: Iterable<Batch> | AsyncIterable<Batch>): Promise<Contents> {
  const contents = { takenAtMs: Date.now(), jobs: 0, pastJobs: 0 };
  async function* text(): AsyncGenerator<string> {
    let pending = `${JSON.stringify({ kunturBackup: VERSION, takenAtMs: contents.takenAtMs })}\n`;
    let lines = 0;
    let lastCluster: number | undefined;
    for await (const batch of snapshot) {
      tally(contents, batch);
      const jobs = batch.history.map((job) => {
        const template = job.cluster === lastCluster ? undefined : job.template;
        lastCluster = job.cluster;
        const { cluster, proc, accessPoint, owner, leftAtMs, attributes, isRun } = job;
        return { cluster, proc, accessPoint, owner, leftAtMs, template, attributes, isRun };
      });
      for (const entry of [...batch.changes, ...jobs]) {
        pending += `${JSON.stringify(entry)}\n`;
        lines++;
        if (pending.length < CHARACTERS_PER_BATCH) continue;
        yield pending;
        pending = "";
      }
    }
    yield `${pending}${JSON.stringify({ lines })}\n`;
  }
  const draft = `${path}.${process.pid}~`;
  try {
    await pipeline(text, createGzip(), createWriteStream(draft, { flags: "wx", mode: 0o600, flush: true }));
    await rename(draft, path);
    const folder = await open(dirname(path));
    await folder.sync().finally(() => folder.close());
    return contents;
  } catch (error) {
    await rm(draft, { force: true }).catch(() => {});
    if (error instanceof UserError) throw error;
    const cure = "name a file in a folder that you can write, on a disk with room";
    throw new UserError({ code: "unwritable-file", problem: `cannot write ${path}: ${messageOf(error)}`, cure });
  }
}

/** Reads the whole file, to refuse a damaged one before anything is touched. */
export async function checkBackup(path: string): Promise<Contents> {
  const contents = { takenAtMs: 0, jobs: 0, pastJobs: 0 };
  for await (const batch of readBackup(path, (takenAtMs) => Object.assign(contents, { takenAtMs })))
    tally(contents, batch);
  return contents;
}

/** Throws, at the latest before it ends, unless the file is a whole backup. */
export async function* readBackup(path: string, dated?: (takenAtMs: number) => void): AsyncGenerator<Batch> {
  let batch = { changes: [] as Change[], history: [] as PastJob[] };
  let [lines, characters] = [-1, 0];
  let promisedLines: number | undefined;
  let last: PastJob | undefined;
  let version = VERSION;
  try {
    for await (const line of linesOf(path)) {
      // Entries are checked and then used as they came, since a parsed copy would drop an attribute named __proto__.
      const entry: object = JSON.parse(line);
      if (lines++ < 0) {
        const { kunturBackup, takenAtMs } = header.parse(entry);
        version = knownVersion(path, kunturBackup);
        dated?.(takenAtMs);
      } else if ("table" in entry) {
        row.parse(entry);
        batch.changes.push(version < 2 ? converted(entry as Change, [RUNS_WITH_STATES]) : (entry as Change));
      } else if ("cluster" in entry) {
        if (!pastJob.parse(entry).template && last?.cluster !== entry.cluster) throw new Error("a template is missing");
        last = { template: last?.template, ...entry, packed: undefined } as PastJob;
        batch.history.push(last);
      } else {
        promisedLines = trailer.parse(entry).lines;
      }
      characters += line.length;
      if (characters < CHARACTERS_PER_BATCH) continue;
      yield batch;
      [batch, characters] = [{ changes: [], history: [] }, 0];
    }
    if (promisedLines !== lines - 1) throw new Error("it is cut short");
  } catch (error) {
    throw refusal(path, error, lines + 1);
  }
  yield batch;
}

function knownVersion(path: string, version: number): number {
  if (version >= 1 && version <= VERSION) return version;
  const problem = `${path} is a backup of version ${version}, and this Kuntur reads up to version ${VERSION}`;
  throw new UserError({ code: "bad-backup", problem, cure: "restore it with the Kuntur that wrote it" });
}

function refusal(path: string, error: unknown, line: number): UserError {
  if (error instanceof UserError) return error;
  const cause =
    error instanceof z.ZodError || error instanceof SyntaxError
      ? `see its line ${Math.max(1, line)}`
      : messageOf(error);
  const problem = systemCodeOf(error)?.startsWith("E")
    ? `cannot read ${path}`
    : `${path} is not a whole backup of a pool`;
  return new UserError({
    code: "bad-backup",
    problem: `${problem}: ${cause}`,
    cure: "name a file that `kuntur backup` wrote",
  });
}

async function* linesOf(path: string): AsyncGenerator<string> {
  const text = createGunzip().setEncoding("utf8");
  // An error shows where the text is read.
  pipeline(createReadStream(path), text).catch(() => {});
  let rest = "";
  for await (const chunk of text as AsyncIterable<string>) {
    const lines = chunk.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    if (rest.length > MAX_LINE) throw new Error("a line has no end");
    yield* lines;
  }
}
