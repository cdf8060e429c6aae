import { expect, test } from "vitest";
import { expr, LEISURELY, simulate } from "../support/simulation.ts";

const machine = (cores, memory = 65_536) => `NUM_CPUS = ${cores}\nMEMORY = ${memory}`;
const sumUp = (pool, cluster) => pool.call({ kind: "whyCluster", cluster });

test("a summary counts each job once, in the queue or the history", async () => {
  const pool = await simulate({ node: machine(16) });
  const quick = { RunsForSeconds: 5, ExitsWith: 0 };
  const [cluster] = [
    await pool.queue([
      quick,
      { ...quick, ExitsWith: 4, JobSuccessExitCode: 4 },
      { ...quick, ExitsWith: 4 },
      { NeedsMiB: 500, RunsForSeconds: 5 },
      { AllowedExecuteDuration: 20 },
      {},
      {},
      {},
      { RequestCpus: 99 },
    ]),
  ];
  await pool.act("remove", { cluster, proc: 5 });
  await pool.act("hold", { cluster, proc: 6 });
  await pool.advance(120);
  expect(await sumUp(pool, cluster)).toMatchObject({
    summary: "Cluster 1 has 9 jobs: 2 succeeded, 4 failed, 1 is running, 1 is waiting and 1 is held on request.",
    failures: [
      { kind: "exit", code: 4, example: "1.2" },
      { kind: "hold", code: 34, example: "1.3" },
      { kind: "hold", code: 47, example: "1.4" },
      { kind: "removal", cause: "removed: test (by user ann)" },
    ],
    firstWaiting: "1.8",
    command: "kuntur retry 1 --memory 256MB --time 40s",
  });
});

test("a summary reads past one page of the history, and counts jobs that wait to be materialized", async () => {
  const pool = await simulate({ node: machine(1) });
  const jobs = Array.from({ length: 1110 }, (_, proc) =>
    proc < 1100 ? { IsNoopJob: true, NoopJobExitCode: proc % 2 } : {},
  );
  await pool.queue(jobs, { JobMaterializeLimit: 5, UserLog: "" });
  await pool.advance(60);
  expect(await sumUp(pool, 1)).toMatchObject({ succeeded: 550, failed: 550, running: 1, waiting: 9, unknown: 0 });
});

test("jobs may be retried one by one, and outlast the manager", async () => {
  const pool = await simulate({ node: machine(4) });
  await pool.queue([{}, { ExitsWith: 0 }, {}, {}], { RunsForSeconds: 5, ExitsWith: 1, Environment: "" });
  await pool.advance(60);
  for (const proc of [2, 3, 0])
    await pool.call({ kind: "retryJobs", cluster: 1, procs: [proc], set: { RequestCpus: 99 } });
  pool.crash("manager");
  pool.start("manager");
  await pool.advance(60);
  expect(await sumUp(pool, 1)).toMatchObject({ succeeded: 1, failed: 0, waiting: 3, retried: 3 });
  await pool.call({
    kind: "editJobs",
    selection: { targets: [{ cluster: 1 }] },
    set: { RequestCpus: 1, ExitsWith: 0 },
  });
  await pool.advance(60);
  expect(await sumUp(pool, 1)).toMatchObject({ succeeded: 4, mended: 3 });
  expect(pool.story().filter((kind) => kind === "submit")).toHaveLength(7);
});

test("retried jobs that wait to be materialized end with one record each", async () => {
  const pool = await simulate({ node: machine(4) });
  await pool.queue(4, { RunsForSeconds: 5, ExitsWith: 1, JobMaterializeLimit: 1, Environment: "" });
  await pool.advance(60);
  await pool.call({ kind: "retryJobs", cluster: 1, set: {} });
  await pool.advance(60);
  expect(await pool.pastValues("KunturRetries")).toEqual([1, 1, 1, 1]);
});

test("a retry changes nothing if the jobs' output cannot be saved", async () => {
  // The simulated access point never answers a request for files.
  const pool = await simulate({ node: machine(4) });
  await pool.queue(1, { RunsForSeconds: 5, ExitsWith: 1, Environment: "", Err: "err" });
  await pool.advance(60);
  await expect(pool.call({ kind: "retryJobs", cluster: 1, set: {} })).rejects.toThrow("no job was retried");
  expect(await pool.pastValues("ExitCode")).toEqual([1]);
});

test("a DAG is not retried, whatever program runs it", async () => {
  const pool = await simulate({ node: machine(4) });
  await pool.queue(1, { RunsForSeconds: 5, ExitsWith: 1, Environment: "", DAG_NodesTotal: 2 });
  await pool.advance(60);
  await expect(pool.call({ kind: "retryJobs", cluster: 1, set: {} })).rejects.toThrow("it belongs to a DAG");
});

test("a retry warns of jobs that were removed before they were materialized", async () => {
  const pool = await simulate({ node: machine(4) });
  await pool.queue(4, { JobMaterializeLimit: 1, TotalSubmitProcs: 4, Environment: "" });
  await pool.act("remove", { cluster: 1 });
  await pool.advance(60);
  expect(await pool.call({ kind: "retryJobs", cluster: 1, set: {} })).toMatchObject({
    procs: [0],
    warnings: [expect.stringContaining("3 jobs that cannot be retried")],
  });
});

test.each([
  [{ RequestMemory: 9000 }, "RequestMemory 8000"],
  [{ RequestCpus: 6, RequestMemory: 5000 }, "RequestCpus 4"],
  [{ RequestCpus: 20 }, "RequestCpus 16"],
  [{ Requirements: expr('TARGET.Cpus > 0 && TARGET.Site == "moon"') }, "Requirements '(TARGET.Cpus > 0)'"],
  [{ Requirements: expr('TARGET.Arch == "none"') }, undefined],
  [{ RequestGPUs: 1 }, undefined],
])("a job with %j is offered the edit %s", async (job, words) => {
  const pool = await simulate({ wide: machine(16, 2048), tall: machine(4, 8000) });
  await pool.queue(1, job);
  const { command } = await pool.why(1);
  expect(command).toBe(words && `condor_qedit 1.0 ${words}`);
  if (!words) return;
  const [, name, value] = /^(\w+) '?(.*?)'?$/.exec(words);
  await pool.call({ kind: "editJobs", selection: { targets: [{ cluster: 1 }] }, set: { [name]: expr(value) } });
  await pool.advance(1);
  expect((await pool.why(1)).state).toBe("running");
});

test("a job that is too large is told the largest machine's size", async () => {
  const pool = await simulate({ wide: machine(16, 2048), tall: machine(4, 8000) });
  await pool.queue(1, { RequestMemory: 9000 });
  expect((await pool.why(1)).details[0]).toMatch(
    /^The largest machine for it is tall.*, with 4 cores, 8000 MiB of memory/,
  );
});

test("the edit is also offered for the siblings that are too large", async () => {
  const pool = await simulate({ node: machine(4) });
  await pool.queue(2, { RequestCpus: 9 });
  expect((await pool.why(1)).details).toContain(
    "For all such jobs of its cluster: condor_qedit 1 -constraint 'JobStatus == 1 && RequestCpus > 4' RequestCpus 4",
  );
});

test("a waiting job's start is foretold once the history has jobs like those ahead of it", async () => {
  const pool = await simulate({ node: machine(2) }, "", { timing: LEISURELY });
  await pool.queue(10, { RunsForSeconds: 600 });
  expect((await pool.why(1, 9)).startsInSeconds).toBeUndefined();
  await pool.advance(700);
  const { startsInSeconds, details } = await pool.why(1, 9);
  expect(details).toContain("Going by how long past jobs ran, it may start in about 28 min.");
  await pool.advance(startsInSeconds - 10);
  expect((await pool.why(1, 9)).state).toBe("waiting");
  await pool.advance(20);
  expect((await pool.why(1, 9)).state).toBe("running");
});
