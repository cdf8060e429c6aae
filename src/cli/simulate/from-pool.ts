import { Document, isScalar, visit } from "yaml";
import { getOrAdd } from "../../base/collections.ts";
import { secondsIn } from "../../base/durations.ts";
import { UserError } from "../../base/errors.ts";
import { type Arguments, print, usageError } from "../../client/command.ts";
import { adsOf, Session } from "../../client/connection.ts";
import { submitterOf } from "../../core/accounting/accountant.ts";
import { Status } from "../../core/queue/job.ts";
import { publicAd } from "../../core/queue/secrets.ts";
import { offersOf } from "../../core/slots/advertise.ts";
import { STANDARD_RESOURCES } from "../../core/slots/slot.ts";
import { ClassAd, closureOf, printExpr, referencesOf } from "../../languages/classad/index.ts";
import { type Config, configFromText } from "../../languages/config/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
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

/** Jobs that were submitted together, and that matching cannot tell apart. */
interface Batch {
  readonly user: string;
  readonly submitter: string;
  readonly queuedSeconds: number;
  readonly terms: object;
  readonly runs: { readonly order: number; readonly seconds: number }[];
}

const SCHEDULED_BY =
  "requirements rank jobprio accountinggroup acctgroup acctgroupuser niceuser concurrencylimits maxjobretirementtime".split(
    " ",
  );
/** What the scenario has keys for, or the simulated pool sets itself. A past job has its final values of those. */
const NOT_COPIED =
  /^(request(cpus|memory|disk|gpus)|owner|user|clusterid|procid|qdate|jobstatus|jobuniverse|enteredcurrentstatus|(num|last|remote|cumulative|jobcurrent)\w+|jobstartdate|jobruncount|memoryusage|residentsetsize|imagesize|diskusage)$/;

/** Turns completed jobs into a scenario's `users` and `arrivals`. */
class PastJobs {
  count = 0;
  /** The slot attributes that the jobs can read. */
  readonly namesRead = new Set<string>();
  private readonly batches = new Map<string, Batch>();
  private firstSeconds = Number.POSITIVE_INFINITY;
  private lastSeconds = 0;

  constructor(private readonly readBySlots: ReadonlySet<string>) {}

  /** From the first submission until a little after the last completion. */
  get seconds(): number {
    return 60 * (1 + Math.ceil((this.lastSeconds - this.firstSeconds) / 60));
  }

  add(job: ClassAd): void {
    const [user, queuedSeconds] = [job.string("Owner") ?? "", job.number("QDate") ?? 0];
    // A scenario is made to be passed around, whoever has exported it.
    const terms = this.termsOf(publicAd(job));
    const key = JSON.stringify([user, queuedSeconds, terms]);
    const { runs } = getOrAdd(this.batches, key, () => ({
      user,
      submitter: submitterOf(job),
      queuedSeconds,
      terms,
      runs: [],
    }));
    const order = 1e7 * (job.number("ClusterId") ?? 0) + (job.number("ProcId") ?? 0);
    runs.push({ order, seconds: Math.max(1, job.number("LastRemoteWallClockTime") ?? 0) });
    this.count++;
    this.firstSeconds = Math.min(this.firstSeconds, queuedSeconds);
    this.lastSeconds = Math.max(this.lastSeconds, queuedSeconds, job.number("CompletionDate") ?? 0);
  }

  /** A scenario has one factor for a user, so that of their account with the most jobs is taken. */
  userEntries(accounts: readonly ClassAd[]): Map<string, object | null> {
    const byName = new Map(accounts.map((account) => [account.string("Name"), account]));
    const batches = [...this.batches.values()].sort((a, b) => a.runs.length - b.runs.length);
    return new Map(
      batches.map(({ user, submitter }) => {
        const account = byName.get(submitter);
        const limit = (name: string): number | undefined => Math.max(0, account?.number(name) ?? 0) || undefined;
        return [
          user,
          account
            ? { factor: account.number("PriorityFactor"), floor: limit("Floor"), ceiling: limit("Ceiling") }
            : null,
        ];
      }),
    );
  }

  arrivalEntries(): object[] {
    const batches = [...this.batches.values()].sort((a, b) => a.queuedSeconds - b.queuedSeconds);
    return batches.map(({ user, queuedSeconds, terms, runs }) => ({
      user,
      at: timeText(queuedSeconds - this.firstSeconds, 4),
      count: runs.length,
      runs_for: runs.sort((a, b) => a.order - b.order).map(({ seconds }) => timeText(seconds, 4)),
      ...terms,
    }));
  }

  private termsOf(job: ClassAd): object {
    const requests = job.names().filter((name) => /^Request/i.test(name));
    const { names } = closureOf(job, [
      ...SCHEDULED_BY,
      ...this.readBySlots,
      ...requests.map((name) => name.toLowerCase()),
    ]);
    const lines: string[] = [];
    for (const [name, expr] of job.entries()) {
      if (!names.has(name.toLowerCase()) || NOT_COPIED.test(name.toLowerCase())) continue;
      const { target, bare } = referencesOf(expr);
      for (const read of [...target, ...bare.filter((each) => !job.has(each))]) this.namesRead.add(read);
      const text = printExpr(expr).replaceAll("$", "$(DOLLAR)");
      if (!/^(JobPrio|Rank)$/i.test(name) || Number(text) !== 0) lines.push(`MY.${name} = ${text}\n`);
    }
    const request = (resource: string): number => Math.ceil(requestOf(job, resource));
    return {
      cpus: Math.max(1, request("Cpus")),
      memory: `${Math.max(1, request("Memory"))}MB`,
      disk: `${Math.max(1, request("Disk"))}KB`,
      gpus: request("GPUs") || undefined,
      submit: lines.join(""),
    };
  }
}

/** A request that is an expression may follow the job's usage, so what the job was given is the better witness. */
function requestOf(job: ClassAd, resource: string): number {
  const asked = job.number(`Request${resource}`) ?? 0;
  return job.get(`Request${resource}`)?.kind === "literal"
    ? asked
    : Math.min(asked, job.number(`${resource}Provisioned`) ?? asked);
}

/** By attribute in lower case. */
const POLICY_KNOBS = new Map(
  "START RANK SLOT_WEIGHT MAXJOBRETIREMENTTIME MachineMaxVacateTime PREEMPT SUSPEND CONTINUE KILL WANT_SUSPEND WANT_VACATE WANT_HOLD"
    .split(" ")
    .map((knob) => [knob.replaceAll("_", "").toLowerCase(), knob]),
);

/** What a simulated slot works out for itself. */
const DERIVED =
  /^(name|machine|state|activity|requirements|withinresourcelimits|clock(min|day)|(keyboard|console)idle|\w*loadavg|(total|slot|detected|entered|remote|current|drain|partitionable|numdynamic)\w*|job(starts?|id|state|\w*preemptions)|daemon\w+|lastheardfrom)$/;

/** The job attributes that the slots' policies can read. */
function attributesRead(slots: readonly ClassAd[]): Set<string> {
  const names = new Set<string>();
  for (const slot of slots) {
    for (const name of closureOf(slot, POLICY_KNOBS.keys()).names) {
      const expr = slot.get(name);
      for (const read of expr ? referencesOf(expr).target : [name]) names.add(read);
    }
  }
  return names;
}

/** A scenario's `machines`, with one entry for all that are alike in what matching can read. */
export function machineEntries(slots: readonly ClassAd[], readByJobs: ReadonlySet<string>): object[] {
  const plain = ClassAd.fromRecord(offersOf(configFromText(""), 1)[0]?.ad ?? {});
  const machines = new Map<string, ClassAd[]>();
  for (const slot of slots)
    getOrAdd(machines, slot.string("Name")?.replace(/^slot\d+@/, "") ?? "", () => []).push(slot);
  const kinds = new Map<string, { hosts: string[]; entry: object }>();
  for (const [host, own] of machines) {
    const entry = { ...sizeOf(own), config: configOf(own, readByJobs, plain).join("") || undefined };
    getOrAdd(kinds, JSON.stringify(entry), () => ({ hosts: [], entry })).hosts.push(host);
  }
  return [...kinds.values()].map(({ hosts, entry }, index) =>
    hosts.length > 1 ? { name: `kind-${index + 1}`, hosts, ...entry } : { name: hosts[0], ...entry },
  );
}

function amountOf(slot: ClassAd, resource: string): number {
  return slot.number(`TotalSlot${resource}`) ?? slot.number(resource) ?? 0;
}

function totalOf(slots: readonly ClassAd[], resource: string): number {
  return slots.reduce((sum, slot) => sum + amountOf(slot, resource), 0);
}

/** Free disk differs between machines that are otherwise alike, so it is rounded, and shared out evenly. */
function sizeOf(slots: readonly ClassAd[]): object {
  return {
    cpus: totalOf(slots, "Cpus"),
    memory: `${totalOf(slots, "Memory")}MB`,
    disk: `${Math.max(1, Number((totalOf(slots, "Disk") / 2 ** 20).toPrecision(2)))}GB`,
    gpus: totalOf(slots, "GPUs") || undefined,
  };
}

function configOf(slots: readonly ClassAd[], readByJobs: ReadonlySet<string>, plain: ClassAd): string[] {
  const [first = plain] = slots;
  const custom = (first.string("MachineResources")?.match(/\w+/g) ?? []).filter(
    (name) => !STANDARD_RESOURCES.includes(name),
  );
  const resources = custom
    .filter((name) => name !== "GPUs")
    .map((name) => `MACHINE_RESOURCE_${name} = ${totalOf(slots, name)}\n`);
  const counted = new Set([...STANDARD_RESOURCES, "GPUs", ...custom].map((name) => name.toLowerCase()));
  const knobsOf = (slot: ClassAd): string[] => settingsOf(slot, [...readByJobs], counted, plain);
  if (slots.length === 1 && first.boolean("PartitionableSlot")) return [...resources, ...knobsOf(first)];
  const types = new Map<string, { count: number; lines: string[] }>();
  for (const slot of slots) {
    const shares = ["Cpus", "Memory", ...custom].map((name) => `${name}=${amountOf(slot, name)}`).join(", ");
    const flags = slot.boolean("PartitionableSlot") ? ["PARTITIONABLE = true\n"] : [];
    const lines = [` = ${shares}\n`, ...[...flags, ...knobsOf(slot)].map((line) => `_${line}`)];
    getOrAdd(types, lines.join(""), () => ({ count: 0, lines })).count++;
  }
  const layout = [...types.values()].flatMap(({ count, lines }, index) => [
    `NUM_SLOTS_TYPE_${index + 1} = ${count}\n`,
    ...lines.map((line) => `SLOT_TYPE_${index + 1}${line}`),
  ]);
  return [...resources, ...layout];
}

/** The lines that make a `plain` simulated slot look like this one, to its own policy and to the jobs. */
function settingsOf(
  slot: ClassAd,
  readByJobs: readonly string[],
  counted: ReadonlySet<string>,
  plain: ClassAd,
): string[] {
  const textIn = (ad: ClassAd, name: string): string | undefined => {
    const expr = ad.get(name);
    return expr && printExpr(expr);
  };
  const wanted = closureOf(slot, [...POLICY_KNOBS.keys(), ...readByJobs]).names;
  const differing = slot.names().filter((name) => {
    const lower = name.toLowerCase();
    const isDerived = !POLICY_KNOBS.has(lower) && (DERIVED.test(lower) || counted.has(lower));
    return wanted.has(lower) && !isDerived && textIn(slot, name) !== textIn(plain, name);
  });
  const lines = differing.map((name) => {
    const isOwnDomain = /^FileSystemDomain$/i.test(name) && slot.string(name) === slot.string("Machine");
    return `${POLICY_KNOBS.get(name.toLowerCase()) ?? name} = ${isOwnDomain ? '"$(FULL_HOSTNAME)"' : textIn(slot, name)}\n`;
  });
  const added = differing.filter((name) => !POLICY_KNOBS.has(name.toLowerCase()));
  return added.length > 0 ? [...lines, `STARTD_ATTRS = ${added.join(" ")}\n`] : lines;
}
