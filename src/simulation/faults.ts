import type { SimulatedPool } from "./pool.ts";

export type Fault = keyof typeof FAULTS;

/** Each injects one fault at a random place, and arranges for it to heal. */
const FAULTS = {
  crash(pool: SimulatedPool): void {
    const role = pool.random.pick(pool.roles) ?? "manager";
    pool.crash(role);
    pool.clock.after(pool.random.between(0, 3000), () => pool.start(role));
  },
  cutLinks(pool: SimulatedPool): void {
    pool.network.cut(pool.random.pick(pool.roles) ?? "manager");
  },
  failCommit(pool: SimulatedPool): void {
    pool.failsNextCommit = true;
  },
  fillDisk(pool: SimulatedPool): void {
    pool.disk.isFull = true;
    pool.clock.after(pool.random.between(0, 5000), () => {
      pool.disk.isFull = false;
    });
  },
  /** Often for longer than a short lease. */
  isolateMachine(pool: SimulatedPool): void {
    const machine = pool.random.pick([...pool.computers.keys()]) ?? "";
    pool.network.isolate(machine);
    pool.clock.after(pool.random.between(1000, 60_000), () => pool.network.rejoin(machine));
  },
  freezeMachine(pool: SimulatedPool): void {
    pool.freeze(pool.random.pick([...pool.computers.keys()]) ?? "", pool.random.between(1, 60));
  },
  killShim(pool: SimulatedPool): void {
    const computer = pool.random.pick([...pool.computers.values()]);
    const process = pool.random.pick(computer?.living ?? []);
    if (process) computer?.killShim(process);
  },
  reinstallMachine(pool: SimulatedPool): void {
    const machine = pool.random.pick([...pool.computers.keys()]) ?? "";
    pool.crash(machine);
    pool.computers.get(machine)?.wipe();
    pool.clock.after(pool.random.between(0, 30_000), () => pool.start(machine));
  },
};

export const ALL_FAULTS = Object.keys(FAULTS) as Fault[];

/**
 * Injects faults for a while. Half of them wait for the manager to be in the middle of something, since that is where
 * a fault can do harm.
 */
export async function runWithFaults(pool: SimulatedPool, faults: readonly Fault[], seconds: number): Promise<void> {
  const { clock, random } = pool;
  for (const endMs = clock.monotonicMs() + 1000 * seconds; clock.monotonicMs() < endMs; ) {
    await pool.advance(random.between(0, 3000) / 1000);
    if (random.next() < 0.5) {
      const commits = pool.commitCount;
      await pool.runUntil(() => pool.commitCount > commits, 5);
      await pool.advance(random.between(0, 8) / 1000);
    }
    FAULTS[random.pick(faults) ?? "crash"](pool);
  }
}
