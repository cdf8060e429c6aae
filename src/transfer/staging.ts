/**
 * Each of a run's outputs is staged under a hidden name that follows from the job, the run and the output, beside its
 * destination or else in the job's Iwd. So there is no record to keep, and publishing a file is one rename.
 */
import { hash } from "node:crypto";
import type { Stats } from "node:fs";
import { readdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import { getOrAdd } from "../base/maps.ts";
import type { RunId } from "../core/queue/outcome.ts";
import { systemPath } from "../languages/classad/bytes.ts";
import { lstatIfThere, readlink, realpath, stat } from "./byte-paths.ts";
import { STAGING_PREFIX } from "./names.ts";
import type { Output, Plan } from "./plan.ts";
import { FileProblem } from "./problems.ts";
import { removeTree } from "./trees.ts";
import { BrokenChannel } from "./wire.ts";

const MOST_LINKS = 40;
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
  for (let links = 0; links < MOST_LINKS; links++) {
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
