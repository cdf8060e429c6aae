import { lstatSync, readdirSync, statSync } from "node:fs";
import { type UrlMove, urlBelow } from "../urls/url.ts";
import { below, STAGING_PREFIX } from "./names.ts";
import { landingName, OutputRoutes } from "./output-routes.ts";
import { Problems } from "./problems.ts";
import type { Inputs, OutputScope, Uploads } from "./sandbox-files.ts";
import { listedFor, sourcePath } from "./send-outputs.ts";
import { linkedFolder } from "./send-tree.ts";
import { detectOutputs } from "./snapshot.ts";

/** The outputs that go to URLs. One that is missing is left to `stageOutputs` to complain of. */
export async function listUploads(folder: string, inputs: Inputs, scope: OutputScope): Promise<Uploads> {
  const { routing } = inputs.snapshot;
  if (!routing || scope.kind === "named") return { moves: [], bytes: 0 };
  const routes = new OutputRoutes(routing);
  const problems = new Problems("readOutput");
  const moves: UrlMove[] = [];
  let bytes = 0;
  const visit = (path: string, name: string, url: string | undefined): Promise<void> =>
    problems.attempt(path, async () => {
      if (!lstatSync(path, { throwIfNoEntry: false })) return;
      const stats = statSync(path);
      if (stats.isFile() && url !== undefined) {
        moves.push({ url, path });
        bytes += stats.size;
      }
      if (!stats.isDirectory()) return;
      if (lstatSync(path).isSymbolicLink()) throw linkedFolder();
      for (const child of readdirSync(path).filter((entry) => !entry.startsWith(STAGING_PREFIX))) {
        const inner = below(name, child);
        await visit(`${path.replace(/\/$/, "")}/${child}`, inner, routes.urlOf(inner) ?? (url && urlBelow(url, child)));
      }
    });
  for (const [stream, url] of routing.streams) await visit(`${folder}/${stream}`, stream, url);
  for (const source of listedFor(inputs, scope) ?? detectOutputs(folder, inputs).files) {
    const name = landingName(source, routing.keepsPaths);
    await visit(sourcePath(folder, source), name, routes.urlOf(name));
  }
  return { moves, bytes, hold: problems.first };
}
