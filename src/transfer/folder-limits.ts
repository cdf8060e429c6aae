// LIMIT_DIRECTORY_ACCESS and ALLOW_TRANSFER_REMAP_TO_MKDIR: where an access point reads and writes for jobs.
import { basename, dirname, join } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import { readlink, realpath, statIfThere } from "./disk.ts";
import { FileProblem, NOWHERE } from "./problems.ts";
import type { FolderLimits } from "./user-files.ts";

const MAX_LINKS = 40;

export class FolderGuard {
  private readonly patterns: readonly RegExp[];

  constructor(private readonly limits: FolderLimits) {
    this.patterns = limits.allowed.map((folder) => {
      const prefix = folder.endsWith("*") ? folder : `${realPlaceOf(folder).replace(/\/$/, "")}/`;
      const parts = prefix.split("*").map((part) => part.replace(/[^\w/]/g, "\\$&"));
      return new RegExp(`^${parts.join(".*")}`, "s");
    });
  }

  allows(path: string): boolean {
    if (this.patterns.length === 0 || path === NOWHERE) return true;
    const place = `${realPlaceOf(path)}/`;
    return this.patterns.some((pattern) => pattern.test(place));
  }

  /** Throws a `FileProblem` unless the path may be used. */
  check(path: string, isRemapTarget = false): void {
    if (!this.allows(path)) {
      const problem = "It lies outside the folders that the access point's LIMIT_DIRECTORY_ACCESS allows";
      throw new FileProblem("EACCES", problem, `keep the job's files in ${this.limits.allowed.join(" or ")}`);
    }
    if (isRemapTarget && !this.limits.remapsMakeFolders && !statIfThere(dirname(path)))
      throw new FileProblem(
        "ENOENT",
        "Its folder is missing, and ALLOW_TRANSFER_REMAP_TO_MKDIR is false",
        "make the folder",
      );
  }
}

/** Where a path leads, even if its last parts, or those of a link's target, do not exist yet. */
function realPlaceOf(path: string, links = 0): string {
  const real = unlessFailing(() => realpath(path));
  if (real !== undefined || dirname(path) === path) return real ?? path;
  const folder = realPlaceOf(dirname(path), links);
  const place = join(folder, basename(path));
  const target = links < MAX_LINKS ? unlessFailing(() => readlink(place)) : undefined;
  return target === undefined ? place : realPlaceOf(target.startsWith("/") ? target : `${folder}/${target}`, links + 1);
}

function unlessFailing(call: () => string): string | undefined {
  try {
    return call();
  } catch (error) {
    if (systemCodeOf(error) === undefined) throw error;
    return undefined;
  }
}
