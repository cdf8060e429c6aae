import { resolve } from "node:path";
import { getOrAdd } from "../base/collections.ts";
import { type ErrorInfo, messageOf, UserError } from "../base/errors.ts";
import { Arguments } from "../client/command.ts";
import type { Submission } from "../client/submission.ts";
import { avoiding } from "../core/queue/waiting.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import type { DagNode, Dependency } from "../languages/dag/index.ts";
import { type ClusterDraft, SimilarDrafter } from "../languages/submit/index.ts";
import { submitClusters } from "../protocol/submit-clusters.ts";
import { namesStart, option, subdagOptions } from "./options.ts";
import type { DagRun } from "./own-job.ts";
import { linesAround, prepareDag, withQueueStatement } from "./prepare-dag.ts";
import { RunFiles } from "./run-files.ts";
import { variablesIn } from "./submit-file.ts";
import { NO_EXIT, type WorkflowEvent } from "./workflow/events.ts";

interface Drafted {
  readonly node: DagNode;
  readonly clusters: readonly ClusterDraft[];
}

interface Outcomes {
  record(event: WorkflowEvent): void;
  /** Finds out what has become of these nodes' jobs. */
  reconcile(nodes: readonly DagNode[]): Promise<void>;
}

const MAX_NODES_PER_BATCH = 100;
const MAX_JOBS_PER_BATCH = 5000;
/** So that the first nodes of a wide level run while the later ones are being read. */
const MAX_DRAFTING_MS = 50;
/** Short, since a job's QDate is the time at which its id was reserved. */
const SPARE_ID_LIFETIME_MS = 2000;
const MAX_PAUSE_SECONDS = 60;

/** Submits ready nodes, many in one commit. Their cluster ids are on disk before the pool hears of their jobs. */
export class NodeSubmitter {
  readonly #drafts: NodeDrafts;
  #spareIds = { first: 0, count: 0, used: 0, atMs: Number.NEGATIVE_INFINITY };
  #pausedUntilMs = 0;
  #refusalsInARow = 0;

  constructor(
    private readonly run: DagRun,
    private readonly outcomes: Outcomes,
  ) {
    this.#drafts = new NodeDrafts(run);
  }

  /** The node whose turn it is, if the limits let it go now. */
  get due(): DagNode | undefined {
    const { workflow, jobs, settings, host } = this.run;
    const { next, dag, counts } = workflow;
    // A provisioner stays in the queue, and would leave the others no room.
    const lasting = dag.provisioner && workflow.stateOf(dag.provisioner).stage === "queued" ? 1 : 0;
    const hasRoom =
      next?.role !== "worker" ||
      (settings.throttles.allows("jobs", counts.queued - lasting) &&
        settings.throttles.allows("idle", jobs.counts.idle + jobs.counts.held));
    return hasRoom && host.clock.monotonicMs() >= this.#pausedUntilMs ? next : undefined;
  }

  async submitBatch(): Promise<void> {
    const { journal, report, settings, host } = this.run;
    const batch: Drafted[] = [];
    const untilMs = host.clock.monotonicMs() + MAX_DRAFTING_MS;
    const drafter = new SimilarDrafter();
    let jobCount = 0;
    for (let node = this.due; node; node = this.due) {
      const clusters = await this.#draft(node, drafter);
      if (clusters) batch.push({ node, clusters });
      for (const { jobs } of clusters ?? []) jobCount += jobs.length;
      this.#pausedUntilMs = host.clock.monotonicMs() + 1000 * settings.submitDelaySeconds;
      if (batch.length === MAX_NODES_PER_BATCH || jobCount >= MAX_JOBS_PER_BATCH || host.clock.monotonicMs() > untilMs)
        break;
    }
    if (batch.length === 0) return;
    report.flush();
    journal.sync();
    await this.#send(batch);
  }

  /** Nothing is returned if the node has no jobs to submit. */
  async #draft(node: DagNode, drafter: SimilarDrafter): Promise<ClusterDraft[] | undefined> {
    const { jobs, journal, report, jobStates, workflow } = this.run;
    this.outcomes.record({ kind: "submitted", node: node.name });
    report.submitting(node);
    if (node.isNoop) {
      const job = { cluster: 0, proc: 0 };
      for (const event of [{ kind: "submit" }, { kind: "terminated", exit: { kind: "code", code: 0 } }] as const) {
        report.jobEvent(node, { ...job, ...event });
        jobStates?.jobEvent(workflow.stateOf(node), { ...job, ...event });
      }
      this.outcomes.record({ kind: "jobsEnded", node: node.name, result: { value: 0, exits: [0], cluster: 0 } });
      return undefined;
    }
    try {
      const drafts = await this.#drafts.of(node, drafter, () => this.#reserveCluster());
      const clusters = drafts.map(({ id, template, jobs: { length } }) => ({
        id,
        size: length,
        isLate: "JobMaterializeLimit" in template || "JobMaterializeMaxIdle" in template,
      }));
      journal.add({ kind: "clusters", node: node.name, clusters });
      jobs.add(node, clusters);
      return drafts;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.#fail(node, error);
      return undefined;
    }
  }

  /** A DAG that uses up its ids quickly reserves more at a time, so that it seldom waits for them and wastes few. */
  async #reserveCluster(): Promise<number> {
    const { queue, workflow, host } = this.run;
    const spare = this.#spareIds;
    const isFresh = host.clock.monotonicMs() - spare.atMs < SPARE_ID_LIFETIME_MS;
    if (isFresh && spare.used < spare.count) return spare.first + spare.used++;
    const { unready, pre, ready } = workflow.counts;
    const count = Math.min(isFresh ? 4 * spare.count : 1, 1 + unready + pre + ready, MAX_NODES_PER_BATCH);
    const { cluster } = await queue.call({ kind: "reserveCluster", count });
    this.#spareIds = { first: cluster, count, used: 1, atMs: host.clock.monotonicMs() };
    return cluster;
  }

  async #send(batch: readonly Drafted[]): Promise<void> {
    const { queue, report } = this.run;
    try {
      const warnings = await submitClusters(
        queue,
        batch.flatMap(({ clusters }) => clusters),
      );
      for (const problem of warnings) report.warn({ code: "pool", problem });
      this.#refusalsInARow = 0;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      const [first] = batch;
      // The reservations ran out while the pool was away, so an earlier try may have got through.
      if (error.code === "not-reserved") await this.outcomes.reconcile(batch.map(({ node }) => node));
      else if (first && batch.length === 1) this.#refused(first.node, error);
      else for (const drafted of batch) await this.#send([drafted]);
    }
  }

  /** A full queue is worth waiting for, and for as long as other nodes are in it. */
  #refused(node: DagNode, error: UserError): void {
    const { workflow, settings, report, host } = this.run;
    this.#refusalsInARow = workflow.counts.queued > 1 ? 1 : this.#refusalsInARow + 1;
    if (error.code !== "too-many-jobs" || this.#refusalsInARow >= settings.maxSubmitAttempts) {
      report.submitting(node);
      return this.#fail(node, error);
    }
    report.warn({ ...error.complaint, problem: `nodes have to wait, since ${error.complaint.problem}` });
    this.#pausedUntilMs =
      host.clock.monotonicMs() + 1000 * Math.min(2 ** (this.#refusalsInARow - 1), MAX_PAUSE_SECONDS);
    this.outcomes.record({ kind: "withdrawn", node: node.name });
  }

  #fail(node: DagNode, { message }: UserError): void {
    this.run.report.say("ERROR: submit attempt failed", message);
    const result = { value: NO_EXIT.submitFailed, cause: `it could not be submitted: ${message}`, exits: [] };
    this.outcomes.record({ kind: "jobsEnded", node: node.name, result });
  }
}

/** Past this many, a node's parents go unnamed, as in HTCondor. */
const MAX_PARENTS_NAMED = 100;
const SUBMITTED_BY_DAGMAN = 1;
const INLINE_TEXT = "inline submit description";

/** Turns nodes into job ads, as `condor_submit` would in the node's folder. */
class NodeDrafts {
  readonly #dependencies = new Map<DagNode, Dependency[]>();

  constructor(private readonly run: DagRun) {
    for (const dependency of run.workflow.dag.dependencies)
      for (const child of dependency.children) getOrAdd(this.#dependencies, child, () => []).push(dependency);
  }

  /** A mistake is thrown as a `UserError`. */
  async of(node: DagNode, drafter: SimilarDrafter, reserveCluster: () => Promise<number>): Promise<ClusterDraft[]> {
    const { config, report, host } = this.run;
    try {
      enter(this.run, node);
      const parents = this.#parentNames(node);
      const { clusters, warnings } = await host.prepareSubmission(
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
      const isProvisioner = node.role === "provisioner";
      const jobCount = clusters.reduce((sum, { jobs }) => sum + jobs.length, 0);
      if (jobCount > 1 && (isProvisioner || this.run.settings.prohibitsMultiJobs)) {
        const rule = isProvisioner ? "a PROVISIONER cannot" : "DAGMAN_PROHIBIT_MULTI_JOBS forbids";
        const problem = `its description queues more than one job, which ${rule}`;
        throw new UserError({ code: "several-jobs", problem, cure: "give each job a node of its own", at: node.at });
      }
      const attributes = this.#attributesOf(node, parents);
      return clusters.map((cluster) => ({ ...cluster, template: { ...cluster.template, ...attributes } }));
    } catch (error) {
      throw error instanceof UserError ? new UserError(placed(error.complaint, node)) : error;
    }
  }

  #submissionOf(node: DagNode, parents: string): Submission {
    const { workflow, settings, ownJob, args, files, inherited } = this.run;
    const priority = node.priority + settings.priority;
    const macros = {
      ...inherited,
      JOB: node.name,
      dag_node_name: node.name,
      RETRY: workflow.stateOf(node).retry,
      DAG_STATUS: workflow.status,
      FAILED_COUNT: workflow.counts.failed,
      DAG_PARENT_NAMES: parents,
      DAGManJobId: ownJob?.cluster,
      dagman_log: files.nodesLog,
      hold: workflow.stateOf(node).isOnHold ? "true" : undefined,
      job_machine_attrs: settings.machineAttributes,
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
    const rescue = this.#rescueFor(node, work.file);
    const kept = workflow.dag.environment.given.flatMap(variablesIn).map(([name]) => name);
    // A retry carries on from the rescue file of the try before.
    const outer = args.given.filter(({ name }) => name !== "force" || workflow.stateOf(node).retry === 0);
    const given = [
      ...subdagOptions(outer, workflow.dag, priority),
      ...(kept.length > 0 ? [option("keep-env", kept.join())] : []),
      ...(rescue > 0 ? [option("dorescuefrom", String(rescue))] : []),
    ];
    const { files, warnings } = prepareDag({ dagFiles: [work.file], args: new Arguments(given, []), config });
    for (const warning of warnings) report.warn(warning);
    return { file: files.submit };
  }

  /** A DAG that goes back to a numbered rescue file takes its sub-DAGs back to theirs, where they have one. */
  #rescueFor(node: DagNode, dagFile: string): number {
    const { args, rescue, workflow, host } = this.run;
    if (rescue === 0 || !namesStart(args) || workflow.stateOf(node).retry > 0) return 0;
    return host.fs.existsSync(new RunFiles(dagFile, false).rescue(rescue)) ? rescue : 0;
  }

  #attributesOf(node: DagNode, parents: string): AdRecord {
    const { ownJob, files, workflow, args } = this.run;
    return {
      ...(ownJob && { ...ownJob.ad.toRecord(["JobBatchName", "JobBatchId"]), DAGManJobId: ownJob.cluster }),
      ...avoiding(workflow.stateOf(node).failedOn ?? []),
      ...(node.role === "service" && { DAGLifetimeJob: true }),
      ...(args.value("submitmethod") !== "0" && { JobSubmitMethod: SUBMITTED_BY_DAGMAN }),
      DAGNodeName: node.name,
      DAGManNodeRetry: workflow.stateOf(node).retry,
      DAGParentNodeNames: parents,
      DAGManNodesLog: files.nodesLog,
      SubmitEventNotes: `DAG Node: ${node.name}`,
    };
  }

  #parentNames(node: DagNode): string {
    const dependencies = this.#dependencies.get(node) ?? [];
    if (dependencies.reduce((sum, { parents }) => sum + parents.length, 0) > MAX_PARENTS_NAMED) return "";
    return [...new Set(dependencies.flatMap(({ parents }) => parents.map(({ name }) => name)))].join(",");
  }
}

function enter({ host, folder }: DagRun, node: DagNode): void {
  try {
    host.process.chdir(resolve(folder, node.folder));
  } catch (error) {
    const problem = `cannot enter its folder: ${messageOf(error)}`;
    throw new UserError({ code: "no-folder", problem, cure: "check its DIR" });
  }
}

/** Points to the DAG file for what was written there. */
function placed(info: ErrorInfo, { work, at }: DagNode): ErrorInfo {
  if (!info.at || info.at.file === "command line") return { ...info, at };
  if (work.kind !== "inline" || info.at.file !== INLINE_TEXT) return info;
  return { ...info, at: { file: work.at.file, line: (work.at.line ?? 0) + (info.at.line ?? 0) } };
}
