import { describe, expect, test } from "vitest";
import { dagText, REMOVED_STATUS, SimulatedDag } from "../../src/simulation/dags.ts";
import { SimulatedPool } from "../../src/simulation/pool.ts";
import { TWO_MACHINES as machines, tryDag } from "../../src/simulation/trials.ts";
import { seeds } from "../support/simulation.ts";

const PLAIN = {
  parents: [],
  jobs: 1,
  seconds: 2,
  retries: 0,
  hasPre: false,
  hasPost: false,
  failingPres: 0,
  failingTries: 0,
};
const chain = (first = {}, second = {}) => [
  { ...PLAIN, name: "A", ...first },
  { ...PLAIN, name: "B", parents: ["A"], ...second },
];

function start(nodes, edit = (text) => text) {
  const pool = new SimulatedPool({ machines });
  return { pool, dag: new SimulatedDag(pool, nodes, edit(dagText(nodes))) };
}

async function withFaults(seed) {
  const { pool, files } = (await tryDag(seed)).folder;
  return { past: pool.store.past, logs: pool.disk.logs, files };
}

test.each(seeds("1-8"))("seed %i: a DAG has its planned outcome, whatever fails", async (seed) => {
  expect([0, 1, REMOVED_STATUS]).toContain((await tryDag(seed)).status);
});

test("a seed replays exactly", async () => {
  expect(await withFaults(9)).toEqual(await withFaults(9));
});

test.each([
  ["before it has begun", 0],
  ["when it is started again", 1],
])("a DAG whose disk is full %s is held, and then carries on", async (_, seconds) => {
  const { pool, dag } = start(chain());
  await pool.advance(seconds);
  dag.folder.delete(dag.files.lock);
  pool.disk.isFull = true;
  dag.inject("kill");
  await pool.advance(20);
  pool.disk.isFull = false;
  await dag.finish();

  expect(dag.status).toBe(0);
  expect(pool.disk.logs.get(dag.files.log).map(({ kind }) => kind)).toContain("held");
});

test("a DAG ends though the log that is lost had the end of one of a node's jobs", async () => {
  const { pool, dag } = start(chain({ jobs: 2 }), (text) =>
    text.replace("Seconds = 2", "Seconds = 1 + 20 * $(Process)"),
  );
  await pool.advance(5);
  dag.inject("loseLog");
  dag.inject("kill");
  await dag.finish();

  expect([dag.status, dag.starts]).toEqual([0, 2]);
});

test("a DAG whose journal is lost is held, and runs no node again", async () => {
  const { pool, dag } = start(chain());
  await pool.advance(1.5);
  dag.inject("loseJournal");
  dag.inject("kill");
  await dag.finish();

  expect([dag.status, dag.jobCount]).toEqual([REMOVED_STATUS, 2]);
});

test.each([1, 3])("the job state log has each event once, though DAGMan is killed after %i s", async (seconds) => {
  const nodes = chain({ hasPre: true, seconds: 4, retries: 1, failingTries: 1 });
  const { pool, dag } = start(
    nodes,
    (text) => `${text.replace("queue", '+pegasus_site = "here"\nqueue')}JOBSTATE_LOG states`,
  );
  await pool.advance(seconds + 0.5);
  dag.inject("kill");
  await dag.finish();

  const text = dag.folder.files.get("/home/dana/states").text;
  const attempt = (ending, sequence) =>
    ["PRE_SCRIPT_STARTED", "PRE_SCRIPT_SUCCESS", "SUBMIT", "EXECUTE", "JOB_TERMINATED", ending].map(
      (event) => `${event} ${sequence}`,
    );
  const events = Array.from(text.matchAll(/^\d+ A (\w+) \S+ here - (\d+)$/gm), (line) => `${line[1]} ${line[2]}`);
  expect(events).toEqual([...attempt("JOB_FAILURE", 1), ...attempt("JOB_SUCCESS", 2)]);
  expect(text).toMatch(/DAGMAN_STARTED \d+\.0[^]*RECOVERY_FINISHED[^]* B JOB_SUCCESS 0 - - 3\n.*DAGMAN_FINISHED 0 /);
  const metrics = JSON.parse(dag.folder.files.get(dag.files.metrics).text);
  expect(metrics).toMatchObject({ exitcode: 0, nodes_succeeded: 2, jobs_submitted: 3, jobs_failed: 1 });
});

test("a paused DAG starts nothing, also after a restart, until it is resumed", async () => {
  const { pool, dag } = start(chain());
  const order = (KunturDagOrder) =>
    pool.track(
      pool.ask("dana", {
        kind: "editJobs",
        selection: { targets: [{ cluster: dag.cluster }] },
        set: { KunturDagOrder },
      }),
    );
  await pool.advance(1);
  order("pause");
  await pool.advance(20);
  dag.inject("kill");
  await pool.advance(20);
  expect([dag.status, dag.jobCount]).toEqual([undefined, 2]);
  dag.folder.put(dag.files.halt, "");
  order("resume");
  await dag.finish();

  expect(dag.status).toBe(0);
});

describe("the invariants notice a DAGMan that", () => {
  test.each([
    ["ignores an edge", chain().reverse(), /PARENT.*/, "", "node B starts after its parents have succeeded"],
    ["tries too often", chain({ failingTries: 1 }), "RETRY A 0", "RETRY A 1", "node A is submitted once for each try"],
    ["skips a PRE script", chain({ hasPre: true }), /SCRIPT.*/, "", "node A is submitted after its PRE script"],
    ["runs a POST script early", chain({ hasPost: true }), /POST A (.*) \S+/, "PRE A $1", "runs after its jobs"],
    ["skips a node", chain(), /$/, "DONE B\n", "a DAG that reports success has all its nodes done"],
    ["gives up early", chain({ retries: 1, failingTries: 1 }), "RETRY A 1", "", "all that its failing nodes leave"],
    ["never ends", chain(), "queue", "hold = true\nqueue", "every DAG ends"],
  ])("%s", async (_, nodes, from, to, broken) => {
    const { dag } = start(nodes, (text) => text.replace(from, to));
    await expect(dag.finish(60)).rejects.toThrow(broken);
  });

  test("leaves no rescue file", async () => {
    const { dag } = start(chain({ failingTries: 1 }));
    dag.folder.put = (path, text) => path.includes("rescue") || dag.folder.files.set(path, { text, synced: 0 });
    await expect(dag.finish(60)).rejects.toThrow("a DAG that fails leaves a rescue file");
  });
});
