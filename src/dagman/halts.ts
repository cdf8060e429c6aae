import { DAG_ORDERS_FRESH_MS } from "../core/queue/dag-orders.ts";
import type { DagRun } from "./own-job.ts";
import { writing } from "./run-files.ts";

/** An idle DAG asks rarely, since a pool may have thousands of them. */
const IDLE_CHECK_MS = 10_000;

/** A halted DAG starts no new node, and ends when those under way have. A paused one starts nothing at all, and stays. */
export type Pace = "running" | "halted" | "paused";

/** Follows the halt file, and the orders and limits in the ad of the DAG's job. */
export class Halts {
  pace: Pace = "running";
  #order: string | undefined;
  #reason: string | undefined;
  #readAtMs = Number.NEGATIVE_INFINITY;

  constructor(private readonly run: DagRun) {}

  /** Returns whether the pace has changed. `next` is what the DAG is about to do, and says how old its orders may be. */
  async update(next: "wait" | "start" | "end"): Promise<boolean> {
    const { workflow, files, report, host } = this.run;
    const isWatchful = next === "start" || this.pace !== "running";
    const ageMs = host.clock.monotonicMs() - this.#readAtMs;
    if (next === "end" || ageMs >= (isWatchful ? DAG_ORDERS_FRESH_MS : IDLE_CHECK_MS)) await this.#read();
    const { final } = workflow.dag;
    const isEnding = workflow.isStopped || workflow.isOver || (final && workflow.stateOf(final).stage !== "unready");
    const hasFile = !isEnding && host.fs.existsSync(files.halt);
    const before = this.pace;
    if (this.#order === "pause" && !workflow.isStopped) this.pace = "paused";
    else this.pace = hasFile || (this.#order === "halt" && !isEnding) ? "halted" : "running";
    if (this.pace === before) return false;
    const cause = hasFile ? ` because halt file ${files.halt} exists` : this.#reason ? `: ${this.#reason}` : "";
    if (this.pace !== "running") report.say(`DAG is ${this.pace}${cause}`);
    else if (!isEnding) report.say(`DAG going from ${before} to not ${before}`);
    return true;
  }

  async #read(): Promise<void> {
    const { ownJob, settings, files, host } = this.run;
    this.#readAtMs = host.clock.monotonicMs();
    const { order, reason } = (await ownJob?.readOrders(settings.throttles)) ?? {};
    [this.#order, this.#reason] = [order, reason];
    if (order !== "resume") return;
    writing(files.halt, () => host.fs.rmSync(files.halt, { force: true }));
    await ownJob?.clearOrder(order);
  }
}
