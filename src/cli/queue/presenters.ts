import type { Session } from "../../client/session.ts";
import { emptyTally } from "../../core/queue/job.ts";
import { SYSTEM_ENVIRONMENT } from "../../languages/classad/index.ts";
import type { StatusCounts } from "../../protocol/requests.ts";
import { tableListing } from "../listing/columns.ts";
import { unionOf } from "../listing/expressions.ts";
import type { Listing } from "../listing/listing.ts";
import { addedColumnsOf, screenWidthOf, scriptListingOf } from "../listing/options.ts";
import { printAdText, printable, timestamp } from "../listing/text.ts";
import { BATCH_ATTRIBUTES, Batches, type BatchStyle } from "./batches.ts";
import type { QueueArguments } from "./options.ts";
import type { JobQuery, JobSource } from "./sources.ts";
import { addCounts, countJobs, totalsAd, totalsText } from "./totals.ts";
import { holdCodesListing, specialViewOf, standardViewOf } from "./views.ts";

/** Prints one queue after another. */
export interface Presenter {
  show(source: JobSource): Promise<void>;
  end?(): void;
}

/** Also checks the command line, so that a mistake in it is found before the pool is asked. */
export function presenterOf(args: QueueArguments, session: Session, query: JobQuery): Presenter {
  const script = scriptListingOf(args, session);
  if (script) return scriptPresenter(script, args.has("totals"));
  if (args.has("totals")) return { show: showTotals };

  const special = specialViewOf(args);
  const addedColumns = addedColumnsOf(args, session);
  const screenWidth = screenWidthOf(args);
  const choice = args.given.findLast(({ name }) => name === "batch" || name === "nobatch");
  const isPlain = !special && !args.has("unmatchable");
  if (choice ? choice.name === "batch" : isPlain && session.config.boolean("CONDOR_Q_DASH_BATCH_IS_DEFAULT", true)) {
    const hasWholeClusters = isPlain && takesWholeClusters(query);
    return { show: (source) => showBatches(source, { hasWholeClusters, addedColumns, screenWidth }) };
  }
  const { columns, hasTotals } = special ?? standardViewOf(args);
  const newListing = (): Listing =>
    args.has("hold-codes")
      ? holdCodesListing(screenWidth)
      : tableListing([...columns, ...addedColumns], { screenWidth, heading: "always" });
  return { show: (source) => showJobs(source, newListing(), hasTotals) };
}

export function titleOf({ title }: JobSource): string {
  return `\n\n-- ${printable(title)}`;
}

function datedTitleOf(source: JobSource): string {
  return `${titleOf(source)} @ ${timestamp(SYSTEM_ENVIRONMENT.nowSeconds())}\n`;
}

/** All queues share one listing, so that `-global -json` is a single list. */
function scriptPresenter(listing: Listing, onlyTotals: boolean): Presenter {
  return {
    async show(source) {
      const pages = onlyTotals
        ? [[totalsAd(await countsOf(source), source.wholeQueue)]]
        : source.jobs(listing.projection);
      for await (const ads of pages) printAdText(listing.page(ads));
    },
    end: () => printAdText(listing.end()),
  };
}

async function showTotals(source: JobSource): Promise<void> {
  const counts = await countsOf(source);
  printAdText(datedTitleOf(source) + totalsText(counts, source.wholeQueue));
}

async function countsOf(source: JobSource): Promise<StatusCounts> {
  const counts = emptyTally();
  for await (const groups of source.groups([])) for (const group of groups) addCounts(counts, group.counts);
  return counts;
}

async function showBatches(source: JobSource, style: BatchStyle): Promise<void> {
  const projection = unionOf([BATCH_ATTRIBUTES, ...style.addedColumns.map((column) => column.projection)]);
  const batches = new Batches();
  const counts = emptyTally();
  for await (const groups of source.groups(projection)) {
    for (const group of groups) {
      batches.add(group);
      addCounts(counts, group.counts);
    }
  }
  printAdText(`${datedTitleOf(source)}${batches.text(style)}\n${totalsText(counts, source.wholeQueue)}`);
}

async function showJobs(source: JobSource, listing: Listing, hasTotals: boolean): Promise<void> {
  const counts = emptyTally();
  printAdText(datedTitleOf(source));
  for await (const jobs of source.jobs(unionOf([listing.projection, ["JobStatus"]]))) {
    countJobs(counts, jobs);
    printAdText(listing.page(jobs));
  }
  printAdText(listing.end() + (hasTotals ? `\n${totalsText(counts, source.wholeQueue)}` : ""));
}

function takesWholeClusters({ selection: { targets = [], constraint }, limit }: JobQuery): boolean {
  return limit === undefined && constraint === undefined && !targets.some((target) => "proc" in target);
}
