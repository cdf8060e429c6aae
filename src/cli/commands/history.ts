import { type Arguments, defineCommand } from "../../client/command.ts";
import { adsOf, QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { type ClassAd, parseAds } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { Selection } from "../../protocol/requests.ts";
import { COMMAND, OWNER, STATUS, SUBMITTED } from "../jobs/columns.ts";
import { isJobId, parseTarget, selectionOf, selects, TARGET_OPERANDS, targetConstraint } from "../jobs/targets.ts";
import { readText } from "../listing/ad-files.ts";
import { type AdColumn, dateColumn, numberColumn, tableListing } from "../listing/columns.ts";
import { allOf, type Projection, parseGiven, satisfies } from "../listing/expressions.ts";
import { JOB_ID_ATTRIBUTES, jobIdOf } from "../listing/job-id.ts";
import { type AdPages, printListing } from "../listing/listing.ts";
import {
  addedColumnsOf,
  LISTING_DETAILS,
  LISTING_OPTIONS,
  PRINT_FORMAT_OPTION,
  printFormatOf,
  refuseAggregates,
  screenWidthOf,
  scriptListingOf,
} from "../listing/options.ts";
import { duration } from "../listing/text.ts";

interface Scan {
  readonly selection: Selection;
  readonly epochs: boolean;
  readonly oldestFirst: boolean;
  /** The scan ends before the first job that this is true of. */
  readonly since: string | undefined;
  readonly limit: number | undefined;
}

const COLUMNS: readonly AdColumn[] = [
  { heading: " ID", width: 12, projection: JOB_ID_ATTRIBUTES, cell: jobIdOf },
  OWNER,
  SUBMITTED,
  numberColumn("  RUN_TIME  ", "RemoteWallClockTime", duration),
  STATUS,
  dateColumn("  COMPLETED", "CompletionDate"),
  COMMAND,
];

/** In HTCondor's history files, a line of this form follows each ad. */
const BANNER = /^\*\*\*.*$/gm;
const ONLY_FINISHED_JOBS = "the history is in the store; use -epochs for runs, and the job's log for transfers";

export const command = defineCommand({
  summary: "List the jobs that have left the queue, newest first",
  operands: TARGET_OPERANDS,
  details: LISTING_DETAILS,
  options: {
    ...QUEUE_OPTIONS,
    constraint: { help: "Only jobs for which EXPR is true; may be repeated", values: ["EXPR"], shortest: 1 },
    limit: { help: "At most N jobs", values: ["N"], shortest: 3, aliases: { match: 1 } },
    scanlimit: { help: "Look at no more than N jobs", values: ["N"], shortest: 4 },
    since: { help: "Stop at this job, or at the first for which EXPR is true", values: ["JOB|EXPR"], shortest: 3 },
    completedsince: { help: "Stop at the first job that completed by this Unix time", values: ["TIME"], shortest: 3 },
    forwards: { help: "Oldest first", shortest: 4 },
    backwards: { help: "Newest first, which is the default", shortest: 1 },
    file: {
      help: "Read the jobs from a file of ads, such as a history file of HTCondor's",
      values: ["FILE"],
      shortest: 2,
    },
    userlog: { help: "Read the jobs from a job log, oldest first and finished or not", values: ["FILE"], shortest: 1 },
    ...LISTING_OPTIONS,
    ...PRINT_FORMAT_OPTION,
    local: { help: "Ask this machine's access point, which is the default", shortest: 3 },
    schedd: { help: "List the history of jobs, which is the default", shortest: 3 },
    "no-librarian": { help: "Changes nothing: there is no librarian", shortest: 4 },
    startd: { help: "select a machine's jobs with -constraint on LastRemoteHost", shortest: 3, unsupported: true },
    epochs: { help: "List each run that has ended, also of jobs that are still in the queue", shortest: 2 },
    "transfer-history": { help: ONLY_FINISHED_JOBS, modifiers: "TYPES", shortest: 2, unsupported: true },
    directory: { help: ONLY_FINISHED_JOBS, shortest: 3, unsupported: true },
    daemon: {
      help: "daemons' ads are not kept; condor_status -schedd shows the present",
      shortest: 2,
      unsupported: true,
    },
    search: { help: "read each of the files with -file", shortest: 2, unsupported: true },
    extract: { help: "save the output of -forwards -long, which -file can read", shortest: 2, unsupported: true },
  },
  async run(args) {
    const session = new Session(args);
    const format = await printFormatOf(args, session.config);
    refuseAggregates(format);
    const order = args.given.findLast(({ name }) => name === "forwards" || name === "backwards");
    const scan: Scan = {
      selection: selectionOf(args, allOf(format?.constraints ?? [])),
      epochs: args.has("epochs"),
      oldestFirst: order ? order.name === "forwards" : args.has("userlog"),
      since: sinceOf(args),
      limit: limitOf(args, "limit"),
    };
    const [addedColumns, screenWidth] = [addedColumnsOf(args, session), screenWidthOf(args)];
    const listing =
      scriptListingOf(args, session, { printsEmptyList: true }) ??
      format?.listing({ evaluation: session, screenWidth, addedColumns }) ??
      tableListing([...COLUMNS, ...addedColumns], { screenWidth, heading: "always" });
    await printListing(listing, await jobsOf(args, session, scan, listing.projection));
    return 0;
  },
});

/** Zero and below mean no limit. */
function limitOf(args: Arguments, name: string): number | undefined {
  const limit = args.integer(name) ?? 0;
  return limit > 0 ? limit : undefined;
}

function sinceOf(args: Arguments): string | undefined {
  const stops = args.given.flatMap(({ name, values: [text = ""] }) => {
    if (name !== "since" && name !== "completedsince") return [];
    if (name === "since" && isJobId(text)) return [targetConstraint(parseTarget(text))];
    parseGiven(text, `the value of -${name}`);
    return [name === "since" ? `(${text})` : `CompletionDate > 0 && CompletionDate <= (${text})`];
  });
  return stops.join(" || ") || undefined;
}

/** Oldest first. Undefined if no file is named. */
async function jobsInFile(args: Arguments, { config }: Session): Promise<ClassAd[] | undefined> {
  const [file, log] = [args.value("file"), args.value("userlog")];
  if (log !== undefined)
    return (await (await import("../jobs/from-log.ts")).readJobLog(log, config.string("USERNAME"))).jobs;
  return file === undefined ? undefined : parseAds(readText(file).replace(BANNER, ""), "auto", file);
}

async function jobsOf(args: Arguments, session: Session, scan: Scan, projection: Projection): Promise<AdPages> {
  const scanLimit = limitOf(args, "scanlimit");
  const jobs = await jobsInFile(args, session);
  if (jobs) return scanHere([(scan.oldestFirst ? jobs : jobs.reverse()).slice(0, scanLimit)], scan, session);
  if (scanLimit === undefined) return scanAtAccessPoint(session, scan, projection);
  const everything = { ...scan, selection: {}, since: undefined, limit: scanLimit };
  return scanHere(scanAtAccessPoint(session, everything, undefined), scan, session);
}

async function* scanAtAccessPoint(session: Session, scan: Scan, attributes: Projection): AsyncGenerator<ClassAd[]> {
  const queue = await session.queue();
  const request = { kind: "queryHistory" as const, ...scan, projection: attributes && [...attributes] };
  yield* adsOf(pagesOf((paging) => queue.call({ ...request, ...paging }), scan.limit));
}

async function* scanHere(pages: AdPages, scan: Scan, { environment }: Session): AsyncGenerator<ClassAd[]> {
  const isSelected = selects(scan.selection, environment);
  const endsScan = satisfies(scan.since ?? "false", environment);
  let wanted = scan.limit ?? Number.POSITIVE_INFINITY;
  for await (const jobs of pages) {
    const end = jobs.findIndex(endsScan);
    const selected = (end < 0 ? jobs : jobs.slice(0, end)).filter(isSelected).slice(0, wanted);
    yield selected;
    wanted -= selected.length;
    if (end >= 0 || wanted === 0) return;
  }
}
