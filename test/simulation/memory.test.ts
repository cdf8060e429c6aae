import { describe, expect, test } from "vitest";
import { attributesOf, expr, simulate } from "../support/simulation.ts";

const NODE = { node: "NUM_CPUS = 1\nMEMORY = 3000" };
const AUTO = { AutoRetryMemory: true, RunsForSeconds: 1 };
const sizesOn = (pool, machine = "node") =>
  pool.computers.get(machine).launched.map(({ slot }) => slot.number("Memory"));

describe("retry_request_memory", () => {
  test.each([
    ["retry_request_memory = 1 GB", [128, 1024]],
    ["retry_request_memory = 256, 512, 1 GB", [128, 256, 512, 1024]],
    ["retry_request_memory_max = 256", [128, 256]],
    ["retry_request_memory_increase = 256", [128, 384]],
    ["retry_request_memory_increase = RequestMemory * 4\nretry_request_memory_max = 1 GB", [128, 512, 1024]],
  ])("%j tries %j and then holds", async (commands, sizes) => {
    const pool = await simulate(NODE);
    await pool.queue(1, { ...AUTO, ...attributesOf(`request_memory = 128\n${commands}`), NeedsMiB: 2000 });
    await pool.advance(10);
    expect(sizesOn(pool)).toEqual(sizes);
    expect(await pool.jobValues("HoldReason")).toEqual([expect.stringContaining("has no larger size")]);
  });

  test("retry_request_disk follows the machine's policy for disk", async () => {
    const pool = await simulate(NODE, "use POLICY : HOLD_IF_DISK_EXCEEDED");
    await pool.queue(1, {
      ...attributesOf("retry_request_disk = 1 GB"),
      JobUniverse: 5,
      DiskUsage: 500_000,
      RunsForSeconds: 5,
    });
    await pool.advance(15);
    expect(await pool.pastValues("RequestDisk")).toEqual([2 ** 20]);
  });

  test("a job's own transform cannot change what its owner may not edit", async () => {
    const pool = await simulate(NODE, "PROTECTED_JOB_ATTRS = Tier");
    const own = { TransformOnEvict: "X", TransformBody_X: "SET RequestMemory 512\x1eSET Tier 1" };
    await pool.queue(1, { ...own, RunsForSeconds: 1, NeedsMiB: 200 });
    await pool.advance(5);
    expect(await pool.jobValues("HoldReason")).toEqual([expect.stringContaining('protected attribute "Tier"')]);
  });
});

describe("automatic memory", () => {
  test("doubles until the job fits, and says so in the log and in why", async () => {
    const pool = await simulate(NODE);
    const cluster = await pool.queue(1, { ...AUTO, NeedsMiB: 400 });
    await pool.advance(5);
    expect(pool.story()).toEqual(["submit", "execute", "evicted", "execute", "evicted", "execute", "terminated"]);
    expect(pool.disk.logs.get("/ann.log")[2].reason).toMatch(
      /limit of 128 MiB. It runs again with RequestMemory = 256/,
    );
    expect((await pool.why(cluster)).details.join()).toContain("RequestMemory = 512");
  });

  test.each([
    ["", {}, 128, "limit of 128 MiB"],
    ["KUNTUR_AUTO_RETRY_MEMORY = true", { AutoRetryMemory: false }, 128, "limit of 128 MiB"],
    ["KUNTUR_AUTO_RETRY_MEMORY = true", {}, 3000, "ceiling of 3000 MiB, the most that any machine"],
    ["PROTECTED_JOB_ATTRS = RequestMemory", AUTO, 128, "protected attribute"],
    ["KUNTUR_AUTO_RETRY_MEMORY_MAX = 384", AUTO, 384, "KUNTUR_AUTO_RETRY_MEMORY_MAX"],
    ["", attributesOf("auto_retry_memory = true\nauto_retry_memory_max = 1 GB"), 1024, "auto_retry_memory_max"],
    ["SUBMIT_REQUIREMENT_NAMES = Small\nSUBMIT_REQUIREMENT_Small = RequestMemory < 600", AUTO, 512, "Small not met"],
  ])("with %j and %j, a job is held at %d MiB", async (config, template, size, reason) => {
    const pool = await simulate({ ...NODE, unsuitable: "NUM_CPUS = 1\nMEMORY = 9000" }, config);
    const Requirements = expr('TARGET.Machine == "node"');
    await pool.queue(1, { ...template, Requirements, RunsForSeconds: 1, NeedsMiB: 5000 });
    await pool.advance(10);
    expect(sizesOn(pool).at(-1)).toBe(size);
    expect([await pool.jobValues("HoldReasonCode"), await pool.jobValues("HoldReason")]).toEqual([
      [34],
      [expect.stringContaining(reason)],
    ]);
  });

  test("siblings that asked the same learn from one failure, also those revealed after a restart", async () => {
    const pool = await simulate(NODE);
    const jobs = [{}, {}, { RequestMemory: 640 }, {}, {}];
    const cluster = await pool.queue(jobs, { ...AUTO, RunsForSeconds: 5, NeedsMiB: 200, JobMaterializeLimit: 3 });
    await pool.advance(6);
    expect(await pool.jobValues("RequestMemory")).toEqual([256, 256, 640]);
    pool.crash("manager");
    pool.start("manager");
    expect((await pool.why(cluster, 1)).details.join()).toContain("from 128 to 256 MiB, because job 1.0 ran out");
    await pool.advance(40);
    expect(sizesOn(pool)).toEqual([128, 256, 256, 640, 256, 256]);
  });

  test("a job that no size is enough for leaves its siblings as they were", async () => {
    const pool = await simulate(NODE);
    await pool.queue([{ NeedsMiB: 5000 }, {}], AUTO);
    await pool.advance(15);
    expect(sizesOn(pool)).toEqual([128, 256, 512, 1024, 2048, 3000, 128]);
  });

  test("a DAG's nodes follow its choice, and a node's retry begins where the node left off", async () => {
    const pool = await simulate(NODE);
    const DAGManJobId = await pool.queue(1, { AutoRetryMemory: true, Requirements: false });
    const node = async (DAGNodeName, NeedsMiB, user = "ann") => {
      await pool.queue(1, { DAGManJobId, DAGNodeName, NeedsMiB, RunsForSeconds: 1 }, user);
      await pool.advance(5);
    };
    await node("a", 400);
    pool.crash("manager");
    pool.start("manager");
    await node("a", 400);
    await node("b", 0);
    await node("a", 0, "bob");
    expect(sizesOn(pool)).toEqual([128, 256, 512, 512, 128, 128]);
  });

  test("a new manager waits for the site's rules before it raises a request", async () => {
    const pool = await simulate(
      NODE,
      "SUBMIT_REQUIREMENT_NAMES = Small\nSUBMIT_REQUIREMENT_Small = RequestMemory < 200",
    );
    await pool.queue(1, { ...AUTO, NeedsMiB: 200 });
    for (const role of ["access", "manager"]) pool.crash(role);
    for (const role of ["manager", "access"]) {
      pool.start(role);
      await pool.advance(5);
    }
    expect(await pool.jobValues("HoldReason")).toEqual([expect.stringContaining("Small not met")]);
  });
});

test.each([
  ["false", 3000],
  ["TARGET.RequestMemory > 3000", 8000],
])("beside a large machine with START = %s, the automatic ceiling is %i", async (start, ceiling) => {
  const pool = await simulate({ ...NODE, large: `NUM_CPUS = 1\nMEMORY = 8000\nSTART = ${start}` });
  await pool.queue(1, { ...AUTO, RequestMemory: 2048, NeedsMiB: 9000 });
  await pool.advance(20);
  expect(await pool.jobValues("HoldReason")).toEqual([expect.stringContaining(`the ceiling of ${ceiling} MiB`)]);
});
