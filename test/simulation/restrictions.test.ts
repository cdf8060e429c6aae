import { expect, test } from "vitest";
import { configFromText } from "../../src/languages/config/index.ts";
import { classAdEnvironment } from "../../src/os/config.ts";
import { expr, simulate } from "../support/simulation.ts";

const NODES = { a: "NUM_CPUS = 4\nMEMORY = 4096", b: "NUM_CPUS = 4\nMEMORY = 4096" };
const hosts = async (pool, constraint = "true") =>
  (await pool.jobValues("RemoteHost", constraint)).map((name) => name?.split("@")[1]);
const running = async (pool, owner) => (await pool.jobValues("ProcId", `JobStatus == 2 && Owner == "${owner}"`)).length;

test("START_VANILLA_UNIVERSE tells jobs and slots apart, and why names it", async () => {
  const pool = await simulate(NODES, 'START_VANILLA_UNIVERSE = JOB.Site == SLOT.Machine || JOB.Site == "SLOT.any"');
  const cluster = await pool.queue([{ Site: "c" }, { Site: "b" }, { Site: "a" }, {}, { Site: "b" }]);
  expect(await hosts(pool)).toEqual([undefined, "b", "a", undefined, "b"]);
  expect((await pool.why(cluster)).summary).toMatch(
    /matches no machine, since .*START_VANILLA_UNIVERSE is not true: JOB.Site/,
  );
  expect(await hosts(pool, `ClusterId == ${await pool.queue(1, { Site: "SLOT.any" })}`)).toEqual([expect.any(String)]);

  pool.crash("manager");
  pool.start("manager");
  await pool.advance(10);
  expect(await running(pool, "ann")).toBe(4);
});

test("START_VANILLA_UNIVERSE counts each owner's jobs at every start", async () => {
  const pool = await simulate(NODES, "START_VANILLA_UNIVERSE = OWNER.JobsRunning < 2 && SCHEDD.TotalRunningJobs < 5");
  const cluster = await pool.queue(3);
  await pool.queue(3, {}, "bob");
  await pool.queue(3, {}, "cy");
  expect([await running(pool, "ann"), await running(pool, "bob"), await running(pool, "cy")]).toEqual([2, 2, 1]);
  expect((await pool.why(cluster, 2)).summary).toMatch(
    /waits because .*\(OWNER.JobsRunning is 2, SCHEDD.TotalRunningJobs is 5\)/,
  );

  await pool.act("remove", { owner: "cy" }, "cy");
  await pool.act("remove", { cluster, proc: 0 });
  await pool.advance(3);
  expect([await running(pool, "ann"), await running(pool, "bob")]).toEqual([2, 2]);
});

test("NEGOTIATOR_SUBMITTER_CONSTRAINT leaves submitters out", async () => {
  const pool = await simulate(
    NODES,
    'NEGOTIATOR_SUBMITTER_CONSTRAINT = Name != "ann@pool.test" && ScheddName == "access"',
  );
  const cluster = await pool.queue(1);
  await pool.queue(1, {}, "bob");
  expect(await pool.jobValues("JobStatus")).toEqual([1, 2]);
  expect((await pool.why(cluster)).summary).toContain("NEGOTIATOR_SUBMITTER_CONSTRAINT leaves the job's submitter out");
  const counting = pool.configOf("manager", "NEGOTIATOR_SUBMITTER_CONSTRAINT = RunningJobs < 5");
  expect(() => pool.manager.reconfigure(counting)).toThrow("START_VANILLA_UNIVERSE");
});

test("what COLLECTOR_REQUIREMENTS turns away is neither listed nor matched", async () => {
  const pool = await simulate(NODES, 'COLLECTOR_REQUIREMENTS = TARGET.Machine =!= "a" && Name != "bob@pool.test"');
  const cluster = await pool.queue(5);
  const bobs = await pool.queue(1, {}, "bob");
  expect(await hosts(pool)).toEqual(["b", "b", "b", "b", undefined, undefined]);
  expect(new Set(await pool.slotValues("Machine"))).toEqual(new Set(["b"]));
  expect((await pool.why(cluster, 4)).fallAway[0]).toMatchObject({ example: "a", knobs: ["COLLECTOR_REQUIREMENTS"] });
  expect((await pool.why(bobs)).summary).toContain("COLLECTOR_REQUIREMENTS turns the ad of the job's submitter away");
  const advertise = (Machine) => pool.order({ kind: "advertise", type: "Generic", ads: [{ Name: "x", Machine }] });
  await expect(advertise("a")).rejects.toThrow("COLLECTOR_REQUIREMENTS");
  await advertise("b");
});

test.each([
  ["START_VANILLA_UNIVERSE", "JOB.Site == 1"],
  ["NEGOTIATOR_SUBMITTER_CONSTRAINT", 'Name == "bob@pool.test"'],
  ["NEGOTIATOR_JOB_CONSTRAINT", "Site == 1"],
  ["NEGOTIATOR_SLOT_CONSTRAINT", "false"],
  ["COLLECTOR_REQUIREMENTS", 'MyType != "Machine"'],
  ["COLLECTOR_REQUIREMENTS", 'MyType != "Submitter"'],
])("a submission warns in the words of why that %s = %s keeps it out", async (knob, value) => {
  const pool = await simulate(NODES, `${knob} = ${value}`);
  const warningsFor = async (more) => {
    const { cluster: id } = await pool.call({ kind: "reserveCluster" });
    const template = { Requirements: true, RequestCpus: 1, RequestMemory: 128, RequestDisk: 1024, ...more };
    return (await pool.call({ kind: "submit", clusters: [{ id, template, stagedCount: 0, jobs: [{}] }] })).warnings;
  };
  const warnings = await warningsFor({});
  const [{ reason }] = (await pool.why(1)).fallAway;
  expect(reason).toContain(knob);
  expect(warnings).toEqual([`job 1.0 is queued, but cannot start in this pool as it is now: ${reason}`]);
  expect(await warningsFor({ JobUniverse: 12 })).toEqual([]);
});

test("why tells of a machine that keeps refusing a job, until the job has run", async () => {
  const pool = await simulate({ a: NODES.a });
  pool.computers.get("a").hasNoScratch = true;
  const cluster = await pool.queue(1);
  await pool.runUntil(() => pool.manager.context.queue.job({ cluster, proc: 0 }).ad.number("NumJobMatches") > 2, 5);
  await pool.advance(0.05);
  expect(await pool.why(cluster)).toMatchObject({
    canRun: false,
    summary: expect.stringContaining("the machine has just refused it"),
    details: expect.arrayContaining(["A machine refused to start it: EXECUTE cannot be written."]),
  });
  pool.computers.get("a").hasNoScratch = false;
  await pool.advance(30);
  await pool.act("hold", { cluster });
  await pool.advance(5);
  expect([await pool.jobValues("NumJobStarts"), await pool.jobValues("LastRejMatchReason")]).toEqual([
    [1],
    [undefined],
  ]);
});

test("with STARTD_SLOT_ATTRS, one slot's START follows another slot", async () => {
  const slots = "NUM_CPUS = 2\nMEMORY = 1024\nuse FEATURE : StaticSlots\nSTARTD_SLOT_ATTRS = State, RemoteOwner";
  const pool = await simulate({ a: `${slots}\nSLOT2_START = slot1_State == "Unclaimed"` });
  const first = await pool.queue(1, { Requirements: expr("SlotID == 1") });
  await pool.queue(1);
  expect(await pool.slotValues("slot1_RemoteOwner")).toEqual(["ann@pool.test", "ann@pool.test"]);
  expect(await pool.jobValues("JobStatus")).toEqual([2, 1]);
  await pool.act("hold", { cluster: first + 1 });
  await pool.act("remove", { cluster: first });
  await pool.queue(1, { Requirements: expr("SlotID == 2") });
  await pool.advance(1);
  expect(await pool.slotValues("slot2_State")).toEqual(["Claimed", "Claimed"]);
});

test("a machine without job networking takes only jobs that agree, and MAX_NUM_CPUS caps its cores", async () => {
  const pool = await simulate({ a: "DETECTED_CPUS = 8\nMAX_NUM_CPUS = 3\nMEMORY = 1024\nNO_JOB_NETWORKING = true" });
  const cluster = await pool.queue([{}, { WantJobNetworking: false }]);
  expect(await pool.jobValues("JobStatus")).toEqual([1, 2]);
  expect((await pool.why(cluster)).summary).toContain("WantJobNetworking");
  expect(await pool.slotValues("TotalSlotCpus", "PartitionableSlot")).toEqual([3]);
});

test("SYSTEM_MAX_RELEASES binds users and policies, but not a queue super user", async () => {
  const pool = await simulate(NODES, "SYSTEM_MAX_RELEASES = 2\nQUEUE_SUPER_USERS = admin");
  const cluster = await pool.queue(1, { Requirements: false, NumHolds: -100 });
  const cycle = async () => {
    await pool.act("hold", { cluster });
    return pool.act("release", { cluster });
  };
  expect([await cycle(), await cycle(), await cycle()]).toMatchObject([
    { done: 1 },
    { done: 1 },
    { done: 0, denied: 1, refusal: expect.stringContaining("SYSTEM_MAX_RELEASES is 2") },
  ]);
  await expect(pool.call({ kind: "editJobs", selection: {}, set: { NumHolds: 0 } })).rejects.toThrow("NumHolds");
  expect((await pool.why(cluster)).summary).toContain("a queue super user's condor_release");
  expect((await pool.why(cluster)).details.join()).toContain("held 3 times. SYSTEM_MAX_RELEASES");
  expect(await pool.act("release", { cluster }, "admin")).toMatchObject({ done: 1 });

  const looping = await pool.queue(1, { PeriodicHold: expr("JobStatus != 5"), PeriodicRelease: true });
  await pool.advance(120);
  expect(await pool.jobValues("NumHolds", `ClusterId == ${looping} && JobStatus == 5`)).toEqual([2]);
});

test("secure attributes come only from transforms, and the SYSTEM_ lists lock attributes too", async () => {
  const lists =
    "SECURE_JOB_ATTRS = Tier\nSYSTEM_SECURE_JOB_ATTRS = Vip\nSYSTEM_IMMUTABLE_JOB_ATTRS = A\nSYSTEM_PROTECTED_JOB_ATTRS = B";
  const pool = await simulate(
    NODES,
    `${lists}\nQUEUE_SUPER_USERS = admin\nJOB_TRANSFORM_NAMES = T\nJOB_TRANSFORM_T = DEFAULT Tier 3`,
  );
  await pool.queue([{ vip: true }], { TIER: 1, A: 1, B: 1 });
  expect([await pool.jobValues("Tier"), await pool.jobValues("Vip")]).toEqual([[3], [undefined]]);
  const edit = (set, user) => pool.call({ kind: "editJobs", selection: {}, set }, user);
  await expect(edit({ tier: 1 })).rejects.toThrow('secure attribute "tier"');
  await expect(edit({ A: 2 }, "admin")).rejects.toThrow('immutable attribute "A"');
  await expect(edit({ B: 2 })).rejects.toThrow('protected attribute "B"');
  await edit({ B: 2 }, "admin");

  const strict = await simulate(NODES, `${lists}\nIGNORE_ATTEMPTS_TO_SET_SECURE_JOB_ATTRS = false`);
  await expect(strict.queue(1, { Tier: 1 })).rejects.toThrow('secure attribute "Tier"');
});

test("the limits on a cluster's size and on late materialization hold", async () => {
  const pool = await simulate(NODES, "SUBMIT_MAX_PROCS_IN_CLUSTER = 5\nMAX_MATERIALIZED_JOBS_PER_CLUSTER = 2");
  await expect(pool.queue(6)).rejects.toThrow("SUBMIT_MAX_PROCS_IN_CLUSTER, which is 5");
  await pool.queue(5, { JobMaterializeMaxIdle: 4 });
  await pool.queue(3);
  expect(await pool.jobValues("ProcId")).toEqual([0, 1, 0, 1, 2]);

  const without = await simulate(NODES, "SCHEDD_ALLOW_LATE_MATERIALIZE = false");
  await expect(without.queue(2, { JobMaterializeLimit: 1 })).rejects.toThrow("SCHEDD_ALLOW_LATE_MATERIALIZE");
});

test("CLASSAD_ENABLE_USER_HOME hides home folders", () => {
  const homeOfRoot = (text) => classAdEnvironment(configFromText(text)).homeOf("root");
  expect(["", "CLASSAD_ENABLE_USER_HOME = false"].map(homeOfRoot)).toEqual([expect.stringMatching(/^\//), undefined]);
});
