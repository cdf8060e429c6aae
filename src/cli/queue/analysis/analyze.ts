import { usageError } from "../../../client/command.ts";
import type { Connection, Session } from "../../../client/connection.ts";
import { type ClassAd, printValue } from "../../../languages/classad/index.ts";
import type { QueueRequest } from "../../../protocol/requests.ts";
import { jobExplanationText } from "../../explanation.ts";
import { readAdFile } from "../../listing/ad-files.ts";
import { allOf, satisfies } from "../../listing/expressions.ts";
import { clusterOf, jobIdOf, procOf } from "../../listing/job-id.ts";
import { gather } from "../../listing/listing.ts";
import { printAdText } from "../../listing/text.ts";
import type { QueueArguments } from "../options.ts";
import { type Presenter, titleOf } from "../presenters.ts";
import { type JobSource, sourceOfJobs } from "../sources.ts";
import { autoclustersOf, isUnmatchable, type Kind, kindsOf, prospectsOf } from "./matches.ts";
import { jobReport, jobSummary, slotReport, slotSummary } from "./reports.ts";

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
