import { refusalBy, refusalByAd } from "../../../core/matching/eligibility.ts";
import type { ClassAd, Environment } from "../../../languages/classad/index.ts";
import { JOB_STATUS } from "../../jobs/status.ts";
import { jobIdOf } from "../../listing/job-id.ts";
import { type Column, Table } from "../../listing/table.ts";
import type { Kind } from "./kinds.ts";
import { matchCountOf, type Prospects, prospectsOf } from "./matches.ts";

/** How many jobs each side of a slot's requirements accepts. */
export interface JobMatches {
  readonly bySlot: number;
  readonly byJob: number;
  readonly byBoth: number;
}

interface RuledColumn<Row> extends Column<Row> {
  /** The first of the heading's two lines. */
  readonly above: string;
}

export function jobSummary(
  kinds: readonly Kind[],
  slots: readonly ClassAd[],
  showsMembers: boolean,
  environment: Environment,
): string {
  interface Row extends Prospects {
    readonly kind: Kind;
  }
  const columns: RuledColumn<Row>[] = [
    { above: "", heading: " JobId", width: 13, cell: ({ kind }) => jobIdOf(kind[0]) },
    {
      above: " Autocluster",
      heading: "Members/Idle",
      cell: ({ kind }) => (showsMembers ? `${kind.length}/${countWith(kind, JOB_STATUS.idle)}` : ""),
    },
    count("   Matches", "Requirements", (row) => matchCountOf(row) + row.rejectsJob.length),
    count("  Machine", "Rejects Job", (row) => row.rejectsJob.length),
    count("  Running", " Users Job ", (row) => row.ownJob.length),
    count("  Serving", "Other User", (row) => row.otherUser.length),
    count("", "Available", (row) => row.available.length),
    { above: "", heading: "Owner", cell: ({ kind }) => kind[0].string("Owner") ?? "" },
  ];
  const rows = kinds.map((kind) => ({ kind, ...prospectsOf(kind[0], slots, environment) }));
  return `Analyzing matches for ${slots.length} slots\n${ruledTable(columns, rows)}`;
}

export function slotSummary(kinds: readonly Kind[], slots: readonly ClassAd[], environment: Environment): string {
  interface Row extends JobMatches {
    readonly slot: ClassAd;
  }
  const jobCount = kinds.flat().length;
  const columns: RuledColumn<Row>[] = [
    { above: "", heading: "Name", width: 21, cell: ({ slot }) => slot.string("Name") ?? "" },
    { above: "Slot", heading: "Type", cell: ({ slot }) => slotTypeOf(slot) },
    count(" Slot's Req", " Matches Job", (row) => row.bySlot),
    count("  Job's Req", "Matches Slot", (row) => row.byJob),
    count("   Both", "   Match %", (row) => ((100 * row.byBoth) / jobCount).toFixed(2)),
  ];
  const rows = slots.map((slot) => ({ slot, ...jobMatchesOf(slot, kinds, environment) }));
  return `Analyzing matches for ${jobCount} jobs\n${ruledTable(columns, rows)}`;
}

export function jobMatchesOf(slot: ClassAd, kinds: readonly Kind[], environment: Environment): JobMatches {
  const acceptedBySlot = kinds.filter(([job]) => !refusalByAd(job, slot, environment));
  const acceptsSlot = ([job]: Kind): boolean => !refusalBy("job", job, slot, environment);
  const sizeOf = (some: readonly Kind[]): number => some.reduce((sum, kind) => sum + kind.length, 0);
  return {
    bySlot: sizeOf(acceptedBySlot),
    byJob: sizeOf(kinds.filter(acceptsSlot)),
    byBoth: sizeOf(acceptedBySlot.filter(acceptsSlot)),
  };
}

function countWith(kind: Kind, status: number): number {
  return kind.filter((job) => job.number("JobStatus") === status).length;
}

function slotTypeOf(slot: ClassAd): string {
  if (slot.boolean("PartitionableSlot")) return "Part";
  return slot.boolean("DynamicSlot") ? "Dyn" : "Stat";
}

function count<Row>(above: string, heading: string, value: (row: Row) => number | string): RuledColumn<Row> {
  return { above, heading, align: "right", cell: (row) => String(value(row)) };
}

function ruledTable<Row>(columns: readonly RuledColumn<Row>[], rows: readonly Row[]): string {
  const table = new Table(columns);
  const lines = table.lines(rows);
  return table.heading(columns.map(({ above }) => above)) + table.heading() + table.rule() + lines.join("");
}
