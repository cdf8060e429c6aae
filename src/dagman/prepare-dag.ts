import { existsSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { getOrAdd } from "../base/collections.ts";
import { type ErrorInfo, messageOf, UserError } from "../base/errors.ts";
import { Arguments, usageError } from "../client/command.ts";
import { diskFiles, type Submission, thisSubmitter } from "../client/submission.ts";
import { systemPath } from "../languages/classad/index.ts";
import type { Dag, DagNode, Dependency, Variable } from "../languages/dag/index.ts";
import { located } from "../languages/macros/index.ts";
import { type ClusterDraft, draftClusters, readDescription } from "../languages/submit/index.ts";
import { decodeKeepingBytes } from "../languages/text.ts";
import { includeHost } from "../os/config.ts";
import { holderOf } from "../os/pid-file.ts";
import { currentEnvironment, currentFolder } from "../os/system.ts";
import { overwritesIn } from "../transfer/overwrites.ts";
import { type DagRequest, type DagSettings, type LoadedDag, loadDag, refuseWarnings } from "./load.ts";
import { namesStart, option, subdagOptions, valuesOf } from "./options.ts";
import { RunFiles, writing } from "./run-files.ts";
import { hasQueueStatement, literal, submitFileText } from "./submit-file.ts";

export interface PreparedDag extends LoadedDag {
  readonly files: RunFiles;
  readonly warnings: readonly ErrorInfo[];
}

const MAX_MISSING_NAMED = 10;

/** Checks the DAG, and writes the submit file of the job that is to run it. A refusal leaves every file as it was. */
export function prepareDag(request: DagRequest): PreparedDag {
  const { write, ...prepared } = checkDag(request);
  const inner = request.args.has("do_recurse") ? checkSubdags(request, prepared, new Set()) : [];
  for (const subdag of inner) subdag.write();
  write();
  return { ...prepared, warnings: [prepared, ...inner].flatMap(({ warnings }) => warnings) };
}

interface CheckedDag extends PreparedDag {
  readonly write: () => void;
}

/** `seen` ends the descent where a DAG runs itself. */
function checkSubdags({ args, config }: DagRequest, { dag, settings }: LoadedDag, seen: Set<string>): CheckedDag[] {
  const outerConfigFile = settings.configFile && resolve(settings.configFile);
  return dag.nodes.flatMap(({ work, folder, priority, isDone, isNoop, at }) => {
    if (work.kind !== "subdag" || isDone || isNoop || seen.has(resolve(folder, work.file))) return [];
    seen.add(resolve(folder, work.file));
    const given = [
      ...subdagOptions(args.given, dag, priority + settings.priority),
      ...dag.environment.given.map((variables) => option("insert_env", variables)),
    ];
    const request = { dagFiles: [work.file], args: new Arguments(given, []), config, outerConfigFile };
    const absolute = resolve(folder);
    try {
      return within(absolute, () => {
        const checked = checkDag(request);
        return [{ ...checked, write: () => within(absolute, checked.write) }, ...checkSubdags(request, checked, seen)];
      });
    } catch (error) {
      throw located(error, at);
    }
  });
}

/** The names in a sub-DAG are relative to its node's folder. */
function within<Result>(folder: string, work: () => Result): Result {
  const before = process.cwd();
  try {
    process.chdir(folder);
  } catch (error) {
    const problem = `cannot enter the folder ${folder}: ${messageOf(error)}`;
    throw new UserError({ code: "no-dag-file", problem, cure: "check the node's DIR, or leave -do_recurse out" });
  }
  try {
    return work();
  } finally {
    process.chdir(before);
  }
}

function checkDag(request: DagRequest): CheckedDag {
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
  const startsAfresh = args.has("force") && !namesStart(args);
  const loaded = loadDag(request, files, startsAfresh ? { rescue: 0 } : undefined);
  refuseWarnings(loaded);
  const text = submitFileText(request, loaded, files);
  refuseIfRunning(files);
  const mayReplace =
    loaded.rescue > 0 || namesStart(args) || ["force", "update_submit", "dorecovery"].some((name) => args.has(name));
  if (!mayReplace && existsSync(files.submit)) {
    throw new UserError({
      code: "dag-files-exist",
      problem: `"${files.submit}" already exists, so this DAG has been submitted before`,
      cure: "add -force to run all of it again, or -dorecovery to carry on with a run that was cut short",
    });
  }
  const stale = [files.halt, ...(args.has("force") ? [files.output, files.error, files.log, files.journal] : [])];
  return {
    ...loaded,
    files,
    write() {
      for (const file of stale) writing(file, () => rmSync(file, { force: true }));
      if (startsAfresh) files.retireRescuesAfter(0);
      files.replace(files.submit, text);
    },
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
function missingFiles({ nodes, dependencies, provisioner }: Dag): ErrorInfo[] {
  const children = new Set(dependencies.flatMap((dependency) => dependency.children));
  const checked = new Set<string>();
  const problems: ErrorInfo[] = [];
  for (const node of nodes) {
    const { work, name, at } = node;
    const waits = node.role === "final" || children.has(node) || (provisioner && node.role === "worker");
    if (work.kind === "inline" || node.isNoop || node.isDone || node.scripts.PRE || waits) continue;
    const path = resolve(node.folder, work.file);
    if (!checked.has(path) && !existsSync(path))
      problems.push({ code: "no-submit-file", problem: `node ${name} will fail, since ${path} does not exist`, at });
    checked.add(path);
    if (problems.length === MAX_MISSING_NAMED) break;
  }
  return problems;
}

// A node's submit description as the DAG completes it, and what can be told from that before the DAG runs.

/** Only a sample is read, so that a large DAG starts as promptly as a small one. */
const MAX_NODES_READ = 20;
const MAX_NODES_PER_DESCRIPTION = 4;
const MAX_JOBS_PER_NODE = 200;

/** What goes before and after a node's description. */
export function linesAround(
  node: DagNode,
  macros: Record<string, string | number | undefined>,
  args: Arguments,
  settings: DagSettings,
): Pick<Submission, "prepended" | "appended"> {
  const given = Object.entries(macros).flatMap(([name, value]) =>
    value === undefined ? [] : { name, value: literal(String(value)) },
  );
  const variables = [...new Map(node.variables.map((variable) => [variable.name.toLowerCase(), variable])).values()];
  const isAppended = ({ place }: Variable): boolean => (place ? place === "APPEND" : settings.appendsVariables);
  const forJobs = (lines: string[]): string[] => (node.work.kind === "subdag" ? [] : lines);
  return {
    prepended: [
      ...forJobs(valuesOf(args, "node-prepend")),
      ...[...given, ...variables.filter((variable) => !isAppended(variable))].map(lineOf),
    ],
    appended: [
      ...variables.filter(isAppended).map(lineOf),
      ...(settings.suppressesMail ? ["notification = never"] : []),
      ...forJobs([...(settings.suppressesJobLogs ? ["log ="] : []), ...valuesOf(args, "node-append")]),
    ],
  };
}

export function withQueueStatement(text: string): string {
  return hasQueueStatement(text) ? text : `${text}queue\n`;
}

/** A last backslash would join the next line to this one, so a macro with no value follows it. */
function lineOf({ name, value }: Variable): string {
  return `${name} = ${value}${/\\\s*$/.test(value) ? "$(KUNTUR_NOTHING)" : ""}`;
}

/** Finds nodes that do not wait for each other and write one file, as when they share a description with a fixed `output`. */
function sharedNodeOutputs(request: DagRequest, { dag, settings }: LoadedDag): ErrorInfo[] {
  const problems = new Map<string, ErrorInfo>();
  const read = new Set<string>();
  let room = MAX_NODES_READ;
  for (const level of levelsOf(dag)) {
    const nodes = sampleOf(level).slice(0, room);
    if (nodes.length < 2 || nodes.every((node) => read.has(descriptionOf(node)))) continue;
    for (const node of nodes) read.add(descriptionOf(node));
    room -= nodes.length;
    const owners: DagNode[] = [];
    const clusters = nodes.flatMap((node) => preview(node, request, settings, () => owners.push(node)));
    const nameOf = (cluster: number): string => owners[cluster - 1]?.name ?? "";
    for (const { code, problem } of overwritesIn(clusters, { identityOf: diskFiles().identityOf, nameOf })) {
      const cure =
        "put $(JOB), $(Cluster) or a variable of VARS in the name, and $(Process) if a node has several jobs";
      if (code === "shared-output")
        problems.set(problem, { code, problem, cure, at: { file: nodes[0]?.at.file ?? "" } });
    }
    if (room < 2) break;
  }
  return [...problems.values()];
}

function sampleOf(level: readonly DagNode[]): DagNode[] {
  const alike = new Map<string, DagNode[]>();
  for (const node of level) {
    const { work, isNoop, isDone, role } = node;
    if (work.kind === "subdag" || isNoop || isDone || role === "final") continue;
    const group = getOrAdd(alike, descriptionOf(node), () => []);
    if (group.length < MAX_NODES_PER_DESCRIPTION) group.push(node);
  }
  return [...alike.values()].flat();
}

function descriptionOf({ work }: DagNode): string {
  return work.kind === "inline" ? work.text : work.file;
}

/** No node of a level waits for another of it. */
function* levelsOf({ nodes, dependencies }: Dag): Generator<DagNode[]> {
  const awaited = new Map<DagNode | Dependency, number>();
  const arrives = (waiter: DagNode | Dependency): boolean => {
    const left = (awaited.get(waiter) ?? 0) - 1;
    awaited.set(waiter, left);
    return left === 0;
  };
  const onward = new Map<DagNode, Dependency[]>();
  for (const dependency of dependencies) {
    awaited.set(dependency, dependency.parents.length);
    for (const parent of dependency.parents) getOrAdd(onward, parent, () => []).push(dependency);
    for (const child of dependency.children) awaited.set(child, (awaited.get(child) ?? 0) + 1);
  }
  for (let level = nodes.filter((node) => !awaited.has(node)); level.length > 0; ) {
    yield level;
    const met = level.flatMap((node) => onward.get(node) ?? []).filter(arrives);
    level = met.flatMap(({ children }) => children).filter(arrives);
  }
}

/** Runs no command and writes nothing. A node that cannot be read yet gives no jobs, and reports its mistakes when it is due. */
function preview(
  node: DagNode,
  { args, config }: DagRequest,
  settings: DagSettings,
  nextId: () => number,
): ClusterDraft[] {
  const { work, name } = node;
  const folder = resolve(node.folder);
  const refuse = (): never => {
    throw new UserError({ code: "not-yet", problem: `node ${name} is not due` });
  };
  const host = { read: (path: string) => includeHost.read(resolve(folder, path)), run: refuse, write: refuse };
  const submitter = { ...thisSubmitter(config), folder, files: diskFiles(), environment: currentEnvironment() };
  try {
    const text =
      work.kind === "inline"
        ? withQueueStatement(work.text)
        : decodeKeepingBytes(host.read(work.file) ?? refuse(), work.file);
    const description = readDescription(
      {
        source: { file: name, text },
        limit: { jobs: MAX_JOBS_PER_NODE, name: "a preview" },
        ...linesAround(node, { JOB: name, dag_node_name: name, RETRY: 0 }, args, settings),
      },
      submitter,
      host,
    );
    const ids = description.clusters.map(nextId);
    return draftClusters(description, ids, submitter, { purpose: "preview", fileChecks: "skip" }).clusters;
  } catch (error) {
    if (error instanceof UserError) return [];
    throw error;
  }
}
