import { isAbsolute, normalize, resolve } from "node:path";
import { getOrAdd } from "../../base/collections.ts";
import { UserError } from "../../base/errors.ts";
import {
  holdsClaims,
  idOf,
  isFinished,
  type Job,
  machineOf,
  Status,
  type StoredRun,
  startOf,
} from "../../core/queue/job.ts";
import { leftFoldersOf, listField } from "../../core/queue/run.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import type { FromAgent } from "../../protocol/agent-messages.ts";
import type { Peek, Peeked, Piece } from "../../protocol/peeking.ts";
import type { Answers, Fetched, RequestOf } from "../../protocol/requests.ts";
import { PendingCalls } from "../../protocol/serving.ts";
import type { Context } from "../context.ts";
import type { Asker } from "../links/access-points.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";
import { findJob } from "../sweep/members.ts";
import type { Deliveries, KeptOutputs } from "./kept-outputs.ts";

const ANSWER_LIMIT_MS = 7000;

/** Asks a job's machine for a piece of one of its files. Agents listen nowhere, so the way is through the manager. */
export class Peeks {
  private readonly calls = new WeakMap<PoolMachine, PendingCalls<Piece>>();

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly keptOutputs: KeptOutputs,
  ) {}

  async ask(asker: Asker, { cluster, proc, peek }: RequestOf<"peekJob">): Promise<Peeked> {
    const job = this.context.queue.job({ cluster, proc });
    if (job?.cluster.accessPoint !== asker.accessPoint) return { state: "over" };
    if (!asker.isSuperUser && job.cluster.owner !== asker.account) {
      const problem = `Permission denied: job ${idOf(job)} belongs to ${job.cluster.owner}`;
      throw new UserError({ code: "permission-denied", problem, cure: "name a job of your own" });
    }
    const { run } = job;
    if (!run && job.status === Status.held) return { state: "held", kept: await this.keptPiece(job, peek) };
    if (!run) return { state: isFinished(job) ? "over" : "waiting" };
    if (startOf(run) === undefined || run.state === "publishing") return { state: "waiting" };
    const piece = await this.read(job, run, peek);
    // Its files may have gone meanwhile.
    return job.run?.id === run.id && holdsClaims(job.run)
      ? { state: "running", run: run.id, ...piece }
      : { state: "waiting" };
  }

  answered(machine: PoolMachine, reply: Extract<FromAgent, { kind: "peeked" }>): void {
    this.calls.get(machine)?.settle(reply);
  }

  private async keptPiece(job: Job, peek: Peek): Promise<Piece | undefined> {
    const run = this.keptOutputs.of(job);
    try {
      const piece = run && (await this.read(job, run, peek));
      return piece?.isGone ? undefined : piece;
    } catch (error) {
      // The machine is away, or cannot read the file.
      if (error instanceof UserError) return undefined;
      throw error;
    }
  }

  private async read(job: Job, run: StoredRun, peek: Peek): Promise<Piece> {
    const machine = this.machines.named(machineOf(run));
    const { link } = machine;
    const silence = { code: "no-answer", problem: `${machine.name}, where job ${idOf(job)} runs, does not answer` };
    if (!link) throw new UserError(silence);
    const calls = getOrAdd(this.calls, machine, () => new PendingCalls<Piece>(this.context.clock));
    return calls.call((id) => link.send({ kind: "peek", id, run: run.id, peek }), ANSWER_LIMIT_MS, silence);
  }
}

/** A command takes a long silence for a frozen daemon, so it is told to ask again. */
const ANSWER_WITHIN_MS = 5000;
const REMEMBER_MS = 60_000;
const TIMEOUT_MS = 10_000;
/** What would send the files anywhere but to the folder asked for. */
const ROUTING = ["Out", "Err", "StreamOut", "StreamErr", "TransferOutputRemaps", "OutputDestination", "FailureFiles"];

const WHOLE_SANDBOX = "name files of its sandbox, or . for all of it";

type FetchRequest = RequestOf<"fetchFolders">;

/** Serves `kuntur fetch`: brings what a job left on its machine to the access point, with its owner's rights. */
export class Fetches {
  private readonly byKey = new Map<string, Promise<Fetched>>();

  constructor(
    private readonly context: Context,
    private readonly keptOutputs: KeptOutputs,
    private readonly deliveries: Deliveries,
  ) {}

  async ask(asker: Asker, request: FetchRequest): Promise<Answers["fetchFolders"]> {
    const { clock } = this.context;
    const key = `${asker.accessPoint} ${asker.account} ${request.key}`;
    const fetching = getOrAdd(this.byKey, key, () =>
      this.fetch(asker, request).finally(() => clock.after(REMEMBER_MS, () => this.byKey.delete(key))),
    );
    const later = new Promise<undefined>((resolve) => clock.after(ANSWER_WITHIN_MS, () => resolve(undefined)));
    return { fetched: await Promise.race([fetching, later]) };
  }

  private async fetch(asker: Asker, request: FetchRequest): Promise<Fetched> {
    const id = `${request.cluster}.${request.proc}`;
    const { ad, owner } = await findOwnJob(this.context, asker, request);
    const kept = this.keptOutputs.of({ ad });
    const left = leftFoldersOf(ad);
    const place = kept ? { run: kept.id, machine: machineOf(kept) } : left.place;
    const names = request.paths.length > 0 ? request.paths.map(inSandbox) : left.names;
    if (!place || names.length === 0) throw nothingKept(id, left.names, kept !== undefined);
    if (this.deliveries.isUnderway(place.run)) {
      const problem = `files of job ${id} are on their way already`;
      throw new UserError({ code: "fetch-under-way", problem, cure: "try again when they have arrived" });
    }
    // The attribute may not list them all, and without kept output the machine has nothing but those folders.
    const sources = request.paths.length > 0 || kept ? names : ["./"];
    const folder = resolve(ad.string("Iwd") ?? "/", request.into ?? ad.string("OutputDirectory") ?? "");
    const job = ClassAd.fromRecord(ad.toRecord());
    for (const name of ROUTING) job.delete(name);
    job.assign({
      TransferOutput: listField(sources),
      PreserveRelativePaths: true,
      OutputDirectory: folder,
      KunturKeepExisting: !request.force,
      // Its staging must not be taken for that of the job, which may be running again.
      GlobalJobId: `${ad.string("GlobalJobId")} fetch`,
      JobRunCount: 1,
    });
    const files = { run: place.run, owner, job: job.toRecord() };
    const order = {
      machine: place.machine,
      accessPoint: asker.accessPoint,
      files,
      names: sources,
      timeoutMs: TIMEOUT_MS,
    };
    return new Promise((resolve, reject) => {
      const fail = (cause: string, cure?: string): void =>
        reject(new UserError({ code: "fetch-failed", problem: `cannot fetch the files of job ${id}: ${cause}`, cure }));
      this.deliveries.start(order, (result) => {
        if (result.kind === "failed")
          fail(
            result.reason,
            "if the machine is only away, try again later; or else run the job with transfer_output_files",
          );
        else if (result.lacksOutput) fail(missing(names), kept ? WHOLE_SANDBOX : `it left ${left.names.join(", ")}`);
        else if (result.hold) fail(result.hold.reason);
        else resolve({ folder, names, skipped: [...(result.leftovers?.skipped ?? [])] });
      });
    });
  }
}

/** A job in the queue or in the history. Throws unless the asker owns it or is a super user. */
export async function findOwnJob(
  context: Context,
  asker: Asker,
  { cluster, proc }: JobId,
): Promise<{ ad: ClassAd; owner: string }> {
  const found = await findJob(context, asker.accessPoint, { cluster, proc });
  if (!found) {
    const problem = `there is no job ${cluster}.${proc}, in the queue or in the history`;
    throw new UserError({ code: "no-such-job", problem, cure: "condor_history lists your past jobs" });
  }
  if (asker.isSuperUser || found.owner === asker.account) return found;
  const problem = `Permission denied: job ${cluster}.${proc} belongs to ${found.owner}`;
  throw new UserError({ code: "permission-denied", problem, cure: "name a job of your own" });
}

function inSandbox(path: string): string {
  const name = normalize(path).replace(/\/+$/, "");
  if (name === ".") return "./";
  if (!isAbsolute(path) && !/^\.{0,2}(\/|$)/.test(name) && !name.includes("\0")) return name;
  const problem = `${path} is not in the job's folder`;
  throw new UserError({ code: "outside-sandbox", problem, cure: "give a relative name without .." });
}

function missing(names: readonly string[]): string {
  return `the machine does not have ${names.length > 1 ? "all of " : ""}${names.join(", ")}`;
}

function nothingKept(id: string, names: readonly string[], hasKeptOutput: boolean): UserError {
  const [problem, cure] = hasKeptOutput
    ? [`job ${id} left no folders, but its sandbox is kept`, WHOLE_SANDBOX]
    : names.length > 0
      ? [`the machine of job ${id} did not keep ${names.join(", ")}`, "name the folders in transfer_output_files"]
      : [`job ${id} has left no folders on a machine`, "kuntur why tells what became of it"];
  return new UserError({ code: "nothing-kept", problem, cure });
}
