import { TimeBudget } from "../../base/clock.ts";
import { getOrAdd } from "../../base/collections.ts";
import { coresUnder } from "../../core/orders/order.ts";
import { type Run, reportedActivityOf, stopOf } from "../../core/queue/job.ts";
import type { MachineMapView, MapMachine } from "../../protocol/http/views.ts";
import type { Context } from "../context.ts";
import { machineStateOf } from "../feed.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";
import type { Runs } from "../queue/runs.ts";

type Share = MapMachine["claims"][number];

/** Holds the cores of runs that were given up, until their processes have gone. */
const NOBODY = "(given up)";
const MAX_REASON_CHARACTERS = 200;
const naturalOrder = new Intl.Collator("en", { numeric: true });

/** Every machine's cores, summed by user and state. */
export async function machineMap({ clock }: Context, machines: Machines, runs: Runs): Promise<MachineMapView> {
  const users = new Map<string, { readonly index: number; cpus: number }>();
  const sharesOn = ({ claims }: PoolMachine): Share[] => {
    const shares: Share[] = [];
    for (const [id, { resources }] of claims) {
      const run = runs.find(id)?.run;
      const user = getOrAdd(users, run?.charge.submitter ?? NOBODY, () => ({ index: users.size, cpus: 0 }));
      const [cpus, state] = [resources.Cpus ?? 0, claimStateOf(run)];
      const share = shares.find((other) => other[0] === user.index && other[2] === state);
      user.cpus += cpus;
      if (share) share[1] += cpus;
      else shares.push([user.index, cpus, state]);
    }
    return shares.sort((a, b) => a[0] - b[0]);
  };
  const rows: MapMachine[] = [];
  const budget = new TimeBudget(clock);
  for (const machine of [...machines.all].sort((a, b) => naturalOrder.compare(a.name, b.name))) {
    const { name, totalCpus: cpus } = machine;
    rows.push({ name, state: machineStateOf(machine), cpus, claims: sharesOn(machine), ...ordersOn(machine) });
    if (budget.isOver) await budget.next();
  }
  return { users: Array.from(users, ([name, { cpus }]) => ({ name, cpus })), machines: rows };
}

function claimStateOf(run: Run | undefined): Share[2] {
  if (!run || stopOf(run) || run.notice) return "leaving";
  return reportedActivityOf(run) === "Suspended" ? "suspended" : "busy";
}

function ordersOn({ orders: { quarantine, drain, cap }, totalCpus }: PoolMachine): Partial<MapMachine> | undefined {
  if (!quarantine && !drain && !cap) return undefined;
  const orders = [quarantine, drain, cap]
    .filter((order) => order !== undefined)
    .map(({ id, kind, reason }) => ({ id, kind, reason: reason.slice(0, MAX_REASON_CHARACTERS) }));
  return { orders, cap: cap && coresUnder(cap, totalCpus) };
}
