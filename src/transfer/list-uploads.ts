import { constants } from "node:fs";
import { access, identityOf, lstatIfThere, namesIn, stat } from "./byte-paths.ts";
import { below, isStream, STAGING_PREFIX } from "./names.ts";
import { landingName, OutputRoutes } from "./output-routes.ts";
import { FileProblem, Problems } from "./problems.ts";
import type { Inputs, OutputScope, Uploads } from "./sandbox-files.ts";
import { listedFor, sourcePath } from "./send-outputs.ts";
import { linkedFolder, Skipped, targetOf } from "./send-tree.ts";
import { detectOutputs } from "./snapshot.ts";
import { type UrlMove, urlBelow, withoutSecrets } from "./urls/url.ts";

/** The outputs that go to URLs. One that is missing is left to `stageOutputs` to complain of. */
export async function listUploads(folder: string, inputs: Inputs, scope: OutputScope): Promise<Uploads> {
  const { routing } = inputs.snapshot;
  if (!routing || scope.kind === "named") return { moves: [], bytes: 0 };
  const routes = new OutputRoutes(routing);
  const problems = new Problems("readOutput");
  const skipped = new Skipped(folder);
  const moves = new Map<string, UrlMove & { readonly identity: string }>();
  let bytes = 0;

  const list = async (path: string, name: string, url: string | undefined, isNamed: boolean): Promise<void> => {
    const own = lstatIfThere(path);
    if (!own) return;
    if (own.isDirectory()) {
      for (const child of namesIn(path).filter((entry) => !entry.startsWith(STAGING_PREFIX))) {
        const inner = below(name, child);
        const innerUrl = routes.urlOf(inner) ?? (url && urlBelow(url, child));
        await visit(`${path.replace(/\/$/, "")}/${child}`, inner, innerUrl, false);
      }
      return;
    }
    if (url === undefined) return;
    const stats = isNamed ? stat(path) : targetOf(path);
    if (isNamed && stats?.isDirectory()) throw linkedFolder();
    if (!stats?.isFile()) return skipped.add(path, "not a file, nor a link to one");
    access(path, constants.R_OK);
    const identity = identityOf(stats);
    const earlier = moves.get(url);
    if (earlier?.identity === identity || (earlier && stats.size === 0 && isStream(name))) return;
    if (earlier) {
      const problem = `It and ${earlier.path} would both be sent to ${withoutSecrets(url)}`;
      throw new FileProblem("EEXIST", problem, "rename or remap one of them, or set preserve_relative_paths = true");
    }
    moves.set(url, { url, path, identity });
    bytes += stats.size;
  };
  const visit = (path: string, name: string, url: string | undefined, isNamed: boolean): Promise<void> =>
    problems.attempt(path, () =>
      list(path, name, url, isNamed).catch((error: unknown) => {
        if (isNamed) throw error;
        if (url !== undefined) skipped.addFailure(path, error);
        else if (error instanceof FileProblem) throw error;
      }),
    );

  const listed = listedFor(inputs, scope);
  for (const source of listed ?? detectOutputs(folder, inputs).files) {
    const name = landingName(source, routing.keepsPaths);
    await visit(sourcePath(folder, source), name, routes.urlOf(name), listed !== undefined);
  }
  for (const [stream, url] of routing.streams) await visit(`${folder}/${stream}`, stream, url, true);
  return {
    moves: Array.from(moves.values(), ({ url, path }) => ({ url, path })),
    bytes,
    skipped: skipped.list(),
    hold: problems.first,
  };
}
