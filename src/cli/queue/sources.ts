import { UserError } from "../../base/errors.ts";
import { printError } from "../../client/command.ts";
import { adsOf, type Connection, type Session } from "../../client/connection.ts";
import { emptyTally } from "../../core/queue/job.ts";
import { ClassAd, printValue } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, QueueTotals, Selection, StatusCounts } from "../../protocol/requests.ts";
import { selects, targetConstraint } from "../jobs/targets.ts";
import { readAdFile } from "../listing/ad-files.ts";
import { allOf, type Projection, unionOf } from "../listing/expressions.ts";
import { procOf } from "../listing/job-id.ts";
import { type AdPages, gather } from "../listing/listing.ts";
import type { QueueArguments } from "./options.ts";

/** Neighbouring jobs of one cluster, counted by status. */
export interface Group {
  readonly ad: ClassAd;
  readonly firstProc: number;
  readonly lastProc: number;
  readonly counts: StatusCounts;
}

export interface WholeQueue extends QueueTotals {
  /** Present if only this user's jobs were selected. */
  readonly user?: string;
}

/** The selected jobs of one access point or file. */
export interface JobSource {
  readonly title: string;
  jobs(projection: Projection): AdPages;
  groups(projection: Projection): AsyncIterable<readonly Group[]>;
  /** Absent, as `queue` is, where the jobs come from a file. */
  jobSets?(projection: Projection): AdPages;
  /** Known once the jobs of an access point have been read. */
  readonly wholeQueue?: WholeQueue;
  /** Absent where the jobs are not those of a running pool. */
  readonly queue?: Connection<QueueRequest>;
}

export interface JobQuery {
  readonly selection: Selection;
  readonly limit: number | undefined;
  /** As with `-allusers`. */
  readonly isEveryones?: boolean;
}

interface AccessPoint {
  /** This machine's if absent. */
  readonly name?: string;
  readonly submitter?: string;
}

/** An access point that cannot be reached is reported and comes as undefined, so that the others are still listed. */
export async function* sourcesOf(
  args: QueueArguments,
  session: Session,
  query: JobQuery,
): AsyncGenerator<JobSource | undefined> {
  const file = args.all("jobads").at(-1);
  if (file) {
    const jobs = readAdFile(file).filter(selects(query.selection, session.environment));
    yield sourceOfJobs(`Jobads: ${file.values[0]}`, jobs.slice(0, query.limit));
    return;
  }
  const log = args.value("userlog");
  if (log !== undefined) {
    const { jobs } = await (await import("../jobs/from-log.ts")).readJobLog(log, session.config.string("USERNAME"));
    const selected = jobs.filter(selects(query.selection, session.environment));
    yield sourceOfJobs(`Userlog: ${log}`, selected.slice(0, query.limit));
    return;
  }
  const accessPoints = await accessPointsOf(args, session);
  if (!accessPoints) yield await openQueue(args, session, query);
  for (const accessPoint of accessPoints ?? []) {
    yield await openQueue(args, session, query, accessPoint).catch((error: unknown) => {
      if (!(error instanceof UserError)) throw error;
      printError(`\n-- Failed to fetch ads from: ${accessPoint.name ?? "this machine"}\n${error.message}\n`);
      return undefined;
    });
  }
}

export function sourceOfJobs(title: string, jobs: readonly ClassAd[]): JobSource {
  return { title, jobs: () => [jobs], groups: () => oneGroupEach([jobs]) };
}

/** Undefined where the command line asks for this machine's queue. */
async function accessPointsOf(args: QueueArguments, session: Session): Promise<AccessPoint[] | undefined> {
  const names = args.values("name");
  const submitter = args.value("submitter");
  if (submitter !== undefined) return accessPointsOfSubmitter(submitter, names, session);
  if (args.has("global") || args.has("schedd-constraint")) {
    const constraint = allOf(args.values("schedd-constraint"));
    const ads = await gather(session.poolAds({ type: "Scheduler", constraint, projection: ["Name"] }));
    if (ads.length === 0) throw noRecordOf("such an access point", "condor_status -schedd");
    return ads.map((ad) => ({ name: ad.string("Name") ?? "" }));
  }
  return names.length > 1 ? names.map((name) => ({ name })) : undefined;
}

async function accessPointsOfSubmitter(user: string, names: string[], session: Session): Promise<AccessPoint[]> {
  const constraint = `${user.includes("@") ? "Name" : "splitUserName(Name)[0]"} == ${printValue(user)}`;
  const ads = await gather(session.poolAds({ type: "Submitter", constraint, projection: ["Name", "ScheddName"] }));
  // A submitter's ad goes with the last job, but whoever watches their own jobs should then see an empty queue.
  if (ads.length === 0 && user === session.config.get("USERNAME")) return [{ name: names[0], submitter: user }];
  if (ads.length === 0) throw noRecordOf(`the submitter ${user}`, "condor_status -submitters");
  const found = ads.map((ad) => ({ name: ad.string("ScheddName") ?? "", submitter: ad.string("Name") }));
  return found.filter(({ name }) => names.length === 0 || names.includes(name));
}

function noRecordOf(what: string, listing: string): UserError {
  const problem = `the collector has no record of ${what}`;
  return new UserError({ code: "no-such-queue", problem, cure: `${listing} lists those that it knows` });
}

async function openQueue(
  args: QueueArguments,
  session: Session,
  { selection: named, limit, isEveryones }: JobQuery,
  { name, submitter }: AccessPoint = {},
): Promise<JobSource> {
  const queue = await session.queue(name);
  const { about } = queue;
  const selection = await withDagNodes(args, queue, named);
  if (submitter !== undefined) {
    const constraint = allOf([selection.constraint, submitterConstraint(submitter)]);
    const title = `Submitter: ${submitter} : ${about.address} : ${about.name}`;
    return new LiveSource(title, queue, { selection: { ...selection, constraint }, limit });
  }
  const asksForOthers = isEveryones || args.has("allusers") || named.targets !== undefined;
  const mine = !asksForOthers && session.config.boolean("CONDOR_Q_ONLY_MY_JOBS", true) && !session.isSuperUser(queue);
  return new LiveSource(`Schedd: ${about.name} : ${about.address}`, queue, {
    selection: { ...selection, mine },
    limit,
  });
}

/** A submitter is a user, or a user within an accounting group. */
function submitterConstraint(submitter: string): string {
  const name = printValue(submitter.replace(/@[^@]*$/, ""));
  return `Owner =?= ${name} || AccountingGroup =?= ${name}`;
}

class LiveSource implements JobSource {
  wholeQueue: WholeQueue | undefined;

  constructor(
    readonly title: string,
    readonly queue: Connection<QueueRequest>,
    private readonly query: JobQuery,
  ) {}

  async *jobs(attributes: Projection): AsyncGenerator<ClassAd[]> {
    const { selection, limit } = this.query;
    const request = { kind: "queryJobs" as const, selection, projection: attributes && [...attributes] };
    for await (const { rows, totals } of pagesOf((paging) => this.queue.call({ ...request, ...paging }), limit)) {
      this.note(totals);
      yield rows.map((record) => ClassAd.fromRecord(record));
    }
  }

  async *groups(attributes: Projection): AsyncGenerator<Group[]> {
    const { selection, limit } = this.query;
    // The limit counts jobs, and a group may hold any number of them.
    if (limit !== undefined) return yield* oneGroupEach(this.jobs(unionOf([attributes, ["ProcId", "JobStatus"]])));
    const request = { kind: "groupJobs" as const, selection, projection: attributes && [...attributes] };
    for await (const { rows, totals } of pagesOf((paging) => this.queue.call({ ...request, ...paging }))) {
      this.note(totals);
      yield rows.map((group) => ({ ...group, ad: ClassAd.fromRecord(group.ad) }));
    }
  }

  jobSets(attributes: Projection): AdPages {
    const { selection, limit } = this.query;
    const projection = attributes && [...attributes];
    const request = { kind: "queryClusters", of: "jobSets", selection, projection } as const;
    return adsOf(pagesOf((paging) => this.queue.call({ ...request, ...paging }), limit));
  }

  private note(totals: QueueTotals): void {
    const user = this.query.selection.mine ? this.queue.about.account.replace(/@.*/, "") : undefined;
    this.wholeQueue = { ...totals, user };
  }
}

async function* oneGroupEach(pages: AdPages): AsyncGenerator<Group[]> {
  for await (const jobs of pages) {
    yield jobs.map((ad) => {
      const counts = emptyTally().map((_, status) => Number(status === ad.number("JobStatus")));
      return { ad, firstProc: procOf(ad), lastProc: procOf(ad), counts };
    });
  }
}

/** Options that leave the view as it is by default, in batches. */
const NEUTRAL_OPTIONS = new Set(["name", "pool", "global", "allusers", "submitter", "wide", "debug"]);

/** In batches and with `-dag`, a DAG's id stands for its nodes too. Other ids are still looked up rather than searched for. */
async function withDagNodes(
  args: QueueArguments,
  queue: Connection<QueueRequest>,
  selection: Selection,
): Promise<Selection> {
  const { targets = [], constraint } = selection;
  const clusters = targets.filter((target) => "cluster" in target && !target.proc);
  const showsNodes = args.has("dag") || args.has("batch") || args.given.every(({ name }) => NEUTRAL_OPTIONS.has(name));
  if (clusters.length === 0 || !showsNodes) return selection;
  const request = {
    kind: "groupJobs" as const,
    selection: { targets: clusters },
    projection: ["ClusterId", "DAG_NodesTotal"],
  };
  const nodes: string[] = [];
  for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    for (const { ClusterId: id, DAG_NodesTotal: total } of rows.map(({ ad }) => ad))
      if (typeof id === "number" && total !== undefined)
        nodes.push(`DAGManJobId =?= ${id} || JobBatchId =?= "${id}.0"`);
  }
  if (nodes.length === 0) return selection;
  return { constraint: allOf([[...targets.map(targetConstraint), ...nodes].join(" || "), constraint]) };
}
