// What must hold of jobs' files, whatever has failed. See docs/architecture.md.
import { isDeepStrictEqual } from "node:util";
import type { RunOrder } from "../../agent/run/runner.ts";
import { getOrAdd } from "../../base/collections.ts";
import { invariant } from "../../base/errors.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import type { LogEvent } from "../../languages/joblog/events.ts";
import { EventSplitter, formatEvents } from "../../languages/joblog/index.ts";
import type { Batch } from "../../store/store.ts";
import type { LogAppend } from "../../transfer/user-files.ts";
import type { SimulatedPool } from "../pool.ts";
import type { Files } from "./file-system.ts";
import type { Host } from "./host.ts";
import { destinationsOf, Program } from "./jobs.ts";
import type { JobScript } from "./shim.ts";

/** What may stay on a host's disks when nothing goes on. */
const LASTING = /^\/(spool\/(runs(\/\.(lease|draft))?|checkpoints(\/\w+)?)|execute\/\.kuntur-kept(\/synced)?)$/;
/** What is staged in a folder that the user has moved elsewhere cannot be found again. */
const STAGED = /^\/home\/(?!moved-).*\.kuntur-/;

interface RunFacts {
  readonly order: RunOrder;
  readonly machine: string;
  readonly job: string;
  /** By destination, what its sandbox had when its job exited for good. Undefined for a listed output that it lacked. */
  made?: ReadonlyMap<string, string | undefined>;
  hasMetFullDisk?: boolean;
  /** Its agent was dead or frozen at some time, so nobody may have seen a full disk. */
  wasUnwatched?: boolean;
  /** A fault or its owner may have cost it its result. */
  mayBeLost?: boolean;
}

interface JobLog {
  /** The events that each text can stand for, since a text has the time only to the second. */
  readonly events: Map<string, { readonly all: LogEvent[]; found: number }>;
  readonly splitter: EventSplitter;
  readBytes: number;
}

export class Results {
  private readonly runs = new Map<RunId, RunFacts>();
  /** By job, the run that the store named last. */
  private readonly current = new Map<string, RunId>();
  private readonly completed = new Set<string>();
  /** Each is a path and what was in it when the user removed it. */
  private readonly removedByUser = new Set<string>();
  /** Machines and jobs whose new runs, too, may be lost. */
  private readonly atRisk: string[] = [];
  private readonly logs = new Map<string, JobLog>();

  constructor(
    private readonly pool: SimulatedPool,
    private readonly access: Host,
  ) {}

  ordered(machine: string, order: RunOrder): void {
    const job = `${order.job.number("ClusterId")}.${order.job.number("ProcId")}`;
    const mayBeLost = order.leaseSeconds < 100 || this.atRisk.includes(machine) || this.atRisk.includes(job);
    getOrAdd(this.runs, order.run, () => ({ order, machine, job, mayBeLost }));
  }

  startJob(run: RunId, files: Files, stdout: number): JobScript {
    const facts = this.runs.get(run);
    invariant(facts, `run ${run} was ordered before it was launched`);
    invariant(!facts.made, `run ${run} is not launched again after its end`);
    const { order, machine } = facts;
    const { job } = order;
    const program = new Program(run, job, files, stdout);
    const gone = this.pool.computers.get(machine)?.host(order);
    return {
      runsMs: 1000 * (job.number("RunsForSeconds") ?? 0),
      stopsInMs: 1000 * (job.number("StopsInSeconds") ?? 0),
      finish() {
        const code = program.finish();
        const made = Array.from(destinationsOf(job), ([name, path]) => [path, program.read(name)] as const);
        if (code === 0)
          facts.made = new Map(made.filter(([, text]) => text !== undefined || job.has("TransferOutput")));
        facts.hasMetFullDisk ||= program.hasMetFullDisk;
        return code;
      },
      ended: () => gone?.(),
    };
  }

  /** The runs on a machine or of a job may lose their results, and so may those that begin until the end is called. */
  putAtRisk(machineOrJob: string): () => void {
    for (const facts of this.runs.values()) facts.mayBeLost ||= [facts.machine, facts.job].includes(machineOrJob);
    this.atRisk.push(machineOrJob);
    return () => void this.atRisk.splice(this.atRisk.indexOf(machineOrJob), 1);
  }

  wentUnwatched(machine: string): void {
    for (const facts of this.runs.values()) facts.wasUnwatched ||= facts.machine === machine;
  }

  /** Call it before the user takes a folder away. */
  userRemoves(folder: string): void {
    for (const [path, { bytes }] of this.access.files.get(folder).walk(folder))
      this.removedByUser.add(`${path} ${bytes.toString()}`);
  }

  logging({ path, events, format }: LogAppend): void {
    const log = getOrAdd(this.logs, path, () => ({
      events: new Map(),
      splitter: new EventSplitter(),
      readBytes: 0,
    }));
    for (const event of events) {
      const { all } = getOrAdd(log.events, formatEvents([event], format).join(), () => ({ all: [], found: 0 }));
      if (!all.some((other) => isDeepStrictEqual(other, event))) all.push(event);
    }
  }

  committing({ changes }: Batch): void {
    for (const { table, body } of changes)
      if (table === "runs" && body) this.current.set(`${body.cluster}.${body.proc}`, body.id);
    for (const { table, body } of changes) {
      if (table !== "events" || body?.event.kind !== "terminated") continue;
      const job = `${body.event.cluster}.${body.event.proc}`;
      this.completed.add(job);
      this.checkCompleted(job);
    }
  }

  /** Hands the events that are new in the logs' files to the pool's invariants. */
  readLogs(): void {
    for (const [path, log] of this.logs) {
      const bytes = this.access.files.find(path)?.bytes;
      if (!bytes || bytes.length === log.readBytes) continue;
      for (const { record } of log.splitter.push(bytes.subarray(log.readBytes))) {
        const known = log.events.get(record.toString());
        // A job that is held twice as it stops has two equal events. One too many fails the check against the commits.
        const event = known && (known.all[known.found++] ?? known.all.at(-1));
        invariant(event, `${path} has whole events, and not ${JSON.stringify(record.toString())}`);
        getOrAdd(this.pool.disk.logs, path, () => []).push(event);
      }
      log.readBytes = bytes.length;
    }
  }

  /** The first thing that is still there of any run: a sandbox, a record, a checkpoint, staged output or an open file. */
  leftoverOn({ name, root, daemon, helpers }: Host): string | undefined {
    for (const top of ["execute", "spool", "home"]) {
      for (const [path] of root.entries?.get(top)?.walk(`/${top}`) ?? [])
        if (top === "home" ? STAGED.test(path) : !LASTING.test(path)) return `${path} on ${name}`;
    }
    return [daemon, ...helpers].some((process) => process?.files.openCount) ? `an open file on ${name}` : undefined;
  }

  /** A superseded run must not have changed them since. */
  checkAllCompleted(): void {
    for (const job of this.completed) this.checkCompleted(job);
  }

  private checkCompleted(job: string): void {
    const run = this.current.get(job) ?? "";
    const winner = this.runs.get(run);
    invariant(winner?.made, `job ${job} completes by a run that ran to its end`);
    invariant(!winner.hasMetFullDisk || winner.wasUnwatched, `run ${run} is not trusted after it met a full disk`);
    for (const [path, made] of winner.made) {
      const found = this.access.files.find(path)?.bytes.toString();
      if (made !== undefined && (found === made || this.removedByUser.has(`${path} ${made}`))) continue;
      invariant(!found || found.includes(`run ${run} `), `no older file passes for the output ${path} of run ${run}`);
      invariant(false, `the output ${path} of job ${job} is whole, as run ${run} made it`);
    }
    for (const [other, { job: otherJob, made, mayBeLost }] of this.runs) {
      const isWhole = made !== undefined && ![...made.values()].includes(undefined);
      invariant(
        other === run || otherJob !== job || !isWhole || mayBeLost,
        `what run ${other} of job ${job} made is not thrown away`,
      );
    }
  }
}
