import { expect, test } from "vitest";
import { compareRanks, judge, rankOf } from "../../src/core/matching/eligibility.ts";
import { Slot } from "../../src/core/slots/slot.ts";
import { ClassAd, SYSTEM_ENVIRONMENT } from "../../src/languages/classad/index.ts";
import { Random } from "../../src/simulation/random.ts";
import { expr, seeds, simulate } from "../support/simulation.ts";

const USERS = ["ann", "bob", "cat"];

function randomMachines(random, count = random.between(2, 6)) {
  const machine = () =>
    [
      `NUM_CPUS = ${random.pick([2, 4, 8])}\nMEMORY = ${random.pick([1024, 2048, 4096])}`,
      random.pick(["", "", "NUM_SLOTS = 2"]),
      `STARTD_ATTRS = Speed\nSpeed = ${random.between(1, 4)}`,
      `START = ${random.pick(["true", "true", "TARGET.Team =!= 1", 'TARGET.Owner != "bob"'])}`,
    ].join("\n");
  return Object.fromEntries(Array.from({ length: count }, (_, index) => [`m${index}`, machine()]));
}

function randomJobs(random, count) {
  return Array.from({ length: count }, () => ({
    RequestCpus: random.pick([1, 1, 1, 2, 3, 6]),
    RequestMemory: random.pick([100, 300, 900]),
    Team: random.between(0, 2),
    JobPrio: random.between(0, 1),
    Requirements: expr(
      random.pick([
        "true",
        "true",
        "TARGET.Speed >= 2",
        "TARGET.Speed == 1 && TARGET.Cpus > 2",
        "TARGET.Speed != Team",
        "TARGET.Cpus != 2",
      ]),
    ),
    Rank: expr(random.pick(["0", "TARGET.Speed", "-TARGET.Memory"])),
  }));
}

/** Tries every pair afresh for each start. Like the matchmaker, it comes back to a job that it has passed only after the rest. */
function naivePlacements(pool) {
  const { context, parts } = pool.manager;
  const [{ settings, books }] = context.negotiators.all;
  const slots = [...parts.machines.all].flatMap((machine) => machine.slots.map(({ offer }) => new Slot(offer)));
  const usage = Object.fromEntries(USERS.map((user) => [user, 0]));
  const standing = ({ cluster: { owner } }) => (usage[owner] + 1) * books.factorOf(`${owner}@pool.test`);
  const byTurn = (a, b) =>
    standing(a) - standing(b) ||
    a.cluster.owner.localeCompare(b.cluster.owner) ||
    b.ad.number("JobPrio") - a.ad.number("JobPrio") ||
    a.proc - b.proc;
  const placements = new Map();
  let waiting = [...context.queue.clustersFrom(0)].flatMap(({ jobs }) => jobs);
  for (let before = -1; placements.size > before; ) {
    before = placements.size;
    const passed = [];
    for (let job = waiting.sort(byTurn).shift(); job; job = waiting.sort(byTurn).shift()) {
      const [best] = slots
        .filter((slot) => slot.hasRoom && judge(job.ad, slot, settings.matching, SYSTEM_ENVIRONMENT).kind === "fits")
        .map((slot) => ({ slot, rank: rankOf(job.ad, slot.ad, settings.matching, SYSTEM_ENVIRONMENT) }))
        .sort((a, b) => compareRanks(b.rank, a.rank) || (a.slot.name < b.slot.name ? -1 : 1));
      if (!best) {
        const isAlike = (other) => other.cluster === job.cluster && likenessOf(other) === likenessOf(job);
        passed.push(job, ...waiting.filter(isAlike));
        waiting = waiting.filter((other) => !isAlike(other));
        continue;
      }
      const claim = best.slot.claimFor(job.ad, SYSTEM_ENVIRONMENT);
      best.slot.book(`${placements.size}`, claim);
      usage[job.cluster.owner] += claim.resources.Cpus;
      placements.set(`${job.cluster.id}.${job.proc}`, best.slot.nameOf(claim));
    }
    waiting = passed;
  }
  return Object.fromEntries(placements);
}

function likenessOf({ ad }) {
  return JSON.stringify(ad.toRecord(["RequestCpus", "RequestMemory", "Team", "Requirements", "Rank"]));
}

async function placementsIn(pool) {
  const { rows } = await pool.call({ kind: "queryJobs", selection: { constraint: "JobStatus == 2" } });
  return Object.fromEntries(rows.map(({ ClusterId, ProcId, RemoteHost }) => [`${ClusterId}.${ProcId}`, RemoteHost]));
}

test.each(seeds("1-30"))("seed %i: the matchmaker picks what trying every pair picks", async (seed) => {
  const random = new Random(seed);
  // Some pools outgrow the shapes' shortlists.
  const scale = seed % 5 === 0 ? 12 : 1;
  const machines = randomMachines(random, scale * random.between(2, 6));
  const pool = await simulate(machines, random.pick(["", "NEGOTIATOR_PRE_JOB_RANK = 0"]), { seed });
  pool.manager.switchOff(["NEGOTIATOR"]);
  for (const user of USERS) {
    await pool.setAccount(user, "factor", random.pick([100, 230, 1000]));
    await pool.queue(randomJobs(random, Math.min(60, scale * random.between(3, 15))), {}, user);
  }
  const expected = naivePlacements(pool);

  pool.manager.switchOff([]);
  await pool.advance(0.5);
  expect(await placementsIn(pool)).toEqual(expected);
});

test.each(seeds("1-15"))('seed %i: why says "can run" exactly when the scheduler starts the job', async (seed) => {
  const random = new Random(seed);
  const pool = await simulate(randomMachines(random), "X_LIMIT = 2\nGROUP_NAMES = g\nGROUP_QUOTA_g = 3", { seed });
  await pool.order({ kind: "cap", machines: { name: "m0" }, cpus: random.between(0, 3), isPercent: false });
  await pool.order(
    random.pick([
      { kind: "quarantine", machine: "m1", requeue: false },
      { kind: "queryOrders", withEnded: false },
    ]),
  );
  await pool.setAccount("cat", "ceiling", 3);
  for (const job of randomJobs(random, 20)) {
    pool.manager.switchOff(["NEGOTIATOR"]);
    const cluster = await pool.queue(
      [job],
      random.pick([{}, {}, { ConcurrencyLimits: "x" }, { AccountingGroup: "g.u" }]),
      random.pick(USERS),
    );
    const { canRun, fallAway, machines } = await pool.why(cluster);
    pool.manager.switchOff([]);
    await pool.advance(0.1);

    expect(canRun).toBe(`${cluster}.0` in (await placementsIn(pool)));
    expect(fallAway.reduce((sum, group) => sum + group.machines, 0) < machines).toBe(canRun);
    if (!canRun) await pool.act("remove", { cluster }, "condor");
  }
});

test.each(seeds("1-30"))("seed %i: the victims of a preemption make room, and none could be spared", async (seed) => {
  const random = new Random(seed);
  const total = { Cpus: 16, Memory: 8192, Disk: 2 ** 30, Widgets: 6 };
  const config = `PREEMPTION_REQUIREMENTS = true\nALLOW_PSLOT_PREEMPTION = true\nPREEMPTION_RANK = ${random.pick(["Cpus", "-Memory", "DSlotId"])}`;
  const pool = await simulate({ node: "NUM_CPUS = 16\nMEMORY = 8192\nMACHINE_RESOURCE_Widgets = 6" }, config, { seed });
  await pool.setAccount("ann", "factor", 1e6);
  const job = (scale) => ({
    RequestCpus: random.between(1, 3 * scale),
    RequestMemory: 128 * random.between(1, 10 * scale),
    RequestWidgets: random.between(0, scale),
  });
  await pool.queue([...Array.from({ length: 12 }, () => job(1)), ...Array(16).fill({})], { StopsInSeconds: 100 });
  const wide = job(5);
  await pool.queue([wide], {}, "bob");
  await pool.advance(2);

  const { rows } = await pool.call({ kind: "queryAds", type: "Machine", constraint: "DynamicSlot" });
  const slots = rows.map((row) => ClassAd.fromRecord(row));
  const victims = slots.filter((slot) => slot.string("State") === "Preempting");
  const fitsWithout = (leaving) =>
    Object.entries(total).every(([name, amount]) => {
      const held = slots.reduce((sum, slot) => sum + (leaving.includes(slot) ? 0 : slot.number(name)), 0);
      return held + (wide[`Request${name}`] ?? 1) <= amount;
    });
  expect(fitsWithout(victims)).toBe(true);
  expect(victims.filter((spared) => fitsWithout(victims.filter((victim) => victim !== spared)))).toEqual([]);
});
