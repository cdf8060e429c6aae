import { usageError } from "../../../client/command.ts";
import type { Connection, Session } from "../../../client/connection.ts";
import { refusalBy, refusalByAd } from "../../../core/matching/eligibility.ts";
import { type ClassAd, conjuncts, type Environment, printExpr, printValue } from "../../../languages/classad/index.ts";
import type { QueueRequest } from "../../../protocol/requests.ts";
import { jobExplanationText } from "../../explanation.ts";
import { JOB_STATUS } from "../../jobs/status.ts";
import { readAdFile } from "../../listing/ad-files.ts";
import { allOf, satisfies } from "../../listing/expressions.ts";
import { clusterOf, jobIdOf, procOf } from "../../listing/job-id.ts";
import { gather } from "../../listing/listing.ts";
import { type Column, Table } from "../../listing/table.ts";
import { printAdText, printable } from "../../listing/text.ts";
import type { QueueArguments } from "../options.ts";
import { type Presenter, titleOf } from "../presenters.ts";
import { type JobSource, sourceOfJobs } from "../sources.ts";
import {
  attributesReadBy,
  autoclustersOf,
  clauseCountsOf,
  drained,
  isUnmatchable,
  type Kind,
  kindsOf,
  matchCountOf,
  type Prospect,
  type Prospects,
  prospectsOf,
} from "./matches.ts";

const QUALIFIERS = ["summary", "reverse", "priority"] as const;

/** The scheduler explains only its own jobs against its whole pool, so with these the command tests the slots itself. */
const OWN_ANALYSIS = ["jobads", "slotads", "machine", "mconstraint", "unmatchable", "nouserprios"] as const;

type Qualifier = (typeof QUALIFIERS)[number];

export async function analysisPresenter(args: QueueArguments, session: Session): Promise<Presenter> {
  const qualifiers = qualifiersOf(args);
  const asksScheduler =
    !qualifiers.has("summary") && !qualifiers.has("reverse") && !OWN_ANALYSIS.some((name) => args.has(name));
  if (qualifiers.has("priority") && !asksScheduler) {
    throw usageError("this form of the analysis does not consider user priorities", "leave out :priority");
  }
  const testsSlots = !asksScheduler || args.has("verbose");
  const slots = testsSlots ? await slotsOf(args, session) : [];
  const { environment } = session;

  function* analysisOf(jobs: readonly ClassAd[]): Generator<string> {
    if (args.has("unmatchable")) {
      for (const kind of unmatchableKinds(jobs, slots, session)) {
        yield `No slots match jobs : ${kind.map(jobIdOf).join(" ")}\n`;
      }
    } else if (qualifiers.has("reverse")) {
      const kinds = kindsOf(jobs, slots);
      const isDetailed = !qualifiers.has("summary") && (args.has("better-analyze") || slots.length === 1);
      if (isDetailed) for (const slot of slots) yield `\n${slotReport(slot, kinds, environment)}`;
      else yield slotSummary(kinds, slots, environment);
    } else if (qualifiers.has("summary")) {
      const showsMembers = !args.has("jobads") || jobs.every((job) => job.has("AutoClusterId"));
      const kinds = args.has("jobads") ? autoclustersOf(jobs) : kindsOf(jobs, slots);
      yield jobSummary(kinds, slots, showsMembers, environment);
    } else {
      const style = { isThorough: args.has("better-analyze"), namesSlots: args.has("verbose") };
      for (const job of jobs) yield jobReport(job, slots, style, environment);
    }
  }

  return {
    async show(source) {
      const jobs = testsSlots ? await gather(source.jobs(undefined)) : [];
      printAdText(`${titleOf(source)}\n`);
      if (asksScheduler && source.queue) await printExplanations(source, source.queue);
      if (jobs.length > 0) for (const text of analysisOf(jobs)) printAdText(text);
    },
  };
}

async function printExplanations(source: JobSource, queue: Connection<QueueRequest>): Promise<void> {
  for await (const jobs of source.jobs(["ClusterId", "ProcId"])) {
    for (const job of jobs) {
      const answer = await queue.call({ kind: "whyJob", cluster: clusterOf(job), proc: procOf(job) });
      printAdText(`${jobExplanationText(answer)}\n`);
    }
  }
}

/** Passes on only the jobs that no slot would ever match. */
export async function onlyUnmatchable(inner: Presenter, args: QueueArguments, session: Session): Promise<Presenter> {
  const slots = await slotsOf(args, session);
  return {
    ...inner,
    async show(source) {
      const jobs = await gather(source.jobs(undefined));
      const unmatchable = new Set(unmatchableKinds(jobs, slots, session).flat());
      const inOrder = jobs.filter((job) => unmatchable.has(job));
      await inner.show(sourceOfJobs(source.title, inOrder));
    },
  };
}

function unmatchableKinds(jobs: readonly ClassAd[], slots: readonly ClassAd[], { environment }: Session): Kind[] {
  return kindsOf(jobs, slots).filter(([job]) => isUnmatchable(prospectsOf(job, slots, environment)));
}

function qualifiersOf(args: QueueArguments): Set<Qualifier> {
  const words = [...args.all("analyze"), ...args.all("better-analyze")].flatMap(({ modifiers }) =>
    modifiers.split(","),
  );
  const qualifiers = new Set(words.filter((word) => word !== "").map(qualifierOf));
  if (args.has("reverse-analyze")) qualifiers.add("reverse");
  return qualifiers;
}

function qualifierOf(word: string): Qualifier {
  const qualifier = QUALIFIERS.find((known) => known.startsWith(word));
  if (!qualifier) throw usageError(`an analysis has no qualifier "${word}"`, "use summary, reverse or both");
  return qualifier;
}

/** A dynamic slot ends with its job, so it is left out unless it is asked for by name. */
async function slotsOf(args: QueueArguments, session: Session): Promise<ClassAd[]> {
  const machines = args.all("machine").map(({ values: [name] }) => printValue(name));
  const named = machines.map((name) => `Name == ${name} || (Machine == ${name} && DynamicSlot =!= true)`);
  const constraints = args.values("mconstraint");
  const file = args.all("slotads").at(-1);
  if (named.length > 0) constraints.push(named.join(" || "));
  else if (!file) constraints.push("DynamicSlot =!= true");
  const constraint = allOf(constraints);
  if (file) return readAdFile(file).filter(satisfies(constraint, session.environment));
  return gather(session.poolAds({ type: "Machine", constraint }));
}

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

function jobReport(job: ClassAd, slots: readonly ClassAd[], style: ReportStyle, env: Environment): string {
  const proc = String(procOf(job)).padStart(3, "0");
  const name = `${clusterOf(job)}.${proc}`;
  const label = `${name.padStart(proc.length + 4, "0")}: `;
  const status = STATUS_WORDS[job.number("JobStatus") ?? 0];
  const holdReason = job.number("JobStatus") === JOB_STATUS.held ? job.string("HoldReason") : undefined;
  const prospects = prospectsOf(job, slots, env);
  const machines = new Set(slots.map((slot) => slot.string("Machine")));
  const poolSize = `${slots.length} slots on ${machines.size} machines`;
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

function slotReport(slot: ClassAd, kinds: readonly Kind[], env: Environment): string {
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

function jobSummary(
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

function slotSummary(kinds: readonly Kind[], slots: readonly ClassAd[], environment: Environment): string {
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
