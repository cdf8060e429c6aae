import { existsSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { type ErrorInfo, UserError } from "../base/errors.ts";
import { usageError } from "../client/command.ts";
import { systemPath } from "../languages/classad/index.ts";
import type { Dag } from "../languages/dag/index.ts";
import { holderOf } from "../os/pid-file.ts";
import { currentFolder } from "../os/system.ts";
import { type DagRequest, type LoadedDag, loadDag } from "./load.ts";
import { sharedNodeOutputs } from "./node-descriptions.ts";
import { RunFiles, writing } from "./run-files.ts";
import { submitFileText } from "./submit-file.ts";

export interface PreparedDag extends LoadedDag {
  readonly files: RunFiles;
  readonly warnings: readonly ErrorInfo[];
}

const MAX_MISSING_NAMED = 10;

/** Checks the DAG, and writes the submit file of the job that is to run it. A refusal leaves every file as it was. */
export function prepareDag(request: DagRequest): PreparedDag {
  const { dagFiles, args } = request;
  const [first] = dagFiles;
  if (first === undefined) throw usageError("name a DAG file", "for example: condor_submit_dag flow.dag");
  // condor_dagman opens its files by plain strings, and would use another name.
  const odd = [currentFolder(), ...dagFiles].find((path) => systemPath(path) !== path);
  if (odd !== undefined) {
    const problem = `a DAG cannot be run from ${odd}, whose name is not valid UTF-8`;
    throw new UserError({ code: "not-utf8", problem, cure: "rename it" });
  }
  const files = new RunFiles(first, dagFiles.length > 1, args.value("outfile_dir"));
  const startsAfresh = args.has("force") && !args.integer("dorescuefrom", 0);
  const loaded = loadDag(request, files, startsAfresh ? 0 : undefined);
  const text = submitFileText(request, loaded.dag, files);
  refuseIfRunning(files);
  const mayReplace = loaded.rescue > 0 || ["force", "update_submit", "dorecovery"].some((option) => args.has(option));
  if (!mayReplace && existsSync(files.submit)) {
    throw new UserError({
      code: "dag-files-exist",
      problem: `"${files.submit}" already exists, so this DAG has been submitted before`,
      cure: "add -force to run all of it again, or -dorecovery to carry on with a run that was cut short",
    });
  }
  const stale = [files.halt, ...(args.has("force") ? [files.output, files.error, files.log, files.journal] : [])];
  for (const file of stale) writing(file, () => rmSync(file, { force: true }));
  if (startsAfresh) files.retireRescuesAfter(0);
  files.replace(files.submit, text);
  return {
    ...loaded,
    files,
    warnings: [
      ...loaded.dag.warnings,
      ...loaded.settings.warnings,
      ...missingFiles(loaded.dag),
      ...sharedNodeOutputs(request, loaded),
    ],
  };
}

export function refuseIfRunning({ first, lock }: Pick<RunFiles, "first" | "lock">, pid = holderOf(lock)): void {
  if (pid === undefined) return;
  throw new UserError({
    code: "dag-is-running",
    problem: `${first} is running already: process ${pid} holds ${lock}`,
    cure: "wait for it, or remove its job with condor_rm",
  });
}

/** Only of the nodes that start at once: a script or an earlier node may yet write the others' files. */
function missingFiles({ nodes, dependencies }: Dag): ErrorInfo[] {
  const children = new Set(dependencies.flatMap((dependency) => dependency.children));
  const checked = new Set<string>();
  const problems: ErrorInfo[] = [];
  for (const node of nodes) {
    const { work, name, at } = node;
    if (work.kind === "inline" || node.isNoop || node.isDone || node.isFinal || node.scripts.PRE || children.has(node))
      continue;
    const path = resolve(node.folder, work.file);
    if (!checked.has(path) && !existsSync(path))
      problems.push({ code: "no-submit-file", problem: `node ${name} will fail, since ${path} does not exist`, at });
    checked.add(path);
    if (problems.length === MAX_MISSING_NAMED) break;
  }
  return problems;
}
