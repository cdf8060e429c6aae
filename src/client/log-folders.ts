import { mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import { systemPath } from "../languages/classad/index.ts";
import type { ClusterDraft } from "../languages/submit/index.ts";

/** As in HTCondor, a job log may name a folder that does not exist yet. */
export function makeLogFolders(clusters: readonly ClusterDraft[]): void {
  const folders = new Set<string>();
  for (const { UserLog: path } of clusters.flatMap(({ template, jobs }) => [template, ...jobs])) {
    if (typeof path === "string" && !path.includes("$$(")) folders.add(dirname(path));
  }
  for (const folder of folders) {
    try {
      mkdirSync(systemPath(folder), { recursive: true });
    } catch (error) {
      // The file checks have told of it, and the job will be held for it.
      if (systemCodeOf(error) === undefined) throw error;
    }
  }
}
