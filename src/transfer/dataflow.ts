// `skip_if_dataflow`: whether a job's outputs are newer than all that it reads. In any doubt they are not.
import { isAbsolute, resolve } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import { isUrl } from "../languages/submit/paths.ts";
import { identityOf, lstat, namesIn, pacer, stat } from "./disk.ts";
import { landingName, type Plan, trimmed } from "./plan.ts";

/** `isInPlace` is for a job that would run on a shared file system, where nothing is remapped. */
export async function isUpToDate(plan: Plan, isInPlace: boolean): Promise<boolean> {
  const inputs = [...plan.inputs().map(({ path }) => path), ...plan.sharedInputs()];
  const listed = plan.listedOutputs() ?? [];
  if (listed.length === 0 || inputs.some(isUrl) || plan.urlRouting()) return false;
  const outputs = plan
    .outputs()
    .filter(({ source }) => listed.includes(source))
    .map(({ source, name, destination }) => {
      if (isInPlace || (isAbsolute(source) && !plan.routes.isRemapped(name))) return resolve(plan.iwd, source);
      // The contents of a folder would lie among other files, where nothing shows which they are.
      return landingName(source, false) === "" ? undefined : destination;
    });
  try {
    let newestMs = Number.NEGATIVE_INFINITY;
    for (const path of inputs) {
      // A link may have been turned to another file, which is old.
      newestMs = Math.max(newestMs, lstat(trimmed(path)).mtimeMs);
      for await (const { ms } of timesBelow(path)) newestMs = Math.max(newestMs, ms);
    }
    for (const path of outputs) if (path === undefined || !(await isNewer(path, newestMs))) return false;
    return outputs.length > 0;
  } catch (error) {
    if (systemCodeOf(error) === undefined) throw error;
    return false;
  }
}

/** An empty folder is no result. */
async function isNewer(path: string, thanMs: number): Promise<boolean> {
  let hasFile = false;
  for await (const { ms, isFolder } of timesBelow(path)) {
    if (!isFolder && ms <= thanMs) return false;
    hasFile ||= !isFolder;
  }
  return hasFile;
}

async function* timesBelow(top: string): AsyncGenerator<{ ms: number; isFolder: boolean }> {
  const [waiting, seen, pace] = [[top], new Set<string>(), pacer()];
  for (let path = waiting.pop(); path !== undefined; path = waiting.pop()) {
    const stats = stat(path);
    if (seen.has(identityOf(stats))) continue;
    seen.add(identityOf(stats));
    yield { ms: stats.mtimeMs, isFolder: stats.isDirectory() };
    if (stats.isDirectory()) for (const name of namesIn(path)) waiting.push(`${path}/${name}`);
    await pace();
  }
}
