// One seed's trial: a few jobs on a small pool, dense faults, and then calm in which all must come right.
import { every } from "../../base/clock.ts";
import { invariant } from "../../base/errors.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { SimulatedPool } from "../pool.ts";
import { Random } from "../random.ts";
import { HOST_FAULTS, type HostFault, inject } from "./faults.ts";
import { USER } from "./host.ts";
import { HOSTS_CONFIG, Hosts, type HostsPlan } from "./hosts.ts";
import { destinationsOf, randomJob } from "./jobs.ts";

const MACHINE = "NUM_CPUS = 2\nMEMORY = 1024";
const FAULTY_MS = 2500;
const RELEASE_MS = 1000;
const TABLES = ["jobs", "clusters", "runs", "events", "discards"] as const;

/** A pool with no jobs or faults yet. */
export function simulateHosts(seed: number, machineCount: number, plan: HostsPlan): Hosts {
  const machines = Object.fromEntries(
    Array.from({ length: machineCount }, (_, index) => [`node${index + 1}`, MACHINE]),
  );
  const { hosts } = new SimulatedPool({ seed, machines, config: HOSTS_CONFIG, hosts: (pool) => new Hosts(pool, plan) });
  invariant(hosts instanceof Hosts, "the pool has hosts");
  return hosts;
}

/** Rejects, with the seed and the time, if an invariant breaks. */
export async function runTrial(seed: number, trace?: HostsPlan["trace"]): Promise<Hosts> {
  const chance = new Random(~seed);
  const hosts = simulateHosts(seed, chance.between(1, 2), { isRoot: chance.next() < 0.3, trace });
  const { pool, random } = hosts;
  const jobs = Array.from({ length: random.between(1, 3) }, (_, proc) => randomJob(random, `job${proc}`));
  hosts.trace(`root: ${hosts.access.account.uid === 0}, jobs: ${JSON.stringify(jobs)}`);
  hosts.refurnish(jobs.flatMap((job) => [...destinationsOf(ClassAd.fromRecord(job)).values()]));
  await pool.outcomeOf(pool.submit(USER.name, {}, jobs));

  // Each trial has only some kinds of fault, so that a kind often strikes twice or meets one other.
  const all = Object.keys(HOST_FAULTS) as HostFault[];
  const kinds = Array.from({ length: random.between(1, 5) }, () => random.pick(all));
  if (random.next() < 0.3) kinds.push("actOnJob");
  const strike = (): void => {
    const fault = random.pick(kinds) ?? "crash";
    if (random.next() < 0.4) inject(hosts, fault);
    else hosts.ambush ??= { changes: random.between(0, 40), strike: (victim) => inject(hosts, fault, victim) };
  };
  for (let count = random.between(2, 10); count > 0; count--)
    pool.clock.after((FAULTY_MS * random.next() ** 2) | 0, strike);

  await settle(hosts);
  return hosts;
}

/** The user mends the folder and releases held jobs, until the queue is empty. Then nothing may be left. */
export async function settle(hosts: Hosts): Promise<void> {
  const { pool, results } = hosts;
  const selection = { targets: [{ owner: USER.name }] };
  const stopReleasing = every(pool.clock, RELEASE_MS, () => {
    hosts.refurnish();
    pool.track(pool.ask(USER.name, { kind: "actOnJobs", action: "release", selection, reason: "mended" }));
  });
  const isEmpty = await pool.runUntil(() => TABLES.every((table) => pool.store.sizeOf(table) === 0), 3600);
  stopReleasing();
  const leftover = (): string | undefined => hosts.all.map((host) => results.leftoverOn(host)).find(Boolean);
  for (let seconds = 0.25; seconds < 100 && leftover(); seconds *= 2) await pool.advance(seconds);
  await pool.runUntil(() => {
    invariant(isEmpty, "the healed pool finishes its work");
    invariant(!leftover(), `nothing is left behind, but there is ${leftover()}`);
    results.checkAllCompleted();
    return true;
  }, 0);
}
