import { refusalBy, refusalByAd } from "../../../core/matching/eligibility.ts";
import { type ClassAd, conjuncts, type Environment, printExpr } from "../../../languages/classad/index.ts";
import { JOB_STATUS } from "../../jobs/status.ts";
import { clusterOf, jobIdOf, procOf } from "../../listing/job-id.ts";
import { type Column, Table } from "../../listing/table.ts";
import { printable } from "../../listing/text.ts";
import {
  attributesReadBy,
  clauseCountsOf,
  drained,
  isUnmatchable,
  type Kind,
  matchCountOf,
  type Prospect,
  type Prospects,
  prospectsOf,
} from "./matches.ts";

export interface ReportStyle {
  /** Whether to test the requirements of jobs that are not waiting for a slot. */
  readonly isThorough: boolean;
  readonly namesSlots: boolean;
}

const NAMED_SLOTS = 10;
const LINE_WIDTH = 80;

/** In the order printed. Those that are `optional` are left out when no slot is of that sort. */
const PROSPECT_LINES: readonly { prospect: Prospect; text: string; optional?: true }[] = [
  { prospect: "rejectedByJob", text: "are rejected by your job's requirements" },
  { prospect: "rejectsJob", text: "reject your job because of their own requirements" },
  { prospect: "ownJob", text: "match and are already running your jobs", optional: true },
  { prospect: "otherUser", text: "match but are serving other users", optional: true },
  { prospect: "offline", text: "match but are currently offline", optional: true },
  { prospect: "available", text: "match and are willing to run your job" },
  { prospect: "ifDrained", text: "would match if drained", optional: true },
];

const STATUS_WORDS: Readonly<Record<number, string>> = {
  [JOB_STATUS.running]: "running",
  [JOB_STATUS.transferringOutput]: "running",
  [JOB_STATUS.removed]: "removed",
  [JOB_STATUS.completed]: "completed",
  [JOB_STATUS.held]: "held",
  [JOB_STATUS.suspended]: "suspended",
};

export function jobReport(job: ClassAd, slots: readonly ClassAd[], style: ReportStyle, env: Environment): string {
  const proc = String(procOf(job)).padStart(3, "0");
  const name = `${clusterOf(job)}.${proc}`;
  const label = `${name.padStart(proc.length + 4, "0")}: `;
  const status = STATUS_WORDS[job.number("JobStatus") ?? 0];
  const holdReason = job.number("JobStatus") === JOB_STATUS.held ? job.string("HoldReason") : undefined;
  const prospects = prospectsOf(job, slots, env);
  const poolSize = `${slots.length} slots on ${machineCountOf(slots)} machines`;
  return paragraphs([
    ...(style.isThorough || !status ? requirementsOf(job, `job ${name}`, slots, "Slots", env) : []),
    [
      `${label} Run analysis summary ignoring user priority.  Of ${poolSize},`,
      ...prospectLines(prospects, style.namesSlots),
    ],
    status ? [`${label} Job is ${status}.`] : adviceOn(prospects),
    holdReason === undefined ? [] : [`Hold reason: ${holdReason}`],
  ]);
}

export function slotReport(slot: ClassAd, kinds: readonly Kind[], env: Environment): string {
  const name = slot.string("Name") ?? "";
  const jobCount = kinds.flat().length;
  const { bySlot, byJob, byBoth } = jobMatchesOf(slot, kinds, env);
  const percent = ((100 * byBoth) / jobCount).toFixed(2);
  const representatives = kinds.map(([job]) => job);
  return paragraphs([
    [`-- Slot: ${name} : Analyzing matches for ${jobCount} Jobs in ${kinds.length} autoclusters`],
    ...requirementsOf(slot, "this slot", representatives, "Clusters", env),
    [
      `${name}: Run analysis summary of ${jobCount} jobs.`,
      `${String(byBoth).padStart(5)} (${percent} %) match both slot and job requirements.`,
      `${String(bySlot).padStart(5)} match the requirements of this slot.`,
      `${String(byJob).padStart(5)} have job requirements that match this slot.`,
    ],
  ]);
}

/** One side's requirements, the values that they read, and how many of the other side meet each clause. */
function requirementsOf(
  ad: ClassAd,
  name: string,
  targets: readonly ClassAd[],
  targetsHeading: string,
  env: Environment,
): string[][] {
  const { own, target } = attributesReadBy(ad);
  const onlyTarget = targets.length === 1 ? targets[0] : undefined;
  const targetName = onlyTarget && (onlyTarget.string("Name") ?? `Job ${clusterOf(onlyTarget)}.${procOf(onlyTarget)}`);
  return [
    [`The Requirements expression for ${name} is`],
    wrappedRequirements(ad),
    [`${name.charAt(0).toUpperCase()}${name.slice(1)} defines the following attributes:`],
    definitions(ad, own, ""),
    onlyTarget ? [`${targetName} has the following attributes:`] : [],
    onlyTarget ? definitions(onlyTarget, target, "TARGET.") : [],
    [`The Requirements expression for ${name} reduces to these conditions:`],
    clauseTable(ad, targets, targetsHeading, env),
  ];
}

function wrappedRequirements(ad: ClassAd): string[] {
  const requirements = ad.get("Requirements");
  const clauses = (requirements ? conjuncts(requirements) : []).map((clause) => printExpr(clause));
  if (clauses.length < 2) return [`    ${clauses[0] ?? "undefined"}`];
  const lines: string[] = [];
  clauses.forEach((clause, index) => {
    const piece = `(${clause})${index < clauses.length - 1 ? " &&" : ""}`;
    const fits = (lines.at(-1)?.length ?? LINE_WIDTH) + piece.length < LINE_WIDTH;
    lines.push(fits ? `${lines.pop()} ${piece}` : `    ${piece}`);
  });
  return lines;
}

function definitions(ad: ClassAd, names: readonly string[], prefix: string): string[] {
  const entries = ad.entries().filter(([name]) => names.includes(name.toLowerCase()));
  return entries.map(([name, expr]) => `    ${prefix}${name} = ${printExpr(expr)}`).sort();
}

/** The second count appears only where draining the partitionable slots would change one. */
function clauseTable(ad: ClassAd, targets: readonly ClassAd[], heading: string, env: Environment): string[] {
  const counts = clauseCountsOf(ad, targets, env);
  const drainedCounts = clauseCountsOf(ad, targets.map(drained), env).map(({ matched }) => matched);
  const drainingHelps = counts.some(({ matched }, step) => matched !== drainedCounts[step]);
  const line = (step: string, now: string, ifDrained: string, condition: string): string =>
    [step.padEnd(5), now.padStart(9), ...(drainingHelps ? [ifDrained.padStart(9)] : []), condition].join(" ").trimEnd();
  return [
    line("", heading.padEnd(7), "If    ", ""),
    line("Step", "Matched ", "Drained ", "Condition"),
    line("-----", "---------", "---------", "---------"),
    ...counts.map(({ clause, matched }, step) =>
      line(`[${step}]`, String(matched), String(drainedCounts[step]), ` ${printExpr(clause)}`),
    ),
  ];
}

function prospectLines(prospects: Prospects, namesSlots: boolean): string[] {
  return PROSPECT_LINES.flatMap(({ prospect, text, optional }) => {
    const slots = prospects[prospect];
    if (optional && slots.length === 0) return [];
    const names = namesSlots ? slots.slice(0, NAMED_SLOTS).map((slot) => slot.string("Name")) : [];
    return [`${String(slots.length).padStart(7)} slots ${text}${names.length > 0 ? `: ${names.join(" ")}` : ""}`];
  });
}

function adviceOn(prospects: Prospects): string[] {
  if (!isUnmatchable(prospects)) return [];
  if (prospects.rejectsJob.length === 0)
    return ["WARNING:  Be advised:", "   No machines matched the job's constraints"];
  return [
    "WARNING:  Be advised:",
    "   Job did not match any machines' constraints",
    "   To see a machine's reasons, add -reverse -machine NAME",
  ];
}

function machineCountOf(slots: readonly ClassAd[]): number {
  return new Set(slots.map((slot) => slot.string("Machine"))).size;
}

function paragraphs(all: readonly (readonly string[])[]): string {
  return all.map((lines) => (lines.length > 0 ? `${lines.map(printable).join("\n")}\n\n` : "")).join("");
}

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

function jobMatchesOf(slot: ClassAd, kinds: readonly Kind[], environment: Environment): JobMatches {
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
