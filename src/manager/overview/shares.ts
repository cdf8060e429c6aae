import { TimeBudget } from "../../base/clock.ts";
import { getOrAdd } from "../../base/collections.ts";
import type { Books } from "../../core/accounting/accountant.ts";
import type { Group } from "../../core/accounting/groups.ts";
import { Dealing } from "../../core/matching/entitlement.ts";
import type { Share, SharesView } from "../../protocol/http/views.ts";
import type { Context } from "../context.ts";
import type { Negotiator } from "../scheduling/negotiators.ts";
import type { Scheduler } from "../scheduling/scheduler.ts";
import type { Hopeless } from "./unmatchable.ts";

type NegotiatorShares = SharesView["negotiators"][number];
type Figures = Omit<Share, "name">;

const MOST_USERS = 1000;

const nothing = (): Figures => ({ usage: 0, entitlement: 0, runningJobs: 0, idleJobs: 0 });

/** What each submitter, group and negotiator holds, against what fair share would settle on. */
export async function sharesOf(context: Context, scheduler: Scheduler, hopeless: Hopeless): Promise<SharesView> {
  await hopeless.list();
  const negotiators: NegotiatorShares[] = [];
  for (const negotiator of context.negotiators.all) {
    const { books, settings } = negotiator;
    const byUser = await figuresOf(context, negotiator, hopeless);
    const byGroup = sumByGroup(books, byUser);
    const groups = withSubgroups(books.groups.root).map((group) => ({
      name: group.name,
      parent: group.parent?.name,
      quota: group.quota,
      acceptsSurplus: group.rules.acceptsSurplus,
      ...(byGroup.get(group) ?? nothing()),
    }));
    const users = [...byUser]
      .sort(([, a], [, b]) => b.usage + b.entitlement - a.usage - a.entitlement || b.idleJobs - a.idleJobs)
      .slice(0, MOST_USERS)
      .map(([name, figures]) => ({ name, ...figures, ...termsOf(books, name, context.clock.nowMs()) }));
    negotiators.push({
      name: settings.name,
      weight: books.groups.root.quota,
      isOn: scheduler.isOn(negotiator),
      ...(byGroup.get(books.groups.root) ?? nothing()),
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
  { books, matchmaker }: Negotiator,
  hopeless: Hopeless,
): Promise<Map<string, Figures>> {
  const slice = new TimeBudget(clock);
  const byUser = new Map<string, Figures>();
  const demands = new Map<string, number>();
  for (const { name, weight, claims } of books.all) {
    byUser.set(name, { ...nothing(), usage: weight, runningJobs: claims });
    if (weight > 0) demands.set(name, weight);
  }
  // A copy, since shapes come and go during the pauses.
  const shapes = [...matchmaker.lineup.shapes.values()];
  for (const shape of shapes) {
    let cpus: number | undefined;
    for (const { submitter, tickets } of shape.lanes) {
      cpus ??= hopeless.has(shape) ? 0 : Math.max(1, tickets.first?.job.ad.number("RequestCpus", undefined, env) || 1);
      getOrAdd(byUser, submitter.name, nothing).idleJobs += tickets.all.length;
      demands.set(submitter.name, (demands.get(submitter.name) ?? 0) + cpus * tickets.all.length);
    }
    if (slice.isOver) await slice.next();
  }
  const dealing = new Dealing(books, demands, clock.nowMs());
  while (dealing.deal()) if (slice.isOver) await slice.next();
  for (const [name, figures] of byUser) figures.entitlement = dealing.books.usageOf(name);
  return byUser;
}

function sumByGroup({ groups }: Books, byUser: ReadonlyMap<string, Figures>): Map<Group, Figures> {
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

function termsOf(books: Books, name: string, nowMs: number): Omit<NegotiatorShares["users"][number], keyof Share> {
  const record = books.find(name)?.record;
  return {
    group: books.groups.of(name).name,
    priority: books.effectivePriority(name, nowMs),
    priorityFactor: books.factorOf(name),
    floor: record?.floor,
    ceiling: record?.ceiling,
  };
}
