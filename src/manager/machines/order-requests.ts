import { UserError } from "../../base/errors.ts";
import type { Order } from "../../core/orders/order.ts";
import { slotNameOf, startOf } from "../../core/queue/job.ts";
import { VacateCode } from "../../core/queue/outcome.ts";
import { parseExpr } from "../../languages/classad/index.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import type { Answers, RequestOf } from "../../protocol/requests.ts";
import type { SlotAds } from "../ads/slot-ads.ts";
import type { Context } from "../context.ts";
import type { Attempt, Runs } from "../queue/runs.ts";
import { constraintTest } from "../queue/selector.ts";
import type { Machines, PoolMachine } from "./machines.ts";
import type { Orders } from "./orders.ts";

const MAX_ORDERS_PER_PAGE = 500;

/** Answers operators' requests about machines. The caller's right to make them is checked already. */
export class OrderRequests {
  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly orders: Orders,
    private readonly runs: Runs,
    private readonly slotAds: SlotAds,
  ) {}

  drain(
    author: string,
    { machine: name, speed, start, check, onCompletion, reason, key }: RequestOf<"drain">,
  ): Answers["drain"] {
    const machine = this.machines.find(name);
    const given = key === undefined ? undefined : this.orders.of(machine).find((order) => order.key === key);
    if (given) return { orders: [given] };
    this.requireUndrained(machine);
    if (start !== undefined) parseExpr(start);
    if (start !== undefined && speed !== "graceful") {
      throw new UserError({
        code: "usage",
        problem: `a ${speed} drain leaves no time for other jobs`,
        cure: "use -start only with -graceful",
      });
    }
    if (check !== undefined) this.check(machine, check);
    return {
      orders: [
        this.orders.give(
          machine,
          { kind: "drain", speed, start, onCompletion },
          { author, reason: reason ?? `by ${author}`, key },
        ),
      ],
    };
  }

  async cap(
    author: string,
    { machines, cpus, isPercent, fromMs, untilMs, reason }: RequestOf<"cap">,
  ): Promise<Answers["cap"]> {
    this.checkCap({ cpus, isPercent, fromMs, untilMs });
    const selected = "name" in machines ? [this.machines.find(machines.name)] : await this.meeting(machines);
    const orders = selected.map((machine) => {
      const replaced = this.orders
        .standing(machine, "cap")
        .filter((cap) => cap.fromMs === fromMs && cap.untilMs === untilMs);
      for (const cap of replaced) this.orders.end(cap, author);
      return this.orders.give(
        machine,
        { kind: "cap", cpus, isPercent },
        { author, reason: reason ?? `by ${author}`, fromMs, untilMs },
      );
    });
    return { orders };
  }

  /** Takes the place of any quarantine that stands, so that an automatic one no longer ends by itself. */
  quarantine(author: string, { machine: name, requeue, reason }: RequestOf<"quarantine">): Answers["quarantine"] {
    const machine = this.machines.find(name);
    const standing = this.orders.standing(machine, "quarantine");
    for (const earlier of standing) this.orders.end(earlier, author);
    const order = this.orders.give(
      machine,
      { kind: "quarantine" },
      { author, reason: reason ?? standing[0]?.reason ?? `by ${author}` },
    );
    // A job that is only on its way there must not start, and would wait out its lease if the machine is frozen.
    const attempts = this.runs.on(machine).filter(({ run }) => requeue || startOf(run) === undefined);
    for (const attempt of attempts) this.runs.giveUp(attempt, `${machine.name} was quarantined: ${order.reason}`, true);
    return { orders: [order], requeued: attempts.map(jobIdOf) };
  }

  async lift(author: string, { order: kind, machines, id }: RequestOf<"lift">): Promise<Answers["lift"]> {
    const selected = "name" in machines ? [this.machines.find(machines.name)] : await this.meeting(machines);
    const orders: Order[] = selected.flatMap((machine) => this.orders.standing(machine, kind));
    const other = orders.find((order) => String(order.id) !== id);
    if (id !== undefined && (other || orders.length === 0)) {
      const fact = other ? `the ${kind} of ${other.machine} is request ${other.id}` : `there is no ${kind}`;
      const problem = `No matching draining request id ${id}: ${fact}`;
      throw new UserError({ code: "wrong-order", problem, cure: "kuntur orders lists the ids" });
    }
    for (const order of orders) this.orders.end(order, author);
    return { orders };
  }

  list({ machine, withEnded, after, limit = MAX_ORDERS_PER_PAGE }: RequestOf<"queryOrders">): Answers["queryOrders"] {
    const below = after === undefined ? Number.POSITIVE_INFINITY : Number(after);
    const orders = machine === undefined ? [...this.orders.all] : this.orders.of(this.machines.find(machine));
    const wanted = orders.filter(({ id, ended }) => id < below && (withEnded || !ended)).reverse();
    const rows = wanted.slice(0, Math.min(limit, MAX_ORDERS_PER_PAGE));
    return { rows, next: rows.length < wanted.length ? String(rows.at(-1)?.id) : undefined };
  }

  async vacate(author: string, { machines, fast }: RequestOf<"vacate">): Promise<Answers["vacate"]> {
    const selected = "name" in machines ? [this.machines.find(machines.name)] : await this.meeting(machines);
    const attempts = selected.flatMap((machine) => this.occupants(machine, machines));
    for (const attempt of attempts) {
      const reason = `${slotNameOf(attempt.run)} was vacated by ${author}`;
      if (fast) this.runs.evict(attempt, reason, true, VacateCode.startdVacateCommand);
      else this.runs.giveNotice(attempt, { cause: "vacate", reason });
    }
    return { jobs: attempts.map(jobIdOf) };
  }

  requireUndrained(machine: PoolMachine): void {
    const [standing] = this.orders.standing(machine, "drain");
    if (standing) {
      const problem = `Draining already in progress on ${machine.name}, as request ${standing.id}: ${standing.reason}`;
      throw new UserError({
        code: "already-draining",
        problem,
        cure: `end that first, with condor_drain -cancel ${machine.name}`,
      });
    }
  }

  checkCap({ cpus, isPercent, fromMs, untilMs }: Omit<RequestOf<"cap">, "kind" | "machines">): void {
    if (isPercent ? cpus > 100 : !Number.isSafeInteger(cpus)) {
      throw new UserError({
        code: "usage",
        problem: `${cpus} is no cap`,
        cure: "give a whole number of cores, or up to 100%",
      });
    }
    if (untilMs !== undefined && untilMs <= Math.max(fromMs ?? 0, this.context.clock.nowMs())) {
      throw new UserError({
        code: "usage",
        problem: "the cap would be over before it began",
        cure: "give an --until that is later than --from, and than now",
      });
    }
  }

  /** The runs in the slots that are named, or that meet the constraint. */
  private occupants(machine: PoolMachine, given: RequestOf<"vacate">["machines"]): Attempt[] {
    const attempts = this.runs.on(machine);
    const ads = this.slotAds.of(machine);
    if ("constraint" in given) {
      const names = ads.filter(constraintTest(given.constraint, this.context.env)).map((ad) => ad.string("Name"));
      return attempts.filter(({ run }) => names.includes(slotNameOf(run)));
    }
    const [, slot] = /^(slot[\d_]+)@/.exec(given.name.toLowerCase()) ?? [];
    if (slot === undefined) return attempts;
    if (ads.some((ad) => ad.string("Name")?.startsWith(`${slot}@`))) {
      return attempts.filter(({ run }) => [`${slot}@`, `${slot}_`].some((start) => slotNameOf(run).startsWith(start)));
    }
    throw new UserError({
      code: "no-such-slot",
      problem: `${machine.name} has no ${slot}`,
      cure: "condor_status lists the slots",
    });
  }

  private check(machine: PoolMachine, check: string): void {
    const holds = constraintTest(check, this.context.env);
    const ads = this.slotAds.of(machine);
    const failing = ads.find((ad) => !holds(ad));
    if (ads.length > 0 && !failing) return;
    const where = failing
      ? `is not true in ${failing.string("Name")}`
      : `cannot be tried, since ${machine.name} has no slots now`;
    throw new UserError({
      code: "check-failed",
      problem: `the check ${check} ${where}, so the machine is not drained`,
    });
  }

  /** The machines that have a slot that meets it now. A name needs no such pause, so orders by name keep their order. */
  async meeting({ constraint }: { constraint: string }): Promise<PoolMachine[]> {
    const meets = constraintTest(constraint, this.context.env);
    const found: PoolMachine[] = [];
    for await (const [machine, ads] of this.slotAds.ofEach(this.machines.all)) if (ads.some(meets)) found.push(machine);
    if (found.length > 0) return found;
    throw new UserError({
      code: "no-such-machine",
      problem: `no machine meets ${constraint}`,
      cure: "try it with condor_status -constraint",
    });
  }
}

function jobIdOf({ run: { cluster, proc } }: Attempt): JobId {
  return { cluster, proc };
}
