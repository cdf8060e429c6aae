import { expect, test } from "vitest";
import { silentLog } from "../../src/base/log.ts";
import { PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import { toSupervisor } from "../../src/protocol/supervisor-messages.ts";
import { Uplink } from "../../src/protocol/uplink.ts";
import { runWithFaults } from "../../src/simulation/faults.ts";
import { expr, seeds, simulate } from "../support/simulation.ts";

const cores = (count, more = "") => `NUM_CPUS = ${count}\nMEMORY = 8192\n${more}`;
const named = (name) => ({ name });
const cap = (name, cpus, more = {}) => ({ kind: "cap", machines: named(name), cpus, isPercent: false, ...more });
const drain = (machine, more = {}) => ({
  kind: "drain",
  machines: named(machine),
  speed: "graceful",
  onCompletion: "nothing",
  ...more,
});
const quarantine = (machine, requeue = false) => ({
  kind: "quarantine",
  machines: named(machine),
  requeue,
  reason: "out of swap",
});
const lift = (order, name) => ({ kind: "lift", order, machines: named(name) });
const running = async (pool) => (await pool.jobValues("ProcId", "JobStatus == 2")).length;
const standing = async (pool) => (await pool.call({ kind: "queryOrders", withEnded: false })).rows;

function restart(pool, role) {
  pool.crash(role);
  pool.start(role);
}

test("a cap outlives restarts and lets running jobs finish", async () => {
  const pool = await simulate({ node: cores(8) });
  await pool.queue(16, { RunsForSeconds: 60 });
  await pool.order(cap("node", 2));
  for (const role of pool.roles) restart(pool, role);
  await pool.advance(30);
  expect(await running(pool)).toBe(8);

  await pool.advance(45);
  expect([await running(pool), pool.story().includes("evicted"), await pool.slotValues("CappedCpus")]).toEqual([
    2,
    false,
    [2, 2, 2],
  ]);
  expect((await pool.why(1, 15)).summary).toContain("capped at 2 cores by admin");
});

test("a cap by constraint and percentage rounds down, counts static slots, and is lifted from one machine", async () => {
  const pool = await simulate({ a: cores(7), b: cores(8, "NUM_SLOTS = 4"), c: cores(1) });
  await pool.order({ kind: "cap", machines: { constraint: "TotalCpus > 1" }, cpus: 60, isPercent: true });
  await pool.queue(30);
  expect(["a", "b", "c"].map((name) => pool.startsOn(name).length)).toEqual([4, 2, 1]);

  await pool.order(lift("cap", "a"));
  await pool.advance(1);
  expect(["a", "b"].map((name) => pool.startsOn(name).length)).toEqual([7, 2]);
});

test("a cap with a window holds only in between", async () => {
  const pool = await simulate({ node: cores(4) });
  const nowMs = pool.clock.nowMs();
  await pool.order(cap("node", 0, { fromMs: nowMs + 15_000, untilMs: nowMs + 45_000 }));
  await pool.queue(40, { RunsForSeconds: 10 });
  restart(pool, "manager");
  await pool.advance(40);
  expect([pool.startsOn("node").length, await running(pool)]).toEqual([8, 0]);
  await pool.advance(6);
  expect([await running(pool), await standing(pool)]).toEqual([4, []]);
});

test("a graceful drain signals a job one vacate time before its retirement ends", async () => {
  const pool = await simulate({ node: cores(2, "MAXJOBRETIREMENTTIME = 100\nMachineMaxVacateTime = 20") });
  await pool.queue([{}, { MaxJobRetirementTime: 0, StopsInSeconds: 5 }], { StopsInSeconds: 999 });
  await pool.order(drain("node"));
  await pool.advance(75);
  expect(await pool.slotValues("Activity")).toEqual(["Retiring", "Retiring"]);
  await pool.advance(10);
  expect(await pool.slotValues("State")).toEqual(["Drained", "Preempting"]);
  await pool.advance(17);
  expect([await pool.slotValues("Activity"), await pool.jobValues("JobStatus")]).toEqual([["Idle"], [1, 1]]);
});

test("a job let in by one drain is an ordinary job in the next", async () => {
  const pool = await simulate({ node: cores(2, "MAXJOBRETIREMENTTIME = 3600") });
  await pool.queue(1, { RunsForSeconds: 30 });
  await pool.order(drain("node", { start: "true" }));
  await pool.queue(1);
  await pool.order(lift("drain", "node"));
  await pool.order(drain("node", { start: "false" }));
  await pool.advance(60);
  expect([await pool.slotValues("AcceptedWhileDraining"), await running(pool)]).toEqual([[false, false], 1]);
});

test("a drain that is sent again after a crash is the same drain, even once it is over", async () => {
  const pool = await simulate({ node: cores(1) });
  const request = drain("node", { key: "one command" });
  await pool.order(request);
  restart(pool, "manager");
  expect((await pool.order(request)).orders).toMatchObject([{ id: 1 }]);
  await expect(pool.order(drain("node", { key: "another" }))).rejects.toThrow("already in progress");

  await pool.order(lift("drain", "node"));
  await pool.order(request);
  expect(await standing(pool)).toEqual([]);
});

test("cancelling by id fails when there is no drain", async () => {
  const pool = await simulate({ node: cores(1) });
  await expect(pool.order({ ...lift("drain", "node"), id: "77" })).rejects.toThrow("No matching draining request");
});

test("a drain evicts a job whose preemption it has called off", async () => {
  const policy = "NUM_SLOTS = 1\nRANK = TARGET.Liked\nMAXJOBRETIREMENTTIME = 100\nMachineMaxVacateTime = 0";
  const pool = await simulate({ node: cores(1, policy) }, "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION = true");
  await pool.queue(1, { Liked: 0 });
  await pool.queue(1, { Liked: 1 }, "bob");
  await pool.advance(5);
  expect(await pool.slotValues("Activity")).toEqual(["Retiring"]);
  await pool.order(drain("node"));
  await pool.advance(110);
  expect([await pool.slotValues("Activity"), await running(pool)]).toEqual([["Idle"], 0]);
});

test("a vacate time that is changed by a reconfig holds for jobs that run already", async () => {
  const pool = await simulate({ a: cores(1), b: cores(1) });
  await pool.queue(2, { StopsInSeconds: 999 });
  for (const [name, agent] of pool.agents) agent.reconfigure(pool.configOf(name, cores(1, "MachineMaxVacateTime = 5")));
  await pool.advance(1);
  await pool.order(drain("a"));
  await pool.order(drain("b", { speed: "quick" }));
  await pool.advance(7);
  expect(await pool.jobValues("JobStatus")).toEqual([1, 1]);
});

test("a free slot says since when it is in its state and activity, which a reconfig does not change", async () => {
  const config = cores(2, "MAXJOBRETIREMENTTIME = 3600");
  const pool = await simulate({ node: config });
  const tensOfSecondsAgo = async (name) =>
    Math.round((pool.clock.nowMs() / 1000 - (await pool.slotValues(name))[0]) / 10);
  await pool.queue(1, { RunsForSeconds: 50 });
  await pool.advance(20);
  await pool.order(drain("node"));
  await pool.advance(40);
  pool.agents.get("node").reconfigure(pool.configOf("node", config));
  await pool.advance(0.1);
  expect([await tensOfSecondsAgo("EnteredCurrentState"), await tensOfSecondsAgo("EnteredCurrentActivity")]).toEqual([
    4, 1,
  ]);
});

test("START can go by how long a slot has been free", async () => {
  const pool = await simulate({ node: cores(1, "NUM_SLOTS = 1\nSTART = time() - EnteredCurrentState < 20") });
  await pool.queue(3, { RunsForSeconds: 15 });
  await pool.advance(70);
  await pool.queue(1);
  expect(pool.startsOn("node")).toEqual(["1.0", "1.1", "1.2"]);
});

test("during a peaceful shutdown jobs are retiring, and are never evicted", async () => {
  const pool = await simulate({ node: cores(1) });
  await pool.queue(1, { RunsForSeconds: 30 });
  pool.track(pool.agents.get("node").shutDown("peaceful"));
  await pool.advance(20);
  expect(await pool.slotValues("Activity")).toEqual(["Idle", "Retiring"]);
  await pool.advance(15);
  expect(pool.story()).toEqual(["submit", "execute", "terminated"]);
});

/** Stands in for the condor_master of the machine `node`, and lists what it is asked. */
async function linkSupervisor(pool, answer = {}) {
  const node = { name: "master", peer: { account: "condor", uid: 100 }, clock: pool.clock };
  const requests = [];
  const uplink = new Uplink({
    clock: pool.clock,
    log: silentLog,
    dial: () => pool.network.dial(node, "manager"),
    greeting: { protocol: PROTOCOL_VERSION, role: "supervisor", name: "node" },
    schema: toSupervisor,
    connected() {},
    lost() {},
    message({ id, request }) {
      requests.push(request.kind);
      uplink.send({ kind: "reply", id, answer });
    },
  });
  await pool.advance(3);
  return requests;
}

test.each([
  ["reconfig", {}, "reconfig", 1],
  ["restart", {}, "restart", 0],
  ["restart", { failures: ["bad knob"] }, "restart", 1],
  ["exit", {}, "off", 0],
])(
  "no job starts between a drain and its %s, which outlives the manager (answer: %j)",
  async (onCompletion, answer, asked, runningOnceAnswered) => {
    const pool = await simulate({ node: cores(1) });
    await pool.queue(1);
    await pool.order(drain("node", { speed: "fast", onCompletion }));
    await pool.advance(3);
    restart(pool, "manager");
    await pool.advance(5);
    expect(await running(pool)).toBe(0);

    const requests = await linkSupervisor(pool, answer);
    expect(await running(pool)).toBe(runningOnceAnswered);
    restart(pool, "node");
    await pool.advance(3);
    expect([requests, await running(pool), await standing(pool)]).toEqual([[asked], 1, []]);
  },
);

test("nothing follows a drain that was cancelled before the supervisor could be reached", async () => {
  const pool = await simulate({ node: cores(1) });
  await pool.order(drain("node", { onCompletion: "exit" }));
  await pool.order(lift("drain", "node"));
  expect(await linkSupervisor(pool)).toEqual([]);
});

test("a quarantine takes back a job that was sent to a frozen machine and has not started", async () => {
  const pool = await simulate({ sick: cores(1), well: cores(2) });
  pool.freeze("sick", 20);
  await pool.queue(1, { Rank: expr('TARGET.Machine == "sick"') });
  await pool.advance(10);
  expect(await pool.jobValues("RemoteHost")).toEqual(["slot1_1@sick"]);
  await pool.order(quarantine("sick"));
  await pool.advance(1);
  expect(pool.startsOn("well")).toEqual(["1.0"]);
  expect((await pool.call({ kind: "whyMachine", machine: "sick" })).details.join()).toMatch(
    /Nothing has been heard.*0 jobs on 0 of.*yet to kill what is left of 1 job/,
  );
  await pool.advance(15);
  expect(pool.computers.get("sick").living).toEqual([]);
});

test("quarantine with requeue moves a frozen machine's jobs at once, and the stale copies die when it wakes", async () => {
  const pool = await simulate({ sick: cores(2), well: cores(8) });
  await pool.queue(2, { RunsForSeconds: 50 });
  pool.network.isolate("sick");
  expect((await pool.order(quarantine("sick", true))).requeued).toHaveLength(2);
  await pool.advance(1);
  expect(pool.startsOn("well")).toEqual(["1.0", "1.1"]);

  pool.network.rejoin("sick");
  await pool.advance(5);
  expect(pool.computers.get("sick").living).toEqual([]);
  await pool.advance(60);
  expect(await pool.pastValues("NumJobCompletions")).toEqual([1, 1]);
});

test("a machine that has gone can be quarantined, a misspelt one gets a suggestion, and a user can do neither", async () => {
  const pool = await simulate({ "node7.example.org": cores(1) });
  pool.crash("node7.example.org");
  restart(pool, "manager");
  await pool.order(quarantine("node7"));
  await expect(pool.order(quarantine("noed7"))).rejects.toThrow("did you mean node7?");
  await expect(pool.call(lift("quarantine", "node7"))).rejects.toThrow("no ADMINISTRATOR access");

  await pool.queue(1);
  expect((await pool.why(1)).details).toEqual(["node7.example.org is away, and quarantined by admin (out of swap)."]);

  pool.start("node7.example.org");
  await pool.advance(1);
  expect([await running(pool), await pool.slotValues("QuarantineReason")]).toEqual([0, ["out of swap"]]);
});

test("SUSPEND, CONTINUE and PREEMPT follow the machine's policy, also after the agent has restarted", async () => {
  const policy = `WANT_SUSPEND = true
    SUSPEND = time() - JobStart > 10 && time() - JobStart < 15 || time() - JobStart > 60
    CONTINUE = time() - EnteredCurrentActivity >= 20 && time() - JobStart < 60
    PREEMPT = Activity == "Suspended" && time() - EnteredCurrentActivity > 30`;
  const pool = await simulate({ desk: cores(1, policy) });
  await pool.queue(1);
  await pool.advance(15);
  expect([await pool.jobValues("JobStatus"), pool.computers.get("desk").living[0].isSuspended]).toEqual([[7], true]);
  await pool.advance(30);
  expect(await pool.jobValues("CumulativeSuspensionTime", "JobStatus == 2")).toEqual([20]);
  restart(pool, "desk");
  await pool.advance(50);
  expect(pool.story()).toEqual(["submit", "execute", "suspended", "unsuspended", "suspended", "evicted", "execute"]);
  expect(pool.disk.logs.get("/ann.log").at(-2).reason).toBe("PREEMPT is true in slot1_1@desk");
});

test("WANT_HOLD holds a preempted job, and KILL cuts its grace short", async () => {
  const policy = `PREEMPT = TotalJobRunTime > 5\nWANT_HOLD = true\nWANT_HOLD_REASON = "too slow"\nWANT_HOLD_SUBCODE = 7
    KILL = time() - EnteredCurrentActivity > 3`;
  const pool = await simulate({ node: cores(1, policy) });
  await pool.queue(1, { StopsInSeconds: 500 });
  await pool.advance(13);
  expect(await pool.jobValues("HoldReason", "HoldReasonCode == 21 && HoldReasonSubCode == 7")).toEqual([
    "Error from slot1_1@node: too slow",
  ]);
});

test.each([
  [{ availableMemoryMiB: 10 }, "short of memory"],
  [{ memoryStallPercent: 80 }, "memory pressure"],
  [{ freeDiskKiB: 100 }, "short of scratch disk"],
  [{ freeSpoolKiB: 100 }, "cannot record runs"],
])("a machine with %j starts nothing, says why, and recovers", async (trouble, phrase) => {
  const pool = await simulate({ node: cores(1) });
  const computer = pool.computers.get("node");
  const { health } = computer;
  computer.health = { ...health, ...trouble };
  await pool.advance(2);
  await pool.queue(1);
  expect((await pool.why(1)).summary).toContain(phrase);
  expect((await pool.call({ kind: "whyMachine", machine: "node" })).summary).toContain(phrase);

  computer.health = health;
  await pool.advance(2);
  expect(await running(pool)).toBe(1);
});

test("a black hole is quarantined with the evidence, and tried again later", async () => {
  const pool = await simulate({ hole: cores(1), good: cores(2) }, "KUNTUR_AUTO_QUARANTINE_SECONDS = 100");
  pool.computers.get("hole").isBroken = true;
  await pool.queue(60, { RunsForSeconds: 0.02, ExitsWith: 0 });
  await pool.advance(5);
  expect(await standing(pool)).toMatchObject([
    { machine: "hole", reason: expect.stringMatching(/1[01] jobs in a row .* ran on good.*status 127/) },
  ]);

  pool.computers.get("hole").isBroken = false;
  await pool.advance(100);
  await pool.queue(3);
  expect([await standing(pool), await running(pool)]).toEqual([[], 3]);
});

test("a black hole pauses while the jobs elsewhere are still starting up, rather than swallow the queue", async () => {
  const pool = await simulate({ hole: cores(1), good: cores(2) });
  pool.computers.get("hole").isBroken = true;
  await pool.queue(60, { RunsForSeconds: 600 });
  await pool.advance(5);
  expect((await pool.call({ kind: "whyMachine", machine: "hole" })).summary).toContain("pausing");
  await pool.advance(7);
  expect(await standing(pool)).toMatchObject([{ machine: "hole" }]);
  expect(pool.startsOn("hole").length).toBeLessThanOrEqual(11);
});

test("a machine that cannot begin any job is quarantined, and costs none of them", async () => {
  const pool = await simulate({ hole: cores(1), good: cores(2) });
  pool.computers.get("hole").hasNoScratch = true;
  await pool.queue(12, { RunsForSeconds: 1, ExitsWith: 0 });
  await pool.advance(8);
  expect(await standing(pool)).toMatchObject([
    { machine: "hole", reason: expect.stringContaining("EXECUTE cannot be written") },
  ]);
  expect(await pool.pastValues("ExitCode")).toEqual(Array(12).fill(0));
});

test.each([
  ["all fail", () => 1],
  ["fail from the middle on", (proc) => Number(proc >= 40)],
  ["fail in long runs", (proc) => Number(proc % 40 >= 8)],
])("a user's jobs that %s get no machine quarantined", async (_how, exitOf) => {
  const pool = await simulate({ a: cores(1), b: cores(1), c: cores(1) });
  await pool.queue(
    Array.from({ length: 120 }, (_, proc) => ({ ExitsWith: exitOf(proc) })),
    { RunsForSeconds: 0.1 },
  );
  await pool.advance(15);
  expect([await standing(pool), (await pool.pastValues("ProcId")).length]).toEqual([[], 120]);
});

test("machines that wake from a freeze while out of memory are quarantined, up to the ceiling", async () => {
  const pool = await simulate({ a: cores(1), b: cores(1), c: cores(1) });
  for (const name of ["a", "b"]) pool.computers.get(name).health.availableMemoryMiB = 5;
  await pool.advance(2);
  for (const name of ["a", "b", "c"]) pool.freeze(name, 45);
  await pool.advance(60);
  expect(await standing(pool)).toMatchObject([
    { author: "the watchdog", reason: expect.stringMatching(/froze for 4\d s .* short of memory/) },
  ]);
});

test("the defragmenter drains the cheapest machine at its rate, and the wide job gets it", async () => {
  const config =
    "DAEMON_LIST = $(DAEMON_LIST) DEFRAG\nDEFRAG_DRAINING_MACHINES_PER_HOUR = 1\nDEFRAG_MAX_WHOLE_MACHINES = 1";
  const pool = await simulate({ a: cores(4, "MAXJOBRETIREMENTTIME = 9000"), b: cores(4) }, config);
  pool.manager.switchOff(["DEFRAG"]);
  await pool.queue(8);
  await pool.queue(1, { RequestCpus: 4 }, "bob");
  pool.manager.switchOff([]);
  await pool.advance(60);
  expect(await pool.jobValues("RemoteHost", 'Owner == "bob"')).toEqual(["slot1_1@b"]);
  expect((await pool.call({ kind: "queryOrders", withEnded: true })).rows).toMatchObject([
    { machine: "b", author: "the defragmenter", ended: {} },
  ]);
});

test.each(seeds("1-15"))(
  "seed %i: random orders hold through restarts and freezes, and every drain completes",
  async (seed) => {
    const machines = {
      a: cores(6, "MAXJOBRETIREMENTTIME = 15\nMachineMaxVacateTime = 5"),
      b: cores(3, "NUM_SLOTS = 3"),
      c: cores(2),
    };
    const pool = await simulate(machines, "", { seed });
    const { random, clock } = pool;
    const job = () => ({
      RequestCpus: random.pick([1, 1, 2]),
      RunsForSeconds: random.between(1, 40),
      StopsInSeconds: random.between(0, 8),
    });
    await pool.queue(Array.from({ length: 40 }, job), { JobLeaseDuration: 30 });
    const orders = [
      (name) => cap(name, random.between(0, 4)),
      (name) => cap(name, 1, { fromMs: clock.nowMs() + 20_000, untilMs: clock.nowMs() + 90_000 }),
      (name) =>
        drain(name, {
          speed: random.pick(["graceful", "quick", "fast"]),
          onCompletion: random.pick(["nothing", "resume"]),
        }),
      (name) => drain(name, { start: "TARGET.RequestCpus == 1" }),
      (name) => quarantine(name, random.next() < 0.5),
      (name) => lift(random.pick(["drain", "cap", "quarantine"]), name),
      (name) => lift(random.pick(["drain", "cap", "quarantine"]), name),
    ];
    const give = (request) =>
      pool.ask("admin", request).catch((error) => error.code === "already-draining" || Promise.reject(error));
    for (let count = 0; count < 25; count++) {
      clock.after(random.between(0, 80_000), () => pool.track(give(random.pick(orders)(random.pick(["a", "b", "c"])))));
    }

    await runWithFaults(pool, ["crash", "cutLinks", "isolateMachine", "freezeMachine"], 90);
    await pool.advance(120);
    expect((await standing(pool)).filter(({ kind, completedAtMs }) => kind === "drain" && !completedAtMs)).toEqual([]);

    for (const kind of ["drain", "cap", "quarantine"])
      for (const name of ["a", "b", "c"]) await pool.order(lift(kind, name));
    expect(await pool.runUntil(() => pool.store.past.length === 40, 600)).toBe(true);
  },
);
