import { expect, test } from "vitest";
import { type Attributes, adsText, runOffline, squeezed } from "../listing/offline.ts";

function job(ClusterId: number, ProcId: number, JobStatus: number, attributes: Attributes = {}): Attributes {
  const program = { Cmd: '"/bin/fit"', Args: '"-n 3"', JobPrio: 0, ImageSize: 2048, JobUniverse: 5 };
  return { ClusterId, ProcId, JobStatus, Owner: '"ana"', QDate: 86400, ServerTime: 90000, ...program, ...attributes };
}

const HELD = { JobBatchName: '"fits"', TotalSubmitProcs: 1, EnteredCurrentStatus: 86460, HoldReasonCode: 1 };
const JOBS = [
  job(1, 2, 2, { TotalSubmitProcs: 4, ShadowBday: 89900, RemoteWallClockTime: 20, RemoteHost: '"slot1@n1"' }),
  job(1, 3, 1, { TotalSubmitProcs: 4, RequestCpus: 2, RequestMemory: 512, NumJobStarts: 0 }),
  job(2, 0, 5, { ...HELD, HoldReasonSubCode: 7, HoldReason: '"lunch"' }),
  job(3, 0, 5, { ...HELD, HoldReasonSubCode: 7, HoldReason: '"tea"' }),
];

function queue(words: string[], jobs = JOBS): string {
  const { stdout, stderr } = runOffline(["q", "-jobads", "jobs", ...words], { jobs: adsText(jobs) });
  expect(stderr).toBe("");
  return stdout.replace(/^\n\n-- Jobads: jobs @ .*\n/, "");
}

test("a batch is a cluster or a name, and jobs that have left count as done", () => {
  expect(queue([])).toBe(`\
OWNER BATCH_NAME    SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS
ana   ID: 1        1/2  00:00      2      1      1      _      4 1.2-3
ana   fits         1/2  00:00      _      _      _      2      2 2.0 ... 3.0

Total for query: 4 jobs; 0 completed, 0 removed, 1 idle, 1 running, 2 held, 0 suspended

`);
});

test("jobs that are yet to materialize do not count as done", () => {
  const jobs = [1, 2].map((proc) => job(1, proc, 1, { TotalSubmitProcs: 100, JobMaterializeMaxIdle: 2 }));
  expect(squeezed(queue([], jobs))[1]).toBe("ana ID: 1 1/2 00:00 1 _ 2 100 1.1-2");
});

test("jobs that a query leaves out do not count as done", () => {
  expect(squeezed(queue(["1.3"]))[1]).toBe("ana ID: 1 1/2 00:00 _ _ 1 4 1.3");
});

test("nested DAGs and their nodes make one batch", () => {
  const dags = [
    job(1, 0, 2, { DAG_NodesTotal: 9, DAG_NodesDone: 4 }),
    job(2, 0, 2, { DAG_NodesTotal: 2, DAGManJobId: 1, DAGNodeName: '"inner"' }),
    job(3, 0, 1, { DAGManJobId: 2, DAGNodeName: '"leaf"' }),
  ];
  expect(squeezed(queue([], dags))[1]).toBe("ana DAG: 1 1/2 00:00 4 _ 1 9 3.0");
  expect(queue(["-nobatch", "-dag"], dags)).toMatch(/1\.0 {3}ana .*\n.*2\.0 {4}\|-inner .*\n.*3\.0 {5}\|-leaf /);
});

test("-nobatch prints a line per job, which -wide:N cuts", () => {
  expect(queue(["-nobatch", "1"]).split("\n").slice(0, 4)).toEqual([
    " ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD",
    "   1.2   ana             1/2  00:00   0+00:01:40 R  0    2.0 fit -n 3",
    "   1.3   ana             1/2  00:00   0+00:00:00 I  0    2.0 fit -n 3",
    "",
  ]);
  expect(queue(["-nob", "-wide:66", "-cumulative-time", "1.2"])).toContain("0+00:02:00 R  0    2.0 fit\n");
});

test.each([
  ["-run", ["ID OWNER SUBMITTED RUN_TIME HOST(S)", "1.2 ana 1/2 00:00 0+00:01:40 slot1@n1"]],
  ["-idle", ["ID OWNER UNIVERSE CPUS MEMORY STARTS LAST_HOST", "1.3 ana Vanilla 2 512 0 undefined"]],
  ["-hold-codes", ["OWNER CODE/SUB COUNT OLDEST_JOB_ID HELD_SINCE HOLD_REASON", "ana 1/7 2 2.0 1/2 00:01 lunch"]],
  ["-totals", ["Total for query: 4 jobs; 0 completed, 0 removed, 1 idle, 1 running, 2 held, 0 suspended"]],
])("%s has a table of its own", (option, lines) => {
  expect(squeezed(queue([option]))).toEqual(lines);
});

test("-hold also narrows what scripts get, and -totals gives them the counts", () => {
  expect(queue(["-hold", "-af:j", "HoldReason"])).toBe("2.0 lunch\n3.0 tea\n");
  expect(queue(["-totals", "-af", "Jobs", "Held"])).toBe("4 2\n");
});

test("a job's text cannot steer the terminal", () => {
  const noisy = [job(1, 0, 5, { JobBatchName: '"\x1b[2J"', HoldReason: '"a\tb\x07"', Args: '"\x1b]0;x"' })];
  for (const words of [[], ["-nobatch"], ["-hold"]]) expect(queue(words, noisy)).not.toMatch(/[^\P{C}\n]/u);
});

test.each([
  ["q", "-constraint", "JobStatus =="],
  ["history", "-since", "JobStatus =="],
  ["rm", "-constraint", "JobStatus =="],
  ["qedit", "1.0", "Score=1 +"],
])("%s refuses a bad expression before it looks for a pool", (...words) => {
  expect(runOffline(words)).toMatchObject({ status: 1, stderr: expect.stringContaining("parse error") });
});
