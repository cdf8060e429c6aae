// Where `kuntur run` sends its jobs, and how it takes them back.
import { describeError, UserError } from "../../base/errors.ts";
import { type Arguments, printError } from "../../client/command.ts";
import { type Connection, Session } from "../../client/connection.ts";
import { prepareSubmission, type Submission } from "../../client/submission.ts";
import type { ClusterDraft } from "../../languages/submit/index.ts";
import { givenToken } from "../../net/token-files.ts";
import { isOneMachine, isPersonalPool } from "../../os/pool-account.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { submitClusters } from "../../protocol/submit-clusters.ts";
import { startPersonalPool } from "../background-pool.ts";
import { warningsThatApply } from "../submit/reports.ts";

/** These come first, so that the description can overrule them. */
export const DEFAULT_LINES = ["auto_retry_memory = true"];

export interface Submitted {
  readonly queue: Connection<QueueRequest>;
  readonly clusters: readonly ClusterDraft[];
  /** The inputs were sent to a distant access point, where the outputs wait to be fetched. */
  readonly isSpooled: boolean;
}

export class Destination {
  readonly session: Session;
  private readonly isOwn: boolean;
  private connection: Promise<Connection<QueueRequest>> | undefined;

  constructor(args: Arguments) {
    this.session = new Session(args, "SUBMIT");
    const { config } = this.session;
    const isElsewhere = args.has("pool") || givenToken(process.env) !== undefined || config.isSet("SCHEDD_HOST");
    this.isOwn = isPersonalPool(config) && !isElsewhere;
  }

  /** No other machine can come, so a job that this one does not take would wait for ever. */
  get isOneMachine(): boolean {
    return this.isOwn && isOneMachine(this.session.config);
  }

  /** The first call starts the personal pool, if that is the destination. */
  queue(): Promise<Connection<QueueRequest>> {
    this.connection ??= this.connect();
    return this.connection;
  }

  /** The pool is contacted only once the description has been read. Nothing is returned if it has no jobs. */
  async submit(
    submission: Submission,
    { adapt = (cluster: ClusterDraft): ClusterDraft => cluster, maySpool = true } = {},
  ): Promise<Submitted | undefined> {
    const prepended = [...DEFAULT_LINES, ...(submission.prepended ?? [])];
    const reserve = async (): Promise<number> => (await (await this.queue()).call({ kind: "reserveCluster" })).cluster;
    const drafts = await prepareSubmission({ ...submission, prepended }, this.session.config, reserve);
    const clusters = drafts.clusters.map(adapt);
    for (const warning of await warningsThatApply(drafts, () => this.session.pool()))
      printError(`WARNING: ${describeError(warning)}\n`);
    if (clusters.length === 0) {
      printError("WARNING: the description queues no jobs\n");
      return undefined;
    }
    const queue = await this.queue();
    const isSpooled = maySpool && queue.about.isDistant === true;
    const send = isSpooled ? (await import("../../client/spool.ts")).submitSpooled : submitClusters;
    for (const warning of await send(queue, clusters)) printError(`WARNING: ${warning}\n`);
    return { queue, clusters, isSpooled };
  }

  private async connect(): Promise<Connection<QueueRequest>> {
    if (this.isOwn && (await startPersonalPool(this.session.config)))
      printError("Started your personal pool; `kuntur down` stops it.\n");
    return this.session.queue();
  }
}

export function selectionOf(clusters: readonly ClusterDraft[], constraint?: string): Selection {
  return { targets: clusters.map(({ id }) => ({ cluster: id })), constraint };
}

export async function remove({ queue, clusters }: Submitted, reason: string, constraint?: string): Promise<void> {
  await queue.call({ kind: "actOnJobs", action: "remove", selection: selectionOf(clusters, constraint), reason });
}

/** Brings spooled jobs' outputs, after which those that have completed leave the queue. */
export async function fetchOutputs(submitted: Submitted, constraint = "JobStatus == 4"): Promise<void> {
  if (!submitted.isSpooled) return;
  const { fetchSpooled } = await import("../../client/spool.ts");
  const [failed] = (await fetchSpooled(submitted.queue, selectionOf(submitted.clusters, constraint))).failed;
  if (!failed) return;
  throw new UserError({
    code: "not-fetched",
    problem: `cannot bring the output of job ${failed.id}: ${failed.problem}`,
    cure: `mend that, and run condor_transfer_data ${submitted.clusters.map(({ id }) => id).join(" ")}`,
  });
}
