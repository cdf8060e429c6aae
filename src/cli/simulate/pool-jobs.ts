import { getOrAdd } from "../../base/maps.ts";
import { closureOf } from "../../core/closure.ts";
import { submitterOf } from "../../core/queue/job.ts";
import { publicAd } from "../../core/queue/secrets.ts";
import { type ClassAd, printExpr, referencesOf } from "../../languages/classad/index.ts";
import { timeText } from "./units.ts";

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
export class PastJobs {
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
