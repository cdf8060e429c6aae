import { expect, test } from "vitest";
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
