import { expect, test } from "vitest";
import { ClassAd } from "../../src/languages/classad/index.ts";
import { destinationsOf, LOG, WORK } from "../../src/simulation/hosts/jobs.ts";
import { runTrial, settle, simulateHosts } from "../../src/simulation/hosts/trial.ts";
import { seeds } from "../support/simulation.ts";

test.each(seeds("1-30"))("seed %i: outputs are whole and nothing is left, whatever fails", async (seed) => {
  const { pool } = await runTrial(seed);
  expect(pool.store.past.length).toBeGreaterThan(0);
});

test("a seed replays exactly", async () => {
  const traceOf = async (seed) => {
    const lines = [];
    await runTrial(seed, (line) => lines.push(line));
    return lines;
  };
  const first = [await traceOf(7), await traceOf(10)];
  expect(first.flat().join()).toContain("fault:");
  expect([await traceOf(10), await traceOf(7)].reverse()).toEqual(first);
});

const JOB = {
  Iwd: WORK,
  UserLog: LOG,
  Cmd: `${WORK}/program`,
  TransferInput: "data",
  ShouldTransferFiles: "YES",
  Out: "out",
  Makes: "result",
  RunsForSeconds: 1,
};

/** One job on one machine, half way through its run. */
async function running(isRoot = false) {
  const hosts = simulateHosts(1, 1, { isRoot });
  hosts.refurnish([...destinationsOf(ClassAd.fromRecord(JOB)).values()]);
  await hosts.pool.outcomeOf(hosts.pool.submit("ann", {}, [JOB]));
  await hosts.pool.advance(0.5);
  return hosts;
}

const machineOf = (hosts) => hosts.machines.get("node1");
const sandboxOf = (hosts) => `/execute/${machineOf(hosts).host.files.list("/execute")[0][0]}`;
const resultOf = (hosts) => hosts.access.files.get(`${WORK}/result`).bytes.toString();
const untilPublished = (hosts) => hosts.pool.runUntil(() => resultOf(hosts).includes("ends"), 5);
const overwrite = (hosts, text) => hosts.access.files.writeFile(`${WORK}/result`, Buffer.from(text));

test.each([false, true])("a job's output replaces an older file (root: %s)", async (isRoot) => {
  const hosts = await running(isRoot);
  expect(resultOf(hosts)).toBe("an older result\n");
  await settle(hosts);
  expect(resultOf(hosts)).toMatch(/^(result: run \S+ begins\n){8}(result: run \S+ ends\n){8}$/);
  expect(hosts.pool.disk.logs.get(LOG).map(({ kind }) => kind)).toEqual(["submit", "execute", "terminated"]);
});

// Each of these does harm behind the simulation's back, to show that the checks can fail.
test.each([
  [
    "is whole, as run",
    async (hosts) => {
      await untilPublished(hosts);
      overwrite(hosts, resultOf(hosts).slice(0, -1));
    },
  ],
  [
    "no older file passes",
    async (hosts) => {
      await untilPublished(hosts);
      overwrite(hosts, "an older result\n");
    },
  ],
  [
    "is not thrown away",
    async (hosts) => {
      await hosts.pool.runUntil(() => machineOf(hosts).shims.living.size === 0, 5);
      machineOf(hosts).host.files.removeTree(sandboxOf(hosts));
    },
  ],
  [
    "is not trusted after it met a full disk",
    async (hosts) => {
      machineOf(hosts).execute.isFull = true;
    },
  ],
  [
    "left behind, but there is /execute/run_0",
    (hosts) => machineOf(hosts).host.files.create("/execute/run_0", "folder"),
  ],
  [
    "left behind, but there is /home/work/.kuntur-staging-0",
    (hosts) => hosts.access.files.create(`${WORK}/.kuntur-staging-0`, "file"),
  ],
  ["left behind, but there is an open file", (hosts) => hosts.access.daemon.files.open(LOG, 0)],
  ["has whole events, each once", (hosts) => hosts.access.files.get(LOG).write(Buffer.from("torn\n...\n"), 10_000)],
])("the simulation notices, and names its seed, when this fails: %s", async (invariant, sabotage) => {
  const hosts = await running();
  await sabotage(hosts);
  await expect(settle(hosts)).rejects.toThrow(new RegExp(`seed 1 .*${invariant}`));
});
