import { expect, test } from "vitest";
import { publicAd } from "../../src/core/queue/secrets.ts";
import { ClassAd } from "../../src/languages/classad/index.ts";
import { expr, LEISURELY, simulate } from "../support/simulation.ts";

const NODE = { node: "NUM_CPUS = 8\nMEMORY = 8192" };
const WHEN = { never: 0, always: 1, complete: 2, error: 3, start: 4 };

/** The simulated access point sends nothing, so every message stays in the store. */
async function rowsOf(pool, kind) {
  const rows = [];
  await pool.outcomeOf(pool.store.scan("notifications", (_key, row) => rows.push(row)));
  return rows.filter((row) => row.kind === kind);
}
const mailsOf = async (pool) => (await rowsOf(pool, "message")).map(({ notification }) => notification);
const subjectsOf = async (pool) => (await mailsOf(pool)).map(({ subject }) => subject.replace("[Condor] ", ""));

test("each value of notification picks its events", async () => {
  const pool = await simulate(NODE, "KUNTUR_MAIL_PER_CLUSTER = 100");
  const after = expr("JobStatus == 2");
  const fates = [
    {},
    { JobSuccessExitCode: 1 },
    { OnExitHold: true },
    { PeriodicRemove: after, RunsForSeconds: 99 },
    { JobStatus: 5 },
  ];
  for (const [name, JobNotification] of Object.entries(WHEN))
    await pool.queue(fates, { JobNotification, NotifyUser: name, RunsForSeconds: 1, ExitsWith: 0 });
  await pool.advance(60);
  const told = (await mailsOf(pool)).map(({ to, subject }) => `${to} ${subject.split(".")[1]}`);
  expect(told.toSorted()).toEqual([
    "always 0",
    "always 1",
    "always 2 put on hold",
    "always 3 removed",
    "complete 0",
    "complete 1",
    "error 1",
    "start 0",
    "start 1",
    "start 2",
    "start 3",
  ]);
});

test("a sweep sends a few mails and a summary, whose counts outlast the manager", async () => {
  const pool = await simulate(NODE);
  const jobs = Array.from({ length: 40 }, (_, proc) => (proc % 10 === 9 ? { JobSuccessExitCode: 1 } : {}));
  const cluster = await pool.queue(jobs, { JobNotification: WHEN.always, RunsForSeconds: 10, ExitsWith: 0 });
  await pool.advance(25);
  pool.crash("manager");
  pool.start("manager");
  await pool.advance(120);
  const subjects = await subjectsOf(pool);
  expect(subjects.slice(5)).toEqual([`Cluster ${cluster} has ended: 36 of 40 jobs succeeded, 4 failed`]);
  expect(await rowsOf(pool, "batch")).toEqual([]);
});

test("a summary comes once for holds, and once at the end even if that is a removal", async () => {
  const pool = await simulate(NODE);
  const template = {
    NotifySummary: true,
    ExitsWith: 0,
    JobNotification: WHEN.always,
    RunsForSeconds: 1,
    JobMaterializeLimit: 3,
  };
  const cluster = await pool.queue(
    [{}, { OnExitHold: true }, { OnExitHold: true }, { OnExitHold: true }, {}],
    template,
  );
  await pool.advance(30);
  await pool.act("remove", { cluster });
  await pool.advance(30);
  expect(await subjectsOf(pool)).toEqual([
    expect.stringMatching(/has a held job, \d+\.[12]$/),
    `Cluster ${cluster} has ended: 1 of 4 jobs succeeded, 3 removed`,
  ]);
});

test("many small submissions send so many mails an hour, and then a list", async () => {
  const pool = await simulate(NODE, "", { timing: LEISURELY });
  for (let count = 0; count < 30; count++)
    await pool.queue(1, { JobNotification: WHEN.complete, RunsForSeconds: 1, ExitsWith: 0 });
  await pool.advance(3 * 3600);
  expect((await subjectsOf(pool)).slice(20)).toEqual(["10 more notifications"]);
  expect(await rowsOf(pool, "mailbox")).toEqual([]);
});

test("a webhook's URL is its owner's secret", () => {
  expect(publicAd(ClassAd.fromRecord({ NotifyWebhook: "https://chat.test/key" })).has("NotifyWebhook")).toBe(false);
});
