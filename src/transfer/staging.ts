/**
 * Each of a run's outputs is staged under a hidden name that follows from the job, the run and the output, beside its
 * destination or else in the job's Iwd. So there is no record to keep, and publishing a file is one rename.
 */
import { hash, randomInt } from "node:crypto";
import { constants, fstatSync, futimesSync, type Stats } from "node:fs";
import { readdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { getOrAdd } from "../base/collections.ts";
import { systemCodeOf } from "../base/errors.ts";
import type { RunId } from "../core/queue/outcome.ts";
import { encodeBytes, systemPath } from "../languages/classad/bytes.ts";
import { copyAcl } from "../os/system.ts";
import { BrokenChannel } from "./conversation.ts";
import {
  access,
  chgrp,
  chmod,
  identityAt,
  identityOf,
  lstat,
  lstatIfThere,
  namesIn,
  open,
  pacer,
  piecesOf,
  readlink,
  realpath,
  removeTree,
  stat,
  statIfThere,
  withFile,
} from "./disk.ts";
import type { Output, Plan } from "./plan.ts";
import { DETECTED, FileProblem, type Problems, STAGING_PREFIX } from "./problems.ts";

const MAX_LINKS = 40;
const STICKY = 0o1000;

/** A plan is of one run. */
const stems = new WeakMap<Plan, string>();

/** Somebody moved, removed or changed what was being written. The agent connects again, and begins anew. */
export class Disturbed extends BrokenChannel {
  constructor(readonly destination: string) {
    super(`${destination} was moved, removed or changed while it arrived`);
  }
}

/** Where an output may be staged, best first. */
export function stagingPlaces(run: RunId, plan: Plan, output: Output): string[] {
  const name = stemOf(run, plan) + digestOf(output.source);
  return stagingFolders(plan, output).map((folder) => (folder === "/" ? `/${name}` : `${folder}/${name}`));
}

/**
 * The order to discard an earlier run's output can be lost, or overtaken by its upload. So the run that counts looks for
 * what the others left, as far as the folders can be listed.
 */
export async function removeOtherRuns(run: RunId, plan: Plan): Promise<void> {
  const [jobStem, runStem] = [STAGING_PREFIX + digestOf(plan.identity), stemOf(run, plan)];
  for (const folder of new Set(plan.outputs().flatMap((output) => stagingFolders(plan, output)))) {
    for (const name of await readdir(systemPath(folder)).catch(() => [])) {
      if (name.startsWith(jobStem) && !name.startsWith(runStem)) await removeTree(join(folder, name)).catch(() => {});
    }
  }
}

export function findStaged(run: RunId, plan: Plan, output: Output): { path: string; stats: Stats }[] {
  return stagingPlaces(run, plan, output).flatMap((path) => {
    const stats = statsIfThere(path);
    return stats && !isForeign(path, stats) ? [{ path, stats }] : [];
  });
}

export async function removeStaged(run: RunId, plan: Plan, output: Output): Promise<void> {
  for (const { path } of findStaged(run, plan, output)) await removeTree(path);
}

/** Follows a path that is a link to where it leads, even if nothing is there yet. */
export function followLinks(start: string): { path: string; stats: Stats | undefined } {
  let path = start;
  for (let links = 0; links < MAX_LINKS; links++) {
    const stats = lstatIfThere(path);
    if (!stats?.isSymbolicLink()) return { path, stats };
    path = resolve(realpath(dirname(path)), readlink(path));
  }
  throw new FileProblem("ELOOP", "Too many levels of symbolic links", "remove the link that leads back to itself");
}

function stemOf(run: RunId, plan: Plan): string {
  return getOrAdd(stems, plan, () => STAGING_PREFIX + digestOf(plan.identity) + digestOf(run));
}

export function digestOf(text: string): string {
  return hash("sha256", systemPath(text)).slice(0, 16);
}

function stagingFolders(plan: Plan, output: Output): string[] {
  // Earlier releases staged a stream without regard to its remap.
  const unmapped = output.unmapped === undefined ? [] : foldersNear(output.unmapped);
  return [...new Set([...foldersNear(output.destination), resolve(plan.iwd), ...unmapped])];
}

/** A folder may come to exist between staging and publishing, so the list for one includes the list for none. */
function foldersNear(destination: string): string[] {
  try {
    const { path, stats } = followLinks(destination);
    // Within a folder that exists, renames work even if it is a mount point or its parent is read-only.
    if (stats?.isDirectory()) return [path, dirname(path)];
    return !stats || stats.isFile() ? [dirname(path)] : [];
  } catch {
    // Publishing will meet the same fault, and report it.
    return [];
  }
}

function statsIfThere(path: string): Stats | undefined {
  try {
    return lstatIfThere(path);
  } catch (error) {
    if (systemCodeOf(error) === "ENOTDIR" || systemCodeOf(error) === "EACCES") return undefined;
    throw error;
  }
}

/** In a folder such as /tmp, anybody can make a file of any name. */
function isForeign(path: string, stats: Stats): boolean {
  return stats.uid !== process.geteuid?.() && (stat(dirname(path)).mode & STICKY) !== 0;
}

/**
 * What an upload staged, in a few bytes that the manager keeps until the run is published. All the files of one output
 * get one modification time, chosen to the microsecond, and the receipt has their number. So a staged file that is gone
 * can be looked for at its destination, where no other file has that time.
 */

/** Between the times of two outputs. Node.js sets a time only to within a microsecond. */
const STEP_US = 4;
/** The precisions to which file systems cut times. */
const COARSE_US = [1000, 10_000, 1_000_000, 2_000_000];

export class Receipt {
  /** `counts` has the number of files of each output that was staged, in the order of `Plan.outputs`. */
  private constructor(
    private firstUs: number | undefined,
    private readonly counts: (number | undefined)[],
  ) {}

  /** Without a text, nothing is known to be staged. */
  static of(text = ""): Receipt {
    const [firstUs, ...counts] = text.split(",").map((field) => (/^\d+$/.test(field) ? Number(field) : undefined));
    return new Receipt(firstUs, counts);
  }

  toText(): string | undefined {
    return this.counts.length > 0 ? [this.firstUs, ...this.counts].join() : undefined;
  }

  countOf(output: Output): number | undefined {
    return this.counts[output.index];
  }

  addFolder({ index }: Output): void {
    this.counts[index] ??= 0;
  }

  addFile(output: Output, file: number): void {
    this.counts[output.index] = (this.countOf(output) ?? 0) + 1;
    this.mark(output, file);
  }

  /** False if the file takes no time of our choosing. */
  mark({ index }: Output, file: number): boolean {
    // By the file system's clock, since tools such as make compare it with that of other files.
    this.firstUs ??= 1000 * Math.floor(fstatSync(file).mtimeMs) + randomInt(1, 1000);
    const seconds = (this.firstUs + STEP_US * index) / 1e6;
    try {
      futimesSync(file, seconds, seconds);
      return true;
    } catch (error) {
      if (systemCodeOf(error) === undefined) throw error;
      return false;
    }
  }

  /** Whether all the files of an output are at their destinations. It may search whole folders, so ask it seldom. */
  async isInPlace(plan: Plan, output: Output): Promise<boolean> {
    const found = new Set<string>();
    const pace = pacer();
    const isFlat = output.source === DETECTED;
    const places = [output.destination, ...plan.remapTargetsIn(output)].map((path) => ({ path, depth: 0 }));
    for (const { path, depth } of places) {
      if (found.size >= (this.countOf(output) ?? 0)) break;
      await pace();
      try {
        const stats = depth === 0 || isFlat ? stat(path) : lstat(path);
        // A terminal keeps no trace.
        if (path === output.destination && stats.isCharacterDevice()) return true;
        if (stats.isFile() && this.isMarked(output, stats)) found.add(identityOf(stats));
        if (!stats.isDirectory() || (isFlat && depth > 0)) continue;
        for (const name of namesIn(path)) {
          if (!name.startsWith(STAGING_PREFIX)) places.push({ path: `${path}/${name}`, depth: depth + 1 });
        }
      } catch (error) {
        if (systemCodeOf(error) === undefined) throw error;
      }
    }
    return found.size >= (this.countOf(output) ?? 0);
  }

  private isMarked({ index }: Output, { mtimeMs }: Stats): boolean {
    const markUs = (this.firstUs ?? 0) + STEP_US * index;
    const timeUs = 1000 * mtimeMs;
    return Math.abs(timeUs - markUs) < STEP_US / 2 || COARSE_US.some((unit) => timeUs === markUs - (markUs % unit));
  }
}

/** What output must respect when a file stands at its destination. */

const READ = constants.O_RDONLY | constants.O_NONBLOCK;
const GROUP = 0o070;
const OTHERS = 0o007;

/** A rename would replace it all the same, and root could write to it. */
export function requireWritable(path: string, stats: Stats): void {
  if (isWritable(path, stats)) return;
  throw new FileProblem("EACCES", "It is read-only, so it was not replaced", "move it away, or make it writable");
}

export function isWritable(path: string, { mode }: Stats): boolean {
  try {
    access(path, constants.W_OK);
    return (mode & 0o222) !== 0;
  } catch (error) {
    if (systemCodeOf(error) !== "EACCES") throw error;
    return false;
  }
}

/** The group and others keep the rights that they had to the old file, unless the job has shut them out of the new. */
function inheritedMode(newMode: number, oldMode: number): number {
  let mode = newMode & 0o700;
  for (const users of [GROUP, OTHERS]) {
    if ((newMode & users & 0o444) === 0) continue;
    mode |= oldMode & users & 0o666;
    if ((oldMode & users & 0o555) !== 0) mode |= newMode & users & 0o111;
  }
  return mode;
}

/** Gives `draft` the group, the access control list and the mode that it must have to replace `old`, at `path`. Returns the mode. */
export function inheritAccess(draft: string, path: string, old: Stats, wantedMode?: number): number {
  const own = lstat(draft);
  let mode = inheritedMode(wantedMode ?? own.mode, old.mode);
  try {
    if (own.gid !== old.gid) chgrp(draft, old.gid);
  } catch (error) {
    if (systemCodeOf(error) === undefined) throw error;
    // The members of another group count as others.
    mode &= ~GROUP | ((mode & OTHERS) << 3);
  }
  // Where there is a list, the group's bits only bound its entries, and an entry may shut out one of the others.
  if (!copyAcl(encodeBytes(path), encodeBytes(draft))) mode &= ~(GROUP | OTHERS);
  if (mode !== (lstat(draft).mode & 0o777)) chmod(draft, mode);
  return mode;
}

/** Whether the file `whole` begins with all that is in `part`. */
export async function beginsWith(whole: string, part: string): Promise<boolean> {
  const pace = pacer();
  return withFile(open(part, READ), (partFile) =>
    withFile(open(whole, READ), async (wholeFile) => {
      let position = 0;
      for (const piece of piecesOf(partFile, 0, fstatSync(partFile).size)) {
        if (!piece.equals(Buffer.concat([...piecesOf(wholeFile, position, position + piece.length)]))) return false;
        position += piece.length;
        await pace();
      }
      return true;
    }),
  );
}

export function clashWith(what: string): FileProblem {
  return new FileProblem("EEXIST", `It is also ${what}, which would be overwritten`, "give one of them another name");
}

/** Refuses a standard stream that would overwrite the job's log, one of its inputs, or the other stream. */
export async function checkStreams(plan: Plan, problems: Problems): Promise<void> {
  const streams = plan.distinctStreams();
  for (const stream of streams) {
    const { destination } = stream;
    await problems.attempt(destination, () => {
      plan.guard?.check(destination, stream.unmapped !== undefined);
      const stats = statIfThere(destination);
      if (stats && !stats.isFile()) return;
      const isSame = (path: string): boolean =>
        path === destination || (stats !== undefined && identityAt(path) === identityOf(stats));
      if (plan.logs().some(isSame)) throw clashWith("the job's log");
      if (stats && plan.inputs().some(({ path }) => isSame(path))) throw clashWith("an input of the job");
      if (streams.some((other) => other !== stream && isSame(other.destination))) {
        throw new FileProblem("EEXIST", "Output and error go to it by two paths", "give both the same path");
      }
    });
  }
}
