// The oracle here shares no code with matching. Each expression has a twin in plain JavaScript, and slots are plain objects.
import { expect, test } from "vitest";
import { isUnmatchable, prospectsOf } from "../../src/cli/queue/analysis/matches.ts";
import { ClassAd, SYSTEM_ENVIRONMENT } from "../../src/languages/classad/index.ts";
import { Random } from "../../src/simulation/random.ts";
import { expr, seeds, simulate } from "../support/simulation.ts";

const USERS = ["ann", "bob", "cat"];

const STARTS = {
  true: () => true,
  "TARGET.Team =!= 1": (_, job) => job.team !== 1,
  'TARGET.Owner != "bob"': (_, job) => job.owner !== "bob",
  "MY.Cpus >= 2": (slot) => slot.cpus >= 2,
  "MY.Memory >= 384": (slot) => slot.memory >= 384,
  "MY.Cpus != 3": (slot) => slot.cpus !== 3,
  "DynamicSlot =!= true || MY.Memory <= 200 * MY.Cpus": (slot) => !slot.isDynamic || slot.memory <= 200 * slot.cpus,
};

const REQUIREMENTS = {
  true: () => true,
  "TARGET.Speed >= 2": (slot) => slot.speed >= 2,
  "TARGET.Speed == 1 && TARGET.Cpus > 2": (slot) => slot.speed === 1 && slot.cpus > 2,
  "TARGET.Speed != Team": (slot, job) => slot.speed !== job.team,
  "TARGET.Cpus != 2": (slot) => slot.cpus !== 2,
};

const RANKS = { 0: () => 0, "TARGET.Speed": (slot) => slot.speed, "-TARGET.Memory": (slot) => -slot.memory };
const POOL_RANKS = { 0: () => 0, "-Cpus": (slot) => -slot.cpus };

function randomPool(random, count = random.between(2, 6)) {
  const machines = {};
  const slots = [];
  for (let index = 0; index < count; index++) {
    const [machine, cpus, memory] = [`m${index}`, random.pick([2, 4, 8]), random.pick([1024, 2048, 4096])];
    const [parts, speed, step] = [random.pick([1, 1, 2]), random.between(1, 4), random.pick([128, 128, 512])];
    const start = random.pick(Object.keys(STARTS));
    machines[machine] = [
      `NUM_CPUS = ${cpus}\nMEMORY = ${memory}\nSTARTD_ATTRS = Speed\nSpeed = ${speed}\nSTART = ${start}`,
      `MODIFY_REQUEST_EXPR_REQUESTMEMORY = quantize(RequestMemory, {${step}})`,
      parts > 1 ? `NUM_SLOTS = ${parts}` : "",
    ].join("\n");
    for (let id = 1; id <= parts; id++) {
      const size = { cpus: cpus / parts, memory: memory / parts };
      slots.push({ name: `slot${id}@${machine}`, machine, isStatic: parts > 1, speed, step, start, size, ...size });
    }
  }
  return { machines, slots };
}

function randomJob(random, owner) {
  return {
    owner,
    cpus: random.pick([1, 1, 1, 2, 3, 6]),
    memory: random.pick([100, 300, 900]),
    team: random.between(0, 2),
    requirements: random.pick(["true", ...Object.keys(REQUIREMENTS)]),
    rank: random.pick(Object.keys(RANKS)),
  };
}

function recordOf({ cpus, memory, team, requirements, rank }) {
  return { RequestCpus: cpus, RequestMemory: memory, Team: team, Requirements: expr(requirements), Rank: expr(rank) };
}

/** What the job would hold of the slot, if it can run there. */
function claimOf(job, slot, allowedCpus = Infinity) {
  if (job.cpus > slot.cpus || job.memory > slot.memory) return undefined;
  const memory = Math.min(slot.memory, slot.step * Math.ceil(job.memory / slot.step));
  const claim = slot.isStatic ? { ...slot } : { ...slot, cpus: job.cpus, memory, isDynamic: true };
  const isWanted = [slot, claim].every((one) => STARTS[slot.start](one, job));
  return isWanted && claim.cpus <= allowedCpus && REQUIREMENTS[job.requirements](slot, job) ? claim : undefined;
}

function book(slot, claim) {
  slot.cpus -= claim.cpus;
  slot.memory -= claim.memory;
}

/** Tries every pair afresh for each start. Like the matchmaker, it comes back to a job that it has passed only after the rest. */
function expectedPlacements(jobs, slots, factors, poolRank) {
  const usage = Object.fromEntries(USERS.map((user) => [user, 0]));
  const standing = ({ owner }) => (usage[owner] + 1) * factors[owner];
  const byTurn = (a, b) =>
    standing(a) - standing(b) || a.owner.localeCompare(b.owner) || b.priority - a.priority || a.proc - b.proc;
  const likenessOf = (job) => JSON.stringify([job.owner, recordOf(job)]);
  const placements = new Map();
  let waiting = [...jobs];
  for (let before = -1; placements.size > before; ) {
    before = placements.size;
    const passed = [];
    for (let job = waiting.sort(byTurn).shift(); job; job = waiting.sort(byTurn).shift()) {
      const rank = RANKS[job.rank];
      const [best] = slots
        .filter((slot) => claimOf(job, slot))
        .sort((a, b) => poolRank(b) - poolRank(a) || rank(b) - rank(a) || (`${a.name}.` < `${b.name}.` ? -1 : 1));
      if (!best) {
        const isAlike = (other) => likenessOf(other) === likenessOf(job);
        passed.push(job, ...waiting.filter(isAlike));
        waiting = waiting.filter((other) => !isAlike(other));
        continue;
      }
      const claim = claimOf(job, best);
      book(best, claim);
      usage[job.owner] += claim.cpus;
      placements.set(`${job.cluster}.${job.proc}`, best.name);
    }
    waiting = passed;
  }
  return Object.fromEntries(placements);
}

/** By job, the static or partitionable slot that it runs in, without the domain. */
async function placementsIn(pool) {
  const { rows } = await pool.call({ kind: "queryJobs", selection: { constraint: "JobStatus == 2" } });
  return Object.fromEntries(
    rows.map((row) => [`${row.ClusterId}.${row.ProcId}`, row.RemoteHost.replace(/_\d+|\..*/g, "")]),
  );
}

test.each(seeds("1-30"))("seed %i: the matchmaker picks what trying every pair picks", async (seed) => {
  const random = new Random(seed);
  // Some pools outgrow the autoclusters' shortlists.
  const scale = seed % 5 === 0 ? 12 : 1;
  const { machines, slots } = randomPool(random, scale * random.between(2, 6));
  const poolRank = random.pick(Object.keys(POOL_RANKS));
  const pool = await simulate(machines, `NEGOTIATOR_PRE_JOB_RANK = ${poolRank}\nNEGOTIATOR_POST_JOB_RANK = 0`, {
    seed,
  });
  pool.manager.switchOff(["NEGOTIATOR"]);
  const factors = {};
  const jobs = [];
  for (const user of USERS) {
    factors[user] = random.pick([100, 230, 1000]);
    await pool.setAccount(user, "factor", factors[user]);
    const length = Math.min(60, scale * random.between(3, 15));
    const own = Array.from({ length }, (_, proc) => ({
      ...randomJob(random, user),
      proc,
      priority: random.between(0, 1),
    }));
    const cluster = await pool.queue(
      own.map((job) => ({ ...recordOf(job), JobPrio: job.priority })),
      {},
      user,
    );
    jobs.push(...own.map((job) => ({ ...job, cluster })));
  }

  pool.manager.switchOff([]);
  await pool.advance(0.5);
  expect(await placementsIn(pool)).toEqual(expectedPlacements(jobs, slots, factors, POOL_RANKS[poolRank]));
});

test.each(seeds("1-15"))(
  "seed %i: why, the metrics, -analyze and the scheduler agree with the oracle",
  async (seed) => {
    const random = new Random(seed);
    const { machines, slots } = randomPool(random, random.between(2, 4));
    const pool = await simulate(machines, "X_LIMIT = 2\nGROUP_NAMES = g\nGROUP_QUOTA_g = 3", { seed });
    const { rows } = await pool.call({ kind: "queryAds", type: "Machine" });
    const emptyAds = rows.map((row) => ClassAd.fromRecord(row));
    const allowedCpus = { m0: random.between(0, 3), m1: random.pick([0, Infinity]), m2: Infinity, m3: Infinity };
    await pool.order({ kind: "cap", machines: { name: "m0" }, cpus: allowedCpus.m0, isPercent: false });
    if (allowedCpus.m1 === 0) await pool.order({ kind: "quarantine", machines: { name: "m1" }, requeue: false });
    await pool.setAccount("cat", "ceiling", 3);
    const left = { limit: 2, quota: 3, ceiling: 3 };

    for (let count = 0; count < 20; count++) {
      const job = randomJob(random, random.pick(USERS));
      const template = random.pick([{}, {}, { ConcurrencyLimits: "x" }, { AccountingGroup: "g.u" }]);
      const costsOf = ({ cpus }) => [
        ["limit", template.ConcurrencyLimits ? 1 : 0],
        [template.AccountingGroup ? "quota" : "ceiling", template.AccountingGroup || job.owner === "cat" ? cpus : 0],
      ];
      const open = slots.filter((slot) => {
        const claim = claimOf(job, slot, allowedCpus[slot.machine]);
        return claim && costsOf(claim).every(([bound, cost]) => cost <= left[bound]);
      });
      const neverRuns = !slots.some((slot) => claimOf(job, { ...slot, ...slot.size }));

      pool.manager.switchOff(["NEGOTIATOR"]);
      const cluster = await pool.queue([recordOf(job)], template, job.owner);
      const { canRun, fallAway, machines: asked } = await pool.why(cluster);
      const [ad] = (await pool.call({ kind: "queryJobs", selection: { targets: [{ cluster }] } })).rows;
      pool.manager.switchOff([]);
      await pool.advance(0.1);
      const { unmatchableJobs } = await pool.call({ kind: "viewVitals" });
      const placement = (await placementsIn(pool))[`${cluster}.0`];

      expect(canRun).toBe(open.length > 0);
      expect(asked - fallAway.reduce((sum, group) => sum + group.machines, 0)).toBe(
        new Set(open.map(({ machine }) => machine)).size,
      );
      expect(unmatchableJobs).toBe(Number(neverRuns));
      expect(isUnmatchable(prospectsOf(ClassAd.fromRecord(ad), emptyAds, SYSTEM_ENVIRONMENT))).toBe(neverRuns);
      expect(canRun ? open.map(({ name }) => name) : [undefined]).toContain(placement);
      if (canRun) {
        const slot = open.find(({ name }) => name === placement);
        const claim = claimOf(job, slot);
        for (const [bound, cost] of costsOf(claim)) left[bound] -= cost;
        allowedCpus[slot.machine] -= claim.cpus;
        book(slot, claim);
      } else await pool.act("remove", { cluster }, "condor");
    }
  },
);

test("a job that only its dynamic slot refuses is never sent to the machine, and evicts nobody", async () => {
  const config = "PREEMPTION_REQUIREMENTS = true\nALLOW_PSLOT_PREEMPTION = true";
  const pool = await simulate({ node: "NUM_CPUS = 6\nSTART = MY.Cpus >= 2" }, config);
  await pool.setAccount("ann", "factor", 1e6);
  await pool.queue(1, {}, "bob");
  await pool.advance(30);
  await pool.queue(3, { RequestCpus: 2 });
  await pool.advance(30);

  expect(await pool.jobValues("JobStatus")).toEqual([1, 2, 2, 2]);
  expect(await pool.jobValues("LastRejMatchReason", "ClusterId == 1")).toEqual([undefined]);
  expect(pool.story()).not.toContain("evicted");
  expect((await pool.why(1)).summary).toContain(
    "matches no machine, since in the dynamic slot that the job would get, the machine requires MY.Cpus >= 2",
  );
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
