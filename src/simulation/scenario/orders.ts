import { invariant, UserError } from "../../base/errors.ts";
import type { Action, TimedOrder } from "./scenario.ts";
import type { Stage } from "./workload.ts";

/** An order that the manager refuses is a mistake in the scenario, and ends the run. */
export function planOrders(stage: Stage, orders: readonly TimedOrder[]): void {
  const { timeline } = stage;
  for (const order of orders) timeline.at(order.atSeconds, () => timeline.track(give(stage, order)));
}

async function give(stage: Stage, { action, hosts, at }: TimedOrder): Promise<void> {
  try {
    await Promise.all(hosts.map((host) => act(stage, action, host)));
  } catch (error) {
    throw error instanceof UserError ? new UserError({ ...error.complaint, at }) : error;
  }
}

async function act({ pool }: Stage, action: Action, hostName: string): Promise<unknown> {
  const found = pool.hosts.get(hostName);
  invariant(found, "an order names a host of the scenario");
  const { host, name } = found;
  switch (action.kind) {
    case "freeze":
      return host.freeze();
    case "thaw":
      return host.thaw();
    case "drain":
    case "quarantine":
    case "cap":
      return pool.askManager({ ...action, machines: { name } });
    case "lift":
      return Promise.all(action.orders.map((order) => pool.askManager({ kind: "lift", order, machines: { name } })));
  }
}
