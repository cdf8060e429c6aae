// One seed's trial of the supervisors or of a DAG. Each rejects if an invariant breaks.
import { invariant } from "../base/errors.ts";
import { DAG_FAULTS, planDag, SimulatedDag } from "./dags.ts";
import { ALL_FAULTS, runWithFaults } from "./faults.ts";
import { SimulatedPool } from "./pool.ts";
import { administer, supervise } from "./supervisors.ts";

export const TWO_MACHINES = { one: "NUM_CPUS = 2\nMEMORY = 2048", two: "NUM_CPUS = 1\nMEMORY = 1024" };
const FAULTY_SECONDS = 20;

export async function trySupervisors(seed: number, faults = ALL_FAULTS, mayEvict = true): Promise<SimulatedPool> {
  const pool = new SimulatedPool({ seed, machines: TWO_MACHINES });
  administer(pool, supervise(pool, Object.keys(TWO_MACHINES)), FAULTY_SECONDS, mayEvict);
  pool.track(pool.submit("ann", { StopsInSeconds: 3 }, [{ RunsForSeconds: 15 }, { RunsForSeconds: 5 }]));
  await runWithFaults(pool, faults, FAULTY_SECONDS);
  await pool.advance(FAULTY_SECONDS);
  invariant(await pool.runUntil(() => pool.store.past.length === 2, 3600), "the healed pool finishes its work");
  return pool;
}

export async function tryDag(seed: number): Promise<SimulatedDag> {
  const pool = new SimulatedPool({ seed, machines: TWO_MACHINES });
  const dag = new SimulatedDag(pool, planDag(pool.random));
  dag.suffer(DAG_FAULTS, 15);
  await runWithFaults(pool, ALL_FAULTS, FAULTY_SECONDS);
  await dag.finish();
  invariant(await pool.runUntil(() => pool.store.sizeOf("jobs") === 0, 3600), "a DAG leaves no job behind");
  invariant(pool.store.past.length === dag.jobCount, "the history has each job of the DAG");
  return dag;
}
