import { describe, expect, test } from "vitest";
import { ClassAd, printValue } from "../../src/languages/classad/index.ts";
import { expr, simulate } from "../support/simulation.ts";

const cores = (count, more = "") => `NUM_CPUS = ${count}\nMEMORY = 65536\n${more}`;
const rowsOf = async (pool, request, user = "ann") => (await pool.call(request, user)).rows;
const queued = (pool, user) => rowsOf(pool, { kind: "queryJobs", selection: {} }, user);
const past = (pool, more = {}) => rowsOf(pool, { kind: "queryHistory", selection: {}, ...more });
const adsOf = (pool, type) => rowsOf(pool, { kind: "queryAds", type });
const countsIn = (field) => ClassAd.fromRecord({ field }).evaluate("field").toRecord();

describe("a job's machines", () => {
  test("are recorded newest first, so that its retries can avoid them", async () => {
    const pool = await simulate({ a: cores(1), b: cores(1), c: cores(1) });
    await pool.queue(1, {
      RunsForSeconds: 100,
      OnExitRemove: false,
      JobMachineAttrs: "Machine",
      JobMachineAttrsHistoryLength: 4,
      Requirements: expr("!member(TARGET.Machine, {MachineAttrMachine1, MachineAttrMachine2, MachineAttrMachine3})"),
    });
    await pool.advance(600);
    const [job] = await queued(pool);
    const machines = [0, 1, 2, 3].map((age) => job[`MachineAttrMachine${age}`]?.[0]);
    expect([job.JobStatus, job.NumJobStarts, job.MachineAttrCpus3, machines]).toEqual([1, 3, 1, ["c", "c", "b", "a"]]);
  });

  test("leave the attributes that the site names, and those that $$() reads, in the history", async () => {
    const machine = cores(
      4,
      "Speed = 1.5\nSTARTD_ATTRS = Speed\nSLOT_WEIGHT = 3 * Cpus\nMACHINE_RESOURCE_GPUs = G0 G1",
    );
    const pool = await simulate({ node: machine }, "SYSTEM_JOB_MACHINE_ATTRS = $(SYSTEM_JOB_MACHINE_ATTRS) Speed");
    await pool.queue(1, { RunsForSeconds: 5, RequestCpus: 2, RequestGPUs: 2, Pace: "at $$(Speed)" });
    await pool.advance(10);
    expect(await past(pool)).toMatchObject([
      {
        MachineAttrCpus0: 2,
        MachineAttrSlotWeight0: 6,
        MachineAttrSpeed0: 1.5,
        MATCH_EXP_Pace: "at 1.5",
        MATCH_Speed: 1.5,
        AssignedGPUs: "G0,G1",
        GPUsProvisioned: 2,
      },
    ]);
  });

  test("do not show its environment to others", async () => {
    const pool = await simulate({ node: cores(1) });
    await pool.queue(1, { Environment: "KEY=hunter2 HOST=$$(Machine)", Host: "$$(Machine)" });
    const shown = JSON.stringify(await queued(pool, "bob"));
    expect([shown.includes("MATCH_EXP_Host"), shown.includes("hunter2")]).toEqual([true, false]);
  });
});

test("TotalSlots counts the dynamic slots", async () => {
  const pool = await simulate({ node: cores(4) });
  await pool.queue(2);
  expect(await pool.slotValues("TotalSlots")).toEqual([3, 3, 3]);
});

test("an implied attribute is read by policies, constraints and projections, and is not stored", async () => {
  const pool = await simulate({ node: cores(1) }, "SYSTEM_PERIODIC_REMOVE = DiskUsage_RAW > 500");
  await pool.queue([{ DiskUsage: 400 }, { DiskUsage: 600 }]);
  await pool.advance(5);
  const selection = { constraint: "DiskUsage_RAW == 600" };
  expect(await past(pool, { selection, projection: ["diskusage_raw", "ResidentSetSize_RAW"] })).toEqual([
    { DiskUsage_RAW: 600, DiskUsage: 600 },
  ]);
  const { ad } = pool.manager.context.queue.job({ cluster: 1, proc: 0 });
  expect([ad.number("MachineAttrCpus0"), ad.lists("MachineAttrCpus0")]).toEqual([1, false]);
});

test("holds and evictions are counted by reason, and the durations are those of the last run that ended", async () => {
  const pool = await simulate({ node: cores(1) });
  const cluster = await pool.queue(1, { RunsForSeconds: 300, JobStatus: 5, HoldReasonCode: 15 });
  expect(countsIn((await queued(pool))[0].NumHoldsByReason)).toEqual({ SubmittedOnHold: 1 });
  for (const [action, seconds] of [
    ["release", 100],
    ["hold", 5],
    ["release", 50],
    ["vacate", 20],
  ]) {
    await pool.act(action, { cluster });
    await pool.advance(seconds);
  }
  const [running] = await queued(pool);
  expect(running).toMatchObject({ JobStatus: 2, NumHolds: 2, VacateReasonCode: 1004, ActivationDuration: 50 });
  await pool.order({ kind: "vacate", machines: { name: "node" }, fast: false });
  await pool.advance(400);
  const [job] = await past(pool);
  expect([countsIn(job.NumHoldsByReason), countsIn(job.NumVacatesByReason), job.ActivationExecutionDuration]).toEqual([
    { SubmittedOnHold: 1, UserRequest: 1 },
    { UserRequest: 1, UserVacateJob: 1, StartdVacateCommand: 1 },
    300,
  ]);
});

test.each([
  ["rank", 'RANK = Owner == "bob"', "", 1018, [1, 0]],
  ["priority", "", "PREEMPTION_REQUIREMENTS = true", 1019, [0, 1]],
])("a preemption by %s shows in the job and the slot", async (_name, machine, config, code, counts) => {
  const pool = await simulate({ node: cores(1, machine) }, `${config}\nALLOW_PSLOT_PREEMPTION = true`);
  await pool.setAccount("ann", "factor", 1e6);
  await pool.queue(1);
  await pool.queue(1, {}, "bob");
  await pool.advance(30);
  const [slot] = await adsOf(pool, "Machine");
  expect([
    await pool.jobValues("VacateReasonCode"),
    [slot.JobRankPreemptions, slot.JobUserPrioPreemptions],
    [slot.JobPreemptions, slot.JobStarts],
  ]).toEqual([[code, undefined], counts, [1, 2]]);
});

test("the daemons' ads count jobs, slots and matches", async () => {
  const pool = await simulate({ node: cores(4) });
  await pool.queue(2, { RunsForSeconds: 1 });
  await pool.advance(12);
  await pool.queue([{}, { RequestCpus: 3 }, { RequestCpus: 5 }, {}], { RequestCpus: 1 });
  await pool.queue(1, { JobUniverse: 7, Requirements: false });
  let matches = 0;
  for (let step = 0; step < 7; step++) {
    matches = Math.max(matches, (await adsOf(pool, "Negotiator"))[0].LastNegotiationCycleMatches0);
    await pool.advance(1);
  }
  expect(matches).toBe(2);
  expect(await adsOf(pool, "Scheduler")).toMatchObject([
    {
      TotalRunningJobs: 2,
      TotalIdleJobs: 2,
      TotalSchedulerJobsIdle: 1,
      JobsSubmitted: 7,
      JobsStarted: 4,
      JobsCompleted: 2,
    },
  ]);
  const [submitter] = await adsOf(pool, "Submitter");
  expect(submitter).toMatchObject({ IdleJobs: 2, SchedulerJobsIdle: 1, WeightedIdleJobs: 6 });
  expect(printValue(ClassAd.fromRecord(submitter).evaluate("WeightedRunningJobs"))).toBe("4.0");
  expect(await adsOf(pool, "Collector")).toMatchObject([
    { HostsTotal: 3, HostsClaimed: 2, RunningJobs: 2, IdleJobs: 2 },
  ]);
});
