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
import type { FromAgent } from "../../protocol/agent-messages.ts";
import type { Peek, Peeked, Piece } from "../../protocol/peeking.ts";
import type { RequestOf } from "../../protocol/requests.ts";
import { PendingCalls } from "../../protocol/serving.ts";
import type { Context } from "../context.ts";
import type { Asker } from "../links/access-points.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";
import type { KeptOutputs } from "./kept-outputs.ts";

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
