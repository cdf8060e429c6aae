// The files that say what a run has done: rescue files, save points and the metrics.
import { dirname } from "node:path";
import { UserError } from "../base/errors.ts";
import { CONDOR_VERSION } from "../base/version.ts";
import { type DagNode, shapeOf } from "../languages/dag/index.ts";
import type { JournalEntry } from "./journal.ts";
import { savesFolderOf } from "./load.ts";
import type { DagRun } from "./own-job.ts";
import { writing } from "./run-files.ts";
import type { NodeState } from "./workflow/events.ts";

/** What a later run reads after the DAG file, so that it does only what is left. `saved` is the node of a save point. */
export function rescueText({ workflow, dagFiles, settings, host }: DagRun, saved?: DagNode): string {
  const states = workflow.states.filter(({ node }) => node.role === "worker");
  const settled = states.filter(({ node }) => workflow.isSettled(node));
  const retried =
    settings.resetsRetries || saved ? [] : states.filter(({ node, retry }) => retry > 0 && !workflow.isSettled(node));
  const failed = workflow.states.filter(({ node, stage }) => stage === "failed" && node.role !== "service");
  const heading = [
    saved ? `Save point of node ${saved.name}, created while running` : "Rescue DAG file, created after running",
    `  the ${dagFiles.join(", ")} DAG file`,
    `Created ${new Date(host.clock.nowMs()).toISOString()}`,
    "Rescue DAG version: 2.0.1 (partial)",
    `Total number of Nodes: ${workflow.total}`,
    `Nodes premarked DONE: ${settled.length}`,
    `Nodes that failed: ${failed.length}`,
    `  ${failed.map(({ node }) => `${node.name},`).join("")}<ENDLIST>`,
  ];
  const commands = [
    ...settled.map(({ node }) => `DONE ${node.name}`),
    ...retried.map(({ node, retry }) => `RETRY ${node.name} ${Math.max(0, node.retries - retry)}`),
  ];
  return `${[...heading.map((line) => `# ${line}`), "", ...commands].join("\n")}\n`;
}

/** Writes each save point once, before anything of its node runs. */
export class SavePoints {
  readonly #pending: Set<DagNode>;

  constructor(
    private readonly run: DagRun,
    earlier: readonly JournalEntry[],
  ) {
    const saved = new Set(earlier.flatMap((entry) => (entry.kind === "saved" ? entry.node : [])));
    this.#pending = new Set(run.workflow.dag.nodes.filter(({ saveFile, name }) => saveFile && !saved.has(name)));
  }

  writeDue(): void {
    for (const node of this.#pending) this.#writeIfDue(node);
  }

  writeFor(name: string): void {
    const node = this.run.workflow.named(name);
    if (node && this.#pending.has(node)) this.#writeIfDue(node);
  }

  #writeIfDue(node: DagNode): void {
    const { workflow, journal } = this.run;
    const { stage, retry } = workflow.stateOf(node);
    if (stage === "unready") return;
    this.#pending.delete(node);
    if (retry > 0 || (stage !== "pre" && stage !== "ready")) return;
    this.#write(node, node.saveFile ?? "");
    journal.add({ kind: "saved", node: node.name });
  }

  #write(node: DagNode, name: string): void {
    const { files, args, folder, report, host } = this.run;
    const file = files.savePoint(name, savesFolderOf(args, files, folder));
    orWarn(this.run, () =>
      writing(file, () => {
        if (!name.includes("/")) host.fs.mkdirSync(dirname(file), { recursive: true });
        if (host.fs.existsSync(file)) host.fs.renameSync(file, `${file}.old`);
        host.replaceDurably(file, rescueText(this.run, node), 0o666);
        report.say(`Wrote the save point ${file} of node ${node.name}`);
      }),
    );
  }
}

export function writeMetrics(run: DagRun, startMs: number): void {
  const { workflow, settings, ownJob, files, host } = run;
  const endMs = host.clock.nowMs();
  const isOld = settings.metrics.version === 1;
  const metrics = {
    client: "condor_dagman",
    version: CONDOR_VERSION,
    type: "metrics",
    ...(!isOld && { metrics_version: 2 }),
    start_time: Math.round(startMs) / 1000,
    end_time: Math.round(endMs) / 1000,
    duration: Math.round(endMs - startMs) / 1000,
    exitcode: workflow.exitStatus,
    dagman_id: String(ownJob?.cluster ?? -1),
    parent_dagman_id: String(ownJob?.ad.number("DAGManJobId") ?? ""),
    rescue_dag_number: run.rescue,
    ...countsOf(run, isOld),
    ...(settings.metrics.hasGraph && graphOf(run)),
    DagStatus: workflow.status,
  };
  // Scripts search it for lines without a space after the colon.
  const lines = Object.entries(metrics).map(([name, value]) => `    "${name}":${JSON.stringify(value)}`);
  const text = `{\n${lines.join(",\n")}\n}\n`;
  orWarn(run, () => writing(files.metrics, () => host.replaceDurably(files.metrics, text, 0o666)));
}

/** The first version calls nodes jobs, and knows no services. */
function countsOf({ workflow: { states, dag, endedJobs }, jobs }: DagRun, isOld: boolean): object {
  const count = (prefix: string, members: readonly NodeState[]): Record<string, number> => ({
    [prefix]: members.length,
    [`${prefix}_failed`]: members.filter(({ stage }) => stage === "failed").length,
    [`${prefix}_succeeded`]: members.filter(hasSucceeded).length,
  });
  const unit = isOld ? "jobs" : "nodes";
  const others = states.filter(({ node }) => node.role !== "service");
  const all = isOld ? others : states;
  const submitted = endedJobs.all + jobs.cutShort;
  return {
    ...count(
      unit,
      others.filter(({ node }) => node.work.kind !== "subdag"),
    ),
    ...count(
      `dag_${unit}`,
      others.filter(({ node }) => node.work.kind === "subdag"),
    ),
    [`total_${unit}`]: all.length,
    [`total_${unit}_run`]: all.filter((state) => state.stage === "failed" || hasSucceeded(state)).length,
    ...(!isOld && {
      has_final_node: dag.final !== undefined,
      provisioner_nodes: dag.provisioner ? 1 : 0,
      ...count(
        "service_nodes",
        states.filter(({ node }) => node.role === "service"),
      ),
      jobs_submitted: submitted,
      jobs_succeeded: endedJobs.succeeded,
      jobs_failed: submitted - endedJobs.succeeded,
    }),
  };
}

/** In this run. A service has done its job if it lasts to the end. */
function hasSucceeded({ node, stage }: NodeState): boolean {
  return (stage === "done" && !node.isDone) || (node.role === "service" && stage === "queued");
}

function graphOf({ workflow }: DagRun): object {
  const { widths, arcs, joins } = shapeOf(workflow.dag);
  return {
    graph_height: widths.length,
    graph_width: widths.reduce((most, width) => Math.max(most, width), 0),
    graph_num_edges: arcs,
    graph_num_vertices: workflow.total + joins,
  };
}

/** For a file that the DAG does not depend on. */
export function orWarn({ report }: DagRun, write: () => void): void {
  try {
    write();
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    report.warn(error.complaint);
  }
}
