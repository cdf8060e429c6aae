import { expect, test } from "vitest";
import { expr, LEISURELY, simulate } from "../support/simulation.ts";

const cores = (count, more = "") => `NUM_CPUS = ${count}\nMEMORY = 65536\n${more}`;

test.each([
  [
    "NEGOTIATOR_SLOT_CONSTRAINT = false",
    {},
    "matches no machine, since NEGOTIATOR_SLOT_CONSTRAINT leaves the machine out; ask the pool's administrator",
    ["NEGOTIATOR_SLOT_CONSTRAINT"],
  ],
  [
    "NEGOTIATOR_JOB_CONSTRAINT = false",
    {},
    "NEGOTIATOR_JOB_CONSTRAINT leaves this job out",
    ["NEGOTIATOR_JOB_CONSTRAINT"],
  ],
  [
    "GROUP_NAMES = g\nGROUP_QUOTA_g = 2",
    { AccountingGroup: "g.u", RequestCpus: 3 },
    "a weight of 3, and the group g has a quota of 2 and takes no surplus; ask for less",
    ["GROUP_QUOTA_g", "GROUP_ACCEPT_SURPLUS_g"],
  ],
  [
    "X_LIMIT = 1",
    { ConcurrencyLimits: "x:2" },
    "2 of the concurrency limit x, which is 1 in all; ask for less",
    ["X_LIMIT"],
  ],
  ["", { RequestCpus: 9 }, "fits no machine now: 2 machines that meet its requirements are too small", undefined],
])("with %j, a job that will never start is told so", async (config, job, words, knobs) => {
  const pool = await simulate({ a: cores(4), b: cores(4) }, config);
  await pool.queue(1, job);
  const { summary, fallAway } = await pool.why(1);
  expect([summary, fallAway.map((reason) => reason.knobs)]).toEqual([expect.stringContaining(words), [knobs]]);
});

test("requirements that only other jobs make false are told apart", async () => {
  const pool = await simulate({ node: cores(4) });
  await pool.queue(2);
  await pool.queue(1, { Requirements: expr("TARGET.Cpus >= 4") });
  expect((await pool.why(2)).summary).toContain(
    "node is unsuitable as long as other jobs hold a part: the job requires",
  );
});

test("retirement is not blamed where enough jobs have none", async () => {
  const config =
    "PREEMPTION_REQUIREMENTS = true\nNEGOTIATOR_CONSIDER_EARLY_PREEMPTION = true\nPREEMPTION_RANK = -DSlotId";
  const pool = await simulate({ node: cores(3, "MAXJOBRETIREMENTTIME = TARGET.Shield") }, config);
  await pool.setAccount("ann", "factor", 1e6);
  await pool.queue([{ Shield: 1000 }, {}, {}]);
  await pool.queue(1, { RequestCpus: 2 }, "bob");
  expect((await pool.why(2)).fallAway[0].knobs).toEqual(["ALLOW_PSLOT_PREEMPTION"]);
});

test("in a large pool, preemption is looked into on the first machines only, and the answer says so", async () => {
  const pool = await simulate({ a: cores(520, "MEMORY = 66560"), b: cores(520, "MEMORY = 66560"), c: cores(2) }, "", {
    timing: LEISURELY,
  });
  await pool.queue(1042, { RequestMemory: 1, RequestDisk: 1 });
  const { machines, fallAway, details } = await pool.why(await pool.queue(1, {}, "bob"));
  expect([machines, fallAway.reduce((sum, { machines }) => sum + machines, 0)]).toEqual([3, 3]);
  expect(details).toContain("Preemption was looked into for 2 of the 3 busy slots that suit it.");
});

test.each([
  [1, [expect.stringContaining("in the dynamic slot that it would get, the machine requires MY.Cpus >= 2")]],
  [2, []],
  [5, [expect.stringContaining("request_cpus is 5, but no machine has a slot with more than 4")]],
])(
  "with START = MY.Cpus >= 2, a submit for %i cores is warned only if it cannot run",
  async (RequestCpus, expected) => {
    const pool = await simulate({ node: "NUM_CPUS = 4\nSTART = MY.Cpus >= 2" });
    const { cluster: id } = await pool.call({ kind: "reserveCluster" });
    const template = { Requirements: true, RequestCpus, RequestMemory: 128, RequestDisk: 1024, RunsForSeconds: 60 };
    const { warnings = [] } = await pool.call({
      kind: "submit",
      clusters: [{ id, template, stagedCount: 0, jobs: [{}] }],
    });
    expect(warnings).toEqual(expected);
  },
);
