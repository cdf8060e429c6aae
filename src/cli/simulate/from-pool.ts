import { Document, isScalar, visit } from "yaml";
import { secondsIn } from "../../base/durations.ts";
import { UserError } from "../../base/errors.ts";
import { type Arguments, usageError } from "../../client/arguments.ts";
import { print } from "../../client/output.ts";
import { adsOf, Session } from "../../client/session.ts";
import { Status } from "../../core/queue/job.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import { PastJobs } from "./pool-jobs.ts";
import { attributesRead, machineEntries } from "./pool-machines.ts";
import { timeText } from "./units.ts";

/** The knobs that decide who runs, other than those that the slots' ads show. */
const SCHEDULING_KNOB =
  /^(GROUP_|PRIORITY_|PREEMPTION_|NEGOTIATOR_(PRE_|POST_|CONSIDER_|USE_)|CONCURRENCY_LIMIT|SYSTEM_PERIODIC_|MODIFY_REQUEST_|KUNTUR_HOLD_BACK|ALLOW_PSLOT_|UID_DOMAIN$)|_PRIO_FACTOR$|(?<!^DETECTED_CPUS)_LIMIT$/i;

/** Prints a scenario that replays the pool's recent jobs on the machines that it has now. */
export async function printPoolScenario(args: Arguments): Promise<void> {
  const since = args.value("since") ?? "7d";
  const windowSeconds = secondsIn(since.toLowerCase());
  if (!windowSeconds) throw usageError(`--since cannot be "${since}"`, "give a time with its unit, such as 12h or 30d");
  const session = new Session(args);
  const slots = await collect(session.poolAds({ type: "Machine", constraint: "DynamicSlot =!= true" }));
  if (slots.length === 0) throw lacking("the pool has no machines", "try again when condor_status lists some");
  const config = schedulingKnobs(session.config.forSubsystem("NEGOTIATOR"));
  const readByKnobs = config.toLowerCase().match(/\w+/g) ?? [];
  const jobs = await pastJobs(session, windowSeconds, new Set([...attributesRead(slots), ...readByKnobs]));
  if (jobs.count === 0)
    throw lacking(`no job that was submitted in the last ${since} has completed`, "go further back with --since");
  const accounts = await collect(session.poolAds({ type: "Accounting" }));
  const document = new Document(
    {
      title: `${jobs.count} jobs from the history of ${(await session.queue()).about.name}`,
      duration: timeText(jobs.seconds, 4),
      config: config || undefined,
      machines: machineEntries(slots, new Set([...jobs.namesRead, ...readByKnobs])),
      users: jobs.userEntries(accounts),
      arrivals: jobs.arrivalEntries(),
    },
    { aliasDuplicateObjects: false },
  );
  visit(document, {
    Seq(_, list) {
      list.flow = list.items.every((item) => isScalar(item));
    },
  });
  print(document.toString({ lineWidth: 0, flowCollectionPadding: false, nullStr: "" }));
}

async function pastJobs(session: Session, windowSeconds: number, readBySlots: ReadonlySet<string>): Promise<PastJobs> {
  const queue = await session.queue();
  const fromSeconds = Math.floor(Date.now() / 1000 - windowSeconds);
  const request = {
    kind: "queryHistory" as const,
    selection: { constraint: `JobStatus == ${Status.completed} && JobUniverse == 5 && QDate >= ${fromSeconds}` },
    since: `EnteredCurrentStatus < ${fromSeconds}`,
  };
  const jobs = new PastJobs(readBySlots);
  for await (const ads of adsOf(pagesOf((paging) => queue.call({ ...request, ...paging }))))
    for (const ad of ads) jobs.add(ad);
  return jobs;
}

function schedulingKnobs(config: Config): string {
  const names = config.names().filter((name) => SCHEDULING_KNOB.test(name) && config.isSet(name));
  return names.map((name) => `${name} = ${config.string(name).replaceAll("\n", " ")}\n`).join("");
}

async function collect(pages: AsyncIterable<ClassAd[]>): Promise<ClassAd[]> {
  const ads: ClassAd[] = [];
  for await (const page of pages) for (const ad of page) ads.push(ad);
  return ads;
}

function lacking(problem: string, cure: string): UserError {
  return new UserError({ code: "nothing-to-simulate", problem, cure });
}
