import { secondsOf } from "../base/clock.ts";
import { CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER } from "../base/version.ts";
import { Status, type Tally } from "../core/queue/job.ts";
import { sumOf } from "../core/queue/queue.ts";
import { showOccupant } from "../core/slots/occupancy.ts";
import type { Slot } from "../core/slots/slot.ts";
import { type AdRecord, ClassAd, ListValue } from "../languages/classad/index.ts";
import type { AdType, Answers, RequestOf } from "../protocol/requests.ts";
import type { AccessPoint, AccessPoints } from "./access-points.ts";
import type { Context } from "./context.ts";
import type { Machines, PoolMachine } from "./machines.ts";
import { PageBudget } from "./pages.ts";
import type { Runs } from "./runs.ts";
import { constraintTest } from "./selector.ts";

/** Ads that are made together, under a key that keeps its place among the others from page to page. */
interface Source {
  readonly key: string;
  ads(): ClassAd[];
}

const ROLLED_UP = [
  "Name",
  "Cpus",
  "Memory",
  "Disk",
  "State",
  "Activity",
  "RemoteUser",
  "RemoteOwner",
  "AccountingGroup",
];

/** HTCondor's picture of a pool. Nobody sends these ads: they are made from the manager's state when asked for. */
export class PoolAds {
  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly accessPoints: AccessPoints,
    private readonly runs: Runs,
  ) {}

  query(request: RequestOf<"queryAds">): Answers["queryAds"] {
    const { clock, env } = this.context;
    const meetsConstraint = constraintTest(request.constraint, env);
    const [, skipped = "0", fromKey = ""] = /^(\d+) (.*)$/s.exec(request.after ?? "") ?? [];
    const sources = this.sources(request.type).filter(({ key }) => key >= fromKey);
    const budget = new PageBudget(clock, request);
    const rows: AdRecord[] = [];
    for (const source of sources.sort((a, b) => (a.key < b.key ? -1 : 1))) {
      for (const [index, ad] of source.ads().entries()) {
        if (source.key === fromKey && index < Number(skipped)) continue;
        if (!budget.allowsMore()) return { rows, next: `${index} ${source.key}` };
        if (meetsConstraint(ad)) rows.push(budget.project(ad));
      }
    }
    return { rows };
  }

  private sources(wanted: AdType | undefined): Source[] {
    const { host, negotiates } = this.context.settings;
    const linked = [...this.accessPoints.all].filter(({ link, settings }) => link && settings);
    const sources: Source[] = [];
    const add = <Item extends { name: string }>(
      type: AdType,
      items: Iterable<Item>,
      ads: (item: Item) => ClassAd[],
    ): void => {
      if (wanted !== undefined && wanted !== type) return;
      for (const item of items) sources.push({ key: `${type} ${item.name}`, ads: () => ads(item) });
    };
    add("Machine", this.machines.all, (machine) => machine.slots.flatMap((slot) => this.slotAds(machine, slot)));
    add("Scheduler", linked, (accessPoint) => [this.schedulerAd(accessPoint)]);
    add("Submitter", linked, (accessPoint) => this.submitterAds(accessPoint));
    add("Collector", [{ name: host }], () => [this.daemonAd("Collector", host, host)]);
    add("Negotiator", negotiates ? [{ name: host }] : [], () => [this.daemonAd("Negotiator", host, host)]);
    return sources;
  }

  private slotAds(machine: PoolMachine, slot: Slot): ClassAd[] {
    const { env } = this.context;
    const times = { MyCurrentTime: env.nowSeconds(), LastHeardFrom: secondsOf(machine.lastHeardMs) };
    const claimed = [...slot.claims].map(([id, claim]) => {
      const ad = slot.adOf(claim);
      const attempt = this.runs.find(id);
      if (attempt)
        showOccupant(ad, attempt.job.ad, attempt.run.stopping ? "Vacating" : "Busy", attempt.run.matchedAtMs, env);
      else ad.assign({ State: "Preempting", Activity: "Killing", EnteredCurrentActivity: times.LastHeardFrom });
      ad.assign(times);
      return ad;
    });
    const own = ClassAd.fromRecord(times, slot.ad);
    if (!slot.offer.partitionable) return claimed.length > 0 ? claimed.slice(0, 1) : [own];
    for (const name of ROLLED_UP) own.setValue(`Child${name}`, ListValue.of(claimed.map((ad) => ad.evaluate(name))));
    return [own, ...claimed];
  }

  private schedulerAd({ name, settings }: AccessPoint): ClassAd {
    const { queue } = this.context;
    const tally = queue.tally(name);
    const ad = this.daemonAd("Scheduler", name, settings?.host ?? name);
    ad.assign({
      ...jobCounts("Total", tally),
      TotalRemovedJobs: tally[Status.removed] ?? 0,
      TotalJobAds: sumOf(tally),
    });
    return ad;
  }

  private submitterAds({ name, settings }: AccessPoint): ClassAd[] {
    const { queue } = this.context;
    return queue.ownersAt(name).flatMap((owner) => {
      const tally = queue.tally(name, owner);
      const ad = this.daemonAd("Submitter", `${owner}@${settings?.domain}`, settings?.host ?? name);
      ad.assign({ ScheddName: name, ...jobCounts("", tally) });
      return sumOf(tally) > 0 ? ad : [];
    });
  }

  private daemonAd(type: AdType, name: string, host: string): ClassAd {
    const now = this.context.env.nowSeconds();
    return ClassAd.fromRecord({
      MyType: type,
      Name: name,
      Machine: host,
      MyAddress: `<${this.context.settings.address}>`,
      CondorVersion: CONDOR_VERSION_BANNER,
      CondorPlatform: CONDOR_PLATFORM_BANNER,
      MyCurrentTime: now,
      LastHeardFrom: now,
    });
  }
}

function jobCounts(prefix: string, tally: Tally): AdRecord {
  return {
    [`${prefix}RunningJobs`]: tally[Status.running] ?? 0,
    [`${prefix}IdleJobs`]: tally[Status.idle] ?? 0,
    [`${prefix}HeldJobs`]: tally[Status.held] ?? 0,
  };
}
