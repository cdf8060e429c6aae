import { constants } from "node:os";
import type { Hold, Leftovers, RunId } from "../../core/queue/outcome.ts";
import type { OwnedRunFiles } from "../../protocol/access-messages.ts";
import type { FromAgent } from "../../protocol/agent-messages.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";

/** Staged files vanish if their folder is replaced meanwhile, and then another try will do. */
const MAX_TRIES = 3;

export interface DeliveryRequest {
  readonly machine: string;
  readonly accessPoint: string;
  readonly files: OwnedRunFiles;
  /** Without them, it is the job's output. */
  readonly names?: string[];
  /** How long the machine may have been silent. */
  readonly patienceMs: number;
}

export type DeliveryResult =
  | {
      readonly kind: "tried";
      readonly hold?: Hold;
      readonly lacksOutput?: boolean;
      readonly leftovers?: Leftovers;
    }
  | { readonly kind: "failed"; readonly reason: string };

interface Underway extends DeliveryRequest {
  id: string;
  tries: number;
  staged?: Extract<DeliveryResult, { kind: "tried" }> & { readonly receipt?: string };
  readonly done: (result: DeliveryResult) => void;
}

export function hasVanished(hold: Hold | undefined): boolean {
  return hold?.subcode === constants.errno.ENOENT;
}

/**
 * Brings files from a sandbox that a machine has kept: the agent stages them, and the access point publishes them, as for
 * a run that has just ended. Nothing is stored, since whoever wants a delivery asks again after a restart.
 */
export class Deliveries {
  private readonly byRun = new Map<RunId, Underway>();
  private epoch = 0;
  private lastSerial = 0;

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly accessPoints: AccessPoints,
  ) {}

  open(epoch: number): void {
    this.epoch = epoch;
  }

  isUnderway(run: RunId): boolean {
    return this.byRun.has(run);
  }

  /** Whether the job's own output is under way. */
  isDelivering(run: RunId): boolean {
    return this.isUnderway(run) && this.byRun.get(run)?.names === undefined;
  }

  /** A run has one delivery at a time, so this ends any other. */
  start(request: DeliveryRequest, done: (result: DeliveryResult) => void): void {
    this.callOff(request.files.run, "another delivery of the job's files has begun");
    const delivery = { ...request, id: "", tries: 0, done };
    this.byRun.set(request.files.run, delivery);
    this.tryAgain(delivery);
  }

  callOff(run: RunId, reason: string): void {
    const delivery = this.byRun.get(run);
    if (delivery) this.end(delivery, { kind: "failed", reason });
  }

  /** The delivery that an agent may stage at this access point. */
  staging(accessPoint: string, run: RunId): DeliveryRequest | undefined {
    const delivery = this.byRun.get(run);
    return delivery?.accessPoint === accessPoint && !delivery.staged ? delivery : undefined;
  }

  /** Repeats the orders for a machine or an access point that has a new link. */
  resend(to: { readonly machine: string } | { readonly accessPoint: string }): void {
    for (const delivery of this.byRun.values()) {
      const { staged, machine, accessPoint } = delivery;
      if ("machine" in to ? !staged && to.machine === machine : staged && to.accessPoint === accessPoint)
        this.order(delivery);
    }
  }

  staged(machine: PoolMachine, { id, run, delivery: news }: Extract<FromAgent, { kind: "delivered" }>): void {
    const delivery = this.byRun.get(run);
    if (delivery?.id !== id || delivery.machine !== machine.name || delivery.staged) return;
    if (news.kind === "failed") return this.end(delivery, news);
    delivery.staged = { ...news, kind: "tried" };
    this.order(delivery);
  }

  published(accessPoint: string, run: RunId, hold: Hold | undefined): void {
    const delivery = this.byRun.get(run);
    if (delivery?.accessPoint !== accessPoint || !delivery.staged) return;
    const { staged, tries } = delivery;
    if (!staged.hold && hasVanished(hold) && tries < MAX_TRIES) this.tryAgain(delivery);
    else this.end(delivery, { ...staged, hold: staged.hold ?? hold }, hold === undefined);
  }

  checkSilences(): void {
    for (const delivery of this.byRun.values()) {
      const { link, silentMs, name } = this.machines.named(delivery.machine);
      if (!link && !delivery.staged && silentMs > delivery.patienceMs)
        this.end(delivery, { kind: "failed", reason: `${name}, which has the files, is out of reach` });
    }
  }

  private tryAgain(delivery: Underway): void {
    Object.assign(delivery, { id: `${this.epoch}-${++this.lastSerial}`, tries: delivery.tries + 1, staged: undefined });
    this.order(delivery);
  }

  private order({ id, machine, accessPoint, files, names, staged }: Underway): void {
    const { run, job, slot } = files;
    if (staged) this.accessPoints.send(accessPoint, { kind: "publish", ...files, receipt: staged.receipt });
    else this.machines.send(this.machines.named(machine), { kind: "deliver", id, run, job, slot, names });
  }

  private end(delivery: Underway, result: DeliveryResult, isAllPublished = false): void {
    const { files, accessPoint, done } = delivery;
    this.byRun.delete(files.run);
    if (!isAllPublished) this.accessPoints.discard(accessPoint, files);
    done(result);
    this.context.journal.wake();
  }
}
