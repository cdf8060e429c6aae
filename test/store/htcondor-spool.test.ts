import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { configFromText } from "../../src/languages/config/index.ts";
import { findLeftovers } from "../../src/os/htcondor-spool.ts";
import { preparePool } from "../support/pool.ts";
import { simulate } from "../support/simulation.ts";

const cluster = (id, owner, procs, more = "") =>
  `105 \n103 0.0 NextClusterNum ${id + 1}\n101 0${id}.-1 Job Machine\n103 0${id}.-1 Owner "${owner}"\n${more}` +
  `${Array.from({ length: procs }, (_, proc) => `101 ${id}.${proc} Job Machine\n`).join("")}106 \n`;

const QUEUE_LOG = [
  '101 0.0 Job Machine\n101 0.2 Owner (empty)\n103 0.2 Owner "ann"\n',
  cluster(40, "ann", 3, `103 040.-1 Env "${"x".repeat(1_500_000)}"\n`),
  "102 40.1\n",
  cluster(41, "bob", 1, "103 041.-1 TotalSubmitProcs 5\n103 041.-1 JobMaterializeNextProcId 1\n"),
  cluster(42, "eve", 1),
  "102 42.0\n102 042.-1\n103 0.0 NextClusterNum 45\n",
].join("");

function prepare(options) {
  const pool = preparePool(options);
  onTestFinished(() => pool.stop());
  return pool;
}

test("the last id is found in a moved queue log or in a rotated history", () => {
  const pool = prepare();
  const find = (text = "") => findLeftovers(configFromText(`SPOOL = ${pool.work}\n${text}`));
  expect(find()).toBeUndefined();

  pool.write("fast/queue", QUEUE_LOG);
  const found = find("JOB_QUEUE_LOG = $(SPOOL)/fast/queue");
  expect([found.lastCluster, Object.fromEntries(found.waiting)]).toEqual([44, { ann: 2, bob: 5 }]);

  pool.write("history", "ClusterId = 7\n");
  pool.write("history.20260101T101010", "ClusterId = 90\nDAGManClusterId = 999\n");
  expect(find()).toMatchObject({ lastCluster: 90, unreadable: [] });
  expect(find("JOB_QUEUE_LOG = $(SPOOL)/fast").unreadable).toHaveLength(1);
});

test("ids go on after HTCondor's, and the log and the check say what waits", async () => {
  const pool = prepare();
  const spool = join(pool.home, "state/spool");
  mkdirSync(spool, { recursive: true });
  writeFileSync(`${spool}/job_queue.log`, QUEUE_LOG);
  const told = /7 jobs in \S+job_queue.log \(5 of bob, 2 of ann\). `kuntur import` takes them over/;

  expect(await pool.output(["config", "check"])).toMatch(told);
  await pool.start();
  expect(await pool.submit("executable = /bin/true\nhold = true\nqueue")).toBe(45);
  expect(readFileSync(join(pool.home, "state/log/SchedLog"), "utf8")).toMatch(told);
  expect(readFileSync(`${spool}/job_queue.log`, "utf8")).toBe(QUEUE_LOG);
});

test("SCHEDD_CLUSTER_INITIAL_VALUE raises the next id, also at an access point that comes later, and never lowers it", async () => {
  const pool = await simulate({}, "SCHEDD_CLUSTER_INITIAL_VALUE = 500");
  const nextWith = (value) => {
    pool.crash("access");
    pool.start("access", `SCHEDD_CLUSTER_INITIAL_VALUE = ${value}`);
    return pool.queue(1);
  };

  expect([await pool.queue(1), await nextWith(9000), await nextWith(7)]).toEqual([500, 9000, 9001]);
});
