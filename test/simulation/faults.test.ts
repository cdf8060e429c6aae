import { expect, test } from "vitest";
import { DAG_FAULTS, planDag, SimulatedDag } from "../../src/simulation/dags.ts";
import { ALL_FAULTS, runWithFaults } from "../../src/simulation/faults.ts";
import { SimulatedPool } from "../../src/simulation/pool.ts";
import { administer, supervise } from "../../src/simulation/supervisors.ts";
import { seeds } from "../support/simulation.ts";

const MACHINES = {
  wide: "NUM_CPUS = 6\nMEMORY = 2048",
  split: "NUM_CPUS = 3\nMEMORY = 3072\nNUM_SLOTS = 3",
  picky: 'NUM_CPUS = 2\nMEMORY = 1024\nSTART = TARGET.Owner == "ann"',
};

/** Arranges for random submissions over a minute, and returns the ids that get acknowledged. */
function arrivals(pool, extra = () => ({})) {
  const { random, clock } = pool;
  const submitted = { ids: [], pending: 8 };
  for (let count = 0; count < submitted.pending; count++) {
    const owner = random.pick(["ann", "bob"]);
    const template = {
      ShouldTransferFiles: random.pick(["YES", "NO"]),
      StopsInSeconds: random.between(0, 3),
      ...extra(),
    };
    const jobs = Array.from({ length: random.between(1, 8) }, () => ({
      RequestCpus: random.pick([1, 1, 1, 2, 4]),
      RequestMemory: random.pick([100, 500, 1000]),
      RunsForSeconds: random.pick([0, 0.01, 1, 5, 30]),
      JobPrio: random.between(0, 2),
    }));
    const submit = async () => {
      const cluster = await pool.submit(owner, template, jobs);
      submitted.ids.push(...jobs.map((_, proc) => ({ owner, cluster, proc })));
      submitted.pending--;
    };
    clock.after(random.between(0, 60_000), () => pool.track(submit()));
  }
  return submitted;
}

async function drain(pool, submitted, dag) {
  await dag?.finish();
  const tables = ["jobs", "clusters", "runs", "events"];
  const isEmpty = () =>
    submitted.pending === 0 &&
    tables.every((table) => pool.store.sizeOf(table) === 0) &&
    [...pool.computers.values()].every((computer) => computer.processes.size === 0);
  expect(await pool.runUntil(isEmpty, 3600), "the healed pool finishes its work").toBe(true);
  expect(pool.store.past).toHaveLength(submitted.ids.length + (dag?.jobCount ?? 0));
}

test.each(seeds("1-15"))("seed %i: crashes and lost links make no job run twice", async (seed) => {
  const pool = new SimulatedPool({ seed, machines: MACHINES });
  const submitted = arrivals(pool);

  await runWithFaults(pool, ["crash", "cutLinks", "failCommit", "fillDisk"], 90);
  await drain(pool, submitted);

  expect([...pool.computers.values()].flatMap((computer) => computer.launched)).toHaveLength(submitted.ids.length);
  expect(
    pool.store.past.filter(({ attributes }) => attributes.JobStatus !== 4 || attributes.NumJobStarts !== 1),
  ).toEqual([]);
  expect(pool.disk.staged.size).toBe(0);
});

test.each(seeds("1-25"))("seed %i: every job ends once, whatever fails and whatever its owner does", async (seed) => {
  const pool = new SimulatedPool({ seed, machines: MACHINES });
  const { random, clock } = pool;
  const submitted = arrivals(pool, () => ({
    JobLeaseDuration: random.pick([20, 2400]),
    JobMaterializeLimit: random.pick([2, 99]),
  }));
  const act = (owner, action, targets) =>
    pool.ask(owner, { kind: "actOnJobs", action, selection: { targets }, reason: "chance" });
  for (let count = 0; count < 30; count++) {
    clock.after(random.between(0, 85_000), () => {
      const job = random.pick(submitted.ids);
      const action = random.pick(["hold", "hold", "release", "remove", "forceRemove"]);
      if (job) pool.track(act(job.owner, action, [{ cluster: job.cluster, proc: job.proc }]));
    });
  }
  if (seed % 4 === 0) administer(pool, supervise(pool, Object.keys(MACHINES)), 80, true);
  const dag = seed % 6 === 0 ? new SimulatedDag(pool, planDag(random)) : undefined;
  dag?.suffer(DAG_FAULTS, 30);

  await runWithFaults(pool, ALL_FAULTS, 90);
  await pool.advance(15);
  for (const owner of ["ann", "bob"]) await pool.outcomeOf(act(owner, "release", [{ owner }]));
  await drain(pool, submitted, dag);

  const lastEvents = [...pool.disk.logs.values()]
    .flat()
    .filter(({ kind }) => kind === "terminated" || kind === "aborted");
  expect(lastEvents).toHaveLength(pool.store.past.length);
});
