import { Status } from "../../core/queue/job.ts";
import type { Resources } from "../../core/slots/offer.ts";
import type { PoolTotals } from "../../protocol/http/views.ts";
import type { Context } from "../context.ts";
import { machineStateOf } from "../feed.ts";
import type { Machines } from "../machines/machines.ts";
import { Slice } from "../slice.ts";

/** The access points' own agents count for their jobs, but not for their resources. */
export async function totalsOf({ clock, queue }: Context, machines: Machines): Promise<PoolTotals> {
  const states = { open: 0, draining: 0, quarantined: 0, unfit: 0, unreachable: 0 };
  const none = (): PoolTotals["cpus"] => ({ total: 0, claimed: 0 });
  const [cpus, memoryMiB, gpus] = [none(), none(), none()];
  const add = (part: "total" | "claimed", { Cpus = 0, Memory = 0, GPUs = 0 }: Resources): void => {
    cpus[part] += Cpus;
    memoryMiB[part] += Memory;
    gpus[part] += GPUs;
  };
  const slice = new Slice(clock);
  for (const machine of machines.all) {
    states[machineStateOf(machine)]++;
    for (const { offer } of machine.slots) add("total", offer.resources);
    for (const { resources } of machine.claims.values()) add("claimed", resources);
    if (slice.isOver) await slice.next();
  }
  const tally = queue.poolTally();
  const jobs = Object.fromEntries(Object.entries(Status).map(([name, status]) => [name, tally[status] ?? 0]));
  return { jobs: jobs as PoolTotals["jobs"], machines: states, cpus, memoryMiB, gpus };
}
