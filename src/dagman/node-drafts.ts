import { resolve } from "node:path";
import { type Complaint, messageOf, UserError } from "../base/errors.ts";
import { getOrAdd } from "../base/maps.ts";
import { Arguments } from "../client/arguments.ts";
import { prepareSubmission, type Submission } from "../client/prepare.ts";
import { avoiding } from "../core/queue/retries.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import type { DagNode, Dependency } from "../languages/dag/index.ts";
import type { ClusterDraft, SimilarDrafter } from "../languages/submit/index.ts";
import type { DagRun } from "./dag-run.ts";
import { linesAround, withQueueStatement } from "./node-descriptions.ts";
import { DEEP_OPTIONS } from "./options.ts";
import { prepareDag } from "./prepare-dag.ts";

/** Past this many, a node's parents go unnamed, as in HTCondor. */
const MOST_PARENTS_NAMED = 100;
const INLINE_TEXT = "inline submit description";

/** Turns nodes into job ads, as `condor_submit` would in the node's folder. */
export class NodeDrafts {
  readonly #dependencies = new Map<DagNode, Dependency[]>();

  constructor(private readonly run: DagRun) {
    for (const dependency of run.workflow.dag.dependencies)
      for (const child of dependency.children) getOrAdd(this.#dependencies, child, () => []).push(dependency);
  }

  /** A mistake is thrown as a `UserError`. */
  async of(node: DagNode, drafter: SimilarDrafter, reserveCluster: () => Promise<number>): Promise<ClusterDraft[]> {
    const { config, report } = this.run;
    try {
      enter(resolve(this.run.folder, node.folder));
      const parents = this.#parentNames(node);
      const { clusters, warnings } = await prepareSubmission(
        this.#submissionOf(node, parents),
        config,
        reserveCluster,
        drafter.draft.bind(drafter),
      );
      for (const warning of warnings) {
        // A DAG often gives every node the same variables.
        if (warning.code !== "unused-line" || warning.at?.file !== "command line") report.warn(placed(warning, node));
      }
      if (clusters.length === 0)
        throw new UserError({ code: "no-jobs", problem: "its description queues no jobs", at: node.at });
      if (this.run.settings.prohibitsMultiJobs && clusters.reduce((sum, { jobs }) => sum + jobs.length, 0) > 1) {
        const problem = "its description queues more than one job, which DAGMAN_PROHIBIT_MULTI_JOBS forbids";
        throw new UserError({ code: "several-jobs", problem, cure: "give each job a node of its own", at: node.at });
      }
      const attributes = this.#attributesOf(node, parents);
      return clusters.map((cluster) => ({ ...cluster, template: { ...cluster.template, ...attributes } }));
    } catch (error) {
      throw error instanceof UserError ? new UserError(placed(error.complaint, node)) : error;
    }
  }

  #submissionOf(node: DagNode, parents: string): Submission {
    const { workflow, settings, ownJob, args } = this.run;
    const priority = node.priority + settings.priority;
    const macros = {
      JOB: node.name,
      dag_node_name: node.name,
      RETRY: workflow.stateOf(node).retry,
      DAG_STATUS: workflow.status,
      FAILED_COUNT: workflow.counts.failed,
      DAG_PARENT_NAMES: parents,
      DAGManJobId: ownJob?.cluster,
      priority: priority || undefined,
      accounting_group: ownJob?.ad.string("AcctGroup"),
      accounting_group_user: ownJob?.ad.string("AcctGroupUser"),
    };
    return { from: this.#sourceOf(node, priority), ...linesAround(node, macros, args, settings) };
  }

  #sourceOf(node: DagNode, priority: number): Submission["from"] {
    const { work } = node;
    if (work.kind === "inline") return { name: INLINE_TEXT, text: withQueueStatement(work.text) };
    if (work.kind === "file") return { file: work.file === "-" ? "./-" : work.file };
    const { args, config, workflow, settings, report } = this.run;
    if (!settings.preparesSubdags) return { file: `${work.file}.condor.sub` };
    // A retry carries on from the rescue file of the try before.
    const isDeep = (name: string): boolean =>
      DEEP_OPTIONS.has(name) && (name !== "force" || workflow.stateOf(node).retry === 0);
    const given = [
      ...args.given.filter(({ name }) => isDeep(name)),
      { name: "update_submit", values: [], modifiers: "" },
      { name: "priority", values: [String(priority)], modifiers: "" },
    ];
    const { files, warnings } = prepareDag({ dagFiles: [work.file], args: new Arguments(given, []), config });
    for (const warning of warnings) report.warn(warning);
    return { file: files.submit };
  }

  #attributesOf(node: DagNode, parents: string): AdRecord {
    const { ownJob, files, workflow } = this.run;
    return {
      ...(ownJob && { ...ownJob.ad.toRecord(["JobBatchName", "JobBatchId"]), DAGManJobId: ownJob.cluster }),
      ...avoiding(workflow.stateOf(node).failedOn ?? []),
      DAGNodeName: node.name,
      DAGManNodeRetry: workflow.stateOf(node).retry,
      DAGParentNodeNames: parents,
      DAGManNodesLog: files.nodesLog,
      SubmitEventNotes: `DAG Node: ${node.name}`,
    };
  }

  #parentNames(node: DagNode): string {
    const dependencies = this.#dependencies.get(node) ?? [];
    if (dependencies.reduce((sum, { parents }) => sum + parents.length, 0) > MOST_PARENTS_NAMED) return "";
    return [...new Set(dependencies.flatMap(({ parents }) => parents.map(({ name }) => name)))].join(",");
  }
}

function enter(folder: string): void {
  try {
    process.chdir(folder);
  } catch (error) {
    throw new UserError({
      code: "no-folder",
      problem: `cannot enter its folder: ${messageOf(error)}`,
      cure: "check its DIR",
    });
  }
}

/** Points to the DAG file for what was written there. */
function placed(complaint: Complaint, { work, at }: DagNode): Complaint {
  if (!complaint.at || complaint.at.file === "command line") return { ...complaint, at };
  if (work.kind !== "inline" || complaint.at.file !== INLINE_TEXT) return complaint;
  return { ...complaint, at: { file: work.at.file, line: (work.at.line ?? 0) + (complaint.at.line ?? 0) } };
}
