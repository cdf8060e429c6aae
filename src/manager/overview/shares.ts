import { TimeBudget } from "../../base/clock.ts";
import { getOrAdd } from "../../base/collections.ts";
import type { Accountant } from "../../core/accounting/accountant.ts";
import type { Group } from "../../core/accounting/groups.ts";
import { Dealing } from "../../core/matching/entitlement.ts";
import type { Share, SharesView } from "../../protocol/http/views.ts";
import type { Context } from "../context.ts";
import type { Negotiator } from "../scheduling/negotiators.ts";
import type { Scheduler } from "../scheduling/scheduler.ts";
import type { Unmatchable } from "./unmatchable.ts";

type NegotiatorShares = SharesView["negotiators"][number];
type Figures = Omit<Share, "name">;

const MAX_USERS = 1000;

const nothing = (): Figures => ({ usage: 0, entitlement: 0, runningJobs: 0, idleJobs: 0 });

/** What each submitter, group and negotiator holds, against what fair share would settle on. */
export async function sharesOf(context: Context, scheduler: Scheduler, unmatchable: Unmatchable): Promise<SharesView> {
  await unmatchable.list();
  const negotiators: NegotiatorShares[] = [];
  for (const negotiator of context.negotiators.all) {
    const { accountant, settings } = negotiator;
    const byUser = await figuresOf(context, negotiator, unmatchable);
    const byGroup = sumByGroup(accountant, byUser);
    const groups = withSubgroups(accountant.groups.root).map((group) => ({
      name: group.name,
      parent: group.parent?.name,
      quota: group.quota,
      acceptsSurplus: group.rules.acceptsSurplus,
      ...(byGroup.get(group) ?? nothing()),
    }));
    const users = [...byUser]
      .sort(([, a], [, b]) => b.usage + b.entitlement - a.usage - a.entitlement || b.idleJobs - a.idleJobs)
      .slice(0, MAX_USERS)
      .map(([name, figures]) => ({ name, ...figures, ...termsOf(accountant, name, context.clock.nowMs()) }));
    negotiators.push({
      name: settings.name,
      weight: accountant.groups.root.quota,
      isOn: scheduler.isOn(negotiator),
      ...(byGroup.get(accountant.groups.root) ?? nothing()),
      groups,
      users,
      omittedUsers: byUser.size - users.length,
    });
  }
  return { negotiators };
}

/** A waiting job is taken to weigh as much as the cores that it requests, and nothing if it can never run. */
async function figuresOf(
  { clock, env }: Context,
  { accountant, matchmaker }: Negotiator,
  unmatchable: Unmatchable,
): Promise<Map<string, Figures>> {
  const budget = new TimeBudget(clock);
  const byUser = new Map<string, Figures>();
  const demands = new Map<string, number>();
  for (const { name, weight, claims } of accountant.all) {
    byUser.set(name, { ...nothing(), usage: weight, runningJobs: claims });
    if (weight > 0) demands.set(name, weight);
  }
  // A copy, since autoclusters come and go during the pauses.
  const autoclusters = [...matchmaker.idleQueue.autoclusters.values()];
  for (const autocluster of autoclusters) {
    let cpus: number | undefined;
    for (const { submitter, tickets } of autocluster.submitterQueues) {
      cpus ??= unmatchable.has(autocluster)
        ? 0
        : Math.max(1, tickets.first?.job.ad.number("RequestCpus", undefined, env) || 1);
      getOrAdd(byUser, submitter.name, nothing).idleJobs += tickets.all.length;
      demands.set(submitter.name, (demands.get(submitter.name) ?? 0) + cpus * tickets.all.length);
    }
    if (budget.isOver) await budget.next();
  }
  const dealing = new Dealing(accountant, demands, clock.nowMs());
  while (dealing.deal()) if (budget.isOver) await budget.next();
  for (const [name, figures] of byUser) figures.entitlement = dealing.accountant.usageOf(name);
  return byUser;
}

function sumByGroup({ groups }: Accountant, byUser: ReadonlyMap<string, Figures>): Map<Group, Figures> {
  const byGroup = new Map<Group, Figures>();
  for (const [name, { usage, entitlement, runningJobs, idleJobs }] of byUser) {
    for (const group of [...groups.of(name).lineage, groups.root]) {
      const sums = getOrAdd(byGroup, group, nothing);
      sums.usage += usage;
      sums.entitlement += entitlement;
      sums.runningJobs += runningJobs;
      sums.idleJobs += idleJobs;
    }
  }
  return byGroup;
}

function withSubgroups(group: Group): Group[] {
  return [group, ...group.children.flatMap(withSubgroups)];
}

function termsOf(
  accountant: Accountant,
  name: string,
  nowMs: number,
): Omit<NegotiatorShares["users"][number], keyof Share> {
  const record = accountant.find(name)?.record;
  return {
    group: accountant.groups.of(name).name,
    priority: accountant.effectivePriority(name, nowMs),
    priorityFactor: accountant.factorOf(name),
    floor: record?.floor,
    ceiling: record?.ceiling,
  };
}
