import { isInForce } from "../../core/orders/order.ts";
import type { MachineMapView, PoolTotals, PoolView, SharesView, Span } from "../../protocol/http/views.ts";
import type { Vitals } from "../../protocol/vitals.ts";
import type { Context } from "../context.ts";
import type { Parts } from "../parts.ts";
import { Hopeless } from "./hopeless.ts";
import { holdConcerns, hopelessConcerns } from "./job-concerns.ts";
import { machineConcerns } from "./machine-concerns.ts";
import { machineMap } from "./machine-map.ts";
import { reused } from "./reused.ts";
import { sharesOf } from "./shares.ts";
import { totalsOf } from "./totals.ts";
import { Trends } from "./trends.ts";

/** The pool in summary, for the console and the metrics. It changes nothing, and never walks the waiting jobs. */
export class Overview {
  readonly machineMap: () => Promise<MachineMapView>;
  readonly shares: () => Promise<SharesView>;
  private readonly totals: () => Promise<PoolTotals>;
  private readonly hopeless: Hopeless;
  private readonly trends = new Trends();

  constructor(
    private readonly context: Context,
    private readonly parts: Omit<Parts, "overview">,
  ) {
    const { clock } = context;
    this.hopeless = new Hopeless(context, parts.machines);
    this.totals = reused(clock, () => totalsOf(context, parts.machines));
    this.machineMap = reused(clock, () => machineMap(context, this.allParts));
    this.shares = reused(clock, () => sharesOf(context, parts.scheduler, this.hopeless));
  }

  async sample(): Promise<void> {
    this.trends.add(await this.totals(), this.context.clock.nowMs());
  }

  async pool(span: Span): Promise<PoolView> {
    const { context, parts } = this;
    const totals = await this.totals();
    const hopeless = await this.hopeless.list();
    const nowMs = context.clock.nowMs();
    return {
      name: context.settings.host,
      at: new Date(nowMs).toISOString(),
      totals,
      series: this.trends.series(span, totals, nowMs),
      attention: [
        ...machineConcerns(parts.machines),
        ...hopelessConcerns(context, this.allParts, hopeless),
        ...holdConcerns(parts.jobs.holds),
      ],
    };
  }

  async vitals(): Promise<Vitals> {
    const { jobs, orders, accessPoints } = this.parts;
    const totals = await this.totals();
    const hopeless = await this.hopeless.list();
    const inForce = { drain: 0, cap: 0, quarantine: 0 };
    for (const order of orders.all) if (isInForce(order, this.context.clock.nowMs())) inForce[order.kind]++;
    const known = [...accessPoints.all];
    const linked = known.filter(({ link }) => link).length;
    return {
      totals,
      events: { ...jobs.eventCounts },
      holds: Object.fromEntries(Array.from(jobs.holds.byCause, ([cause, { size }]) => [cause, size])),
      hopelessJobs: hopeless.reduce((sum, { count }) => sum + count, 0),
      orders: inForce,
      accessPoints: { linked, away: known.length - linked },
    };
  }

  private get allParts(): Parts {
    return { ...this.parts, overview: this };
  }
}
