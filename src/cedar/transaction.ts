import { isDeepStrictEqual } from "node:util";
import { describeError, UserError } from "../base/errors.ts";
import { Status } from "../core/queue/job.ts";
import type { AdRecord, Field } from "../languages/classad/index.ts";
import { type ClusterDraft, checkNetwork, gapsIn } from "../languages/submit/index.ts";
import type { QueueRequest, Selection } from "../protocol/requests.ts";
import { submitClusters } from "../protocol/submit-clusters.ts";
import { overwritesIn, refuseFatal, SHARED_IN_PLACE } from "../transfer/overwrites.ts";
import { bytesIn, type RunFactory, tooMuchMade } from "./factory.ts";
import type { CommandContext } from "./service.ts";
import { awaitingFiles } from "./spooling.ts";

type Attributes = Map<string, Field>;

interface NewCluster {
  readonly template: Attributes;
  readonly jobs: Attributes[];
  /** For late materialization, what makes the jobs. */
  digest?: string;
  items?: Uint8Array;
}

/** What a client has asked for since its last commit. Nothing reaches the queue before the next, but a cluster's id. */
export class Transaction {
  private readonly clusters = new Map<number, NewCluster>();
  /** In order, since their selections may overlap. */
  private readonly edits: { readonly selection: Selection; readonly set: Attributes }[] = [];
  /** The first refusal of a call that wanted no answer. */
  failure: UserError | undefined;

  constructor(
    private readonly context: CommandContext<QueueRequest>,
    private readonly runFactory: RunFactory,
  ) {}

  async newCluster(): Promise<number> {
    const { cluster } = await this.context.handler.call({ kind: "reserveCluster" });
    this.clusters.set(cluster, { template: new Map(), jobs: [] });
    return cluster;
  }

  newJob(cluster: number): number {
    return this.cluster(cluster).jobs.push(new Map()) - 1;
  }

  dropCluster(id: number): void {
    this.cluster(id);
    this.clusters.delete(id);
  }

  cluster(id: number): NewCluster {
    const cluster = this.clusters.get(id);
    if (cluster) return cluster;
    throw new UserError({ code: "no-such-job", problem: `cluster ${id} was not begun in this transaction` });
  }

  /** The ad of a job or a cluster that is not yet queued. The job -1 is the cluster itself. */
  pending(id: number, proc: number): Attributes | undefined {
    const cluster = this.clusters.get(id);
    return proc < 0 ? cluster?.template : cluster?.jobs[proc];
  }

  /** Checks the edit now, and says how many jobs it would change. */
  async edit(selection: Selection, name: string, field: Field, isTrial = false): Promise<number> {
    const { jobs } = await this.context.handler.call({
      kind: "editJobs",
      selection,
      set: { [name]: field },
      dryRun: true,
    });
    if (isTrial || jobs.length === 0) return jobs.length;
    const last = this.edits.at(-1);
    if (last && isDeepStrictEqual(last.selection, selection)) last.set.set(name, field);
    else this.edits.push({ selection, set: new Map([[name, field]]) });
    return jobs.length;
  }

  /** Queues all the new clusters or none, and then makes the edits. Returns the warnings. */
  async commit(): Promise<string[]> {
    if (this.failure) throw this.failure;
    const warnings = new Set<string>();
    const drafts: ClusterDraft[] = [];
    for (const [id, cluster] of this.clusters) drafts.push(await this.draftOf(id, cluster, warnings));
    const filled = drafts.filter(({ jobs }) => jobs.length > 0);
    for (const warning of filled.flatMap(checkedAgainstGaps)) warnings.add(warning);
    const overwrites = overwritesIn(filled);
    refuseFatal(overwrites);
    const clusters = await awaitingFiles(this.context.handler, filled);
    for (const overwrite of overwrites)
      if (clusters === filled || overwrite.code !== SHARED_IN_PLACE) warnings.add(describeError(overwrite));
    for (const warning of filled.length > 0 ? await submitClusters(this.context.handler, clusters) : [])
      warnings.add(warning);
    for (const { selection, set } of this.edits)
      await this.context.handler.call({ kind: "editJobs", selection, set: Object.fromEntries(set) });
    return [...warnings];
  }

  private async draftOf(id: number, cluster: NewCluster, warnings: Set<string>): Promise<ClusterDraft> {
    const { jobs, digest, items } = cluster;
    const { account } = this.context.handler;
    const template = recordOf(cluster.template, account);
    if (digest === undefined)
      return { id, template, jobs: jobs.map((job) => withoutStaleHold(recordOf(job, account), template)) };
    // What Kuntur cannot run is refused for that, and not for what the digest lacks.
    gapsIn(template);
    const made = await this.runFactory({ cluster: id, account, template, digest, items });
    const { draft } = made;
    if (!this.context.channel.keep(bytesIn(draft.jobs))) throw tooMuchMade();
    for (const warning of made.warnings) warnings.add(warning);
    const isLate = Object.keys(draft.template).some((name) => /^JobMaterialize(Limit|MaxIdle)$/i.test(name));
    return isLate ? draft : { ...draft, template: { ...draft.template, JobMaterializeLimit: draft.jobs.length } };
  }
}

/** The Python bindings do not know their user's name, and leave it out after an accounting group. */
function recordOf(attributes: Attributes, account: string): AdRecord {
  const record = Object.fromEntries(attributes);
  const { AccountingGroup: charged, AcctGroup: group } = record;
  if (typeof group !== "string" || charged !== `${group}.`) return record;
  return { ...record, AcctGroupUser: account, AccountingGroup: charged + account };
}

/** A client leaves the first job's reason for its hold to later jobs that are not held. */
function withoutStaleHold(job: AdRecord, template: AdRecord): AdRecord {
  if (job.JobStatus !== Status.idle || template.HoldReason === undefined) return job;
  return { ...job, HoldReason: { expr: "undefined" }, HoldReasonCode: { expr: "undefined" } };
}

/** The client has expanded the description, so what Kuntur cannot do shows only in the attributes. */
function checkedAgainstGaps({ template, jobs }: ClusterDraft): string[] {
  for (const job of jobs) checkNetwork({ get: (attribute) => job[attribute] ?? template[attribute] });
  return [template, ...jobs].flatMap((record) => gapsIn(record));
}
