import { expect, test } from "vitest";
import { ClassAd } from "../../src/languages/classad/index.ts";
import { systemError } from "../../src/simulation/hosts/file-system.ts";
import { destinationsOf, LOG, WORK } from "../../src/simulation/hosts/jobs.ts";
import { runTrial, settle, simulateHosts } from "../../src/simulation/hosts/trial.ts";
import { seeds } from "../support/simulation.ts";

const ONE_RUN = ["submit", "transfer", "transfer", "execute", "transfer", "transfer", "terminated"];

/** These once failed. Each fault that they found also has a scenario below, since a seed's course changes with the code. */
const FOUND = [
  582, 920, 1081, 1167, 2969, 3355, 7953, 14287, 25475, 33418, 37044, 38833, 41972, 42257, 42940, 43321, 70612, 72039,
  79421, 83244, 89734, 91447, 101118,
];

test.each([...seeds("1-30"), ...FOUND])(
  "seed %i: outputs are whole and nothing is left, whatever fails",
  async (seed) => {
    const { pool } = await runTrial(seed);
    expect(pool.store.past.length).toBeGreaterThan(0);
  },
);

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
async function running(isRoot = false, more = {}, seconds = 0.5) {
  const hosts = simulateHosts(1, 1, { isRoot });
  hosts.refurnish([...destinationsOf(ClassAd.fromRecord(JOB)).values()]);
  await hosts.pool.outcomeOf(hosts.pool.submit("ann", {}, [{ ...JOB, ...more }]));
  await hosts.pool.advance(seconds);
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
  expect(hosts.pool.disk.logs.get(LOG).map(({ kind }) => kind)).toEqual(ONE_RUN);
});

/** Has `strike` come just before one more change to a file each time, until the job ends first. */
async function atEveryChange(prepare, strike) {
  for (let changes = 0; ; changes++) {
    const hosts = await prepare();
    hosts.ambush = { changes, strike: (victim) => strike(hosts, victim) };
    await settle(hosts);
    if (hosts.ambush) return changes;
  }
}

const act = (hosts, action) =>
  hosts.pool.ask("ann", { kind: "actOnJobs", action, selection: { targets: [{ cluster: 1 }] }, reason: "test" });
const isStaged = (hosts) => hosts.results.leftoverOn(hosts.access)?.includes(".kuntur-staging") === true;
const restart = ({ pool }, role) => {
  pool.crash(role);
  pool.clock.after(100, () => pool.start(role));
};

test("the user's folder may vanish at any step of a job's end", async () => {
  const steps = await atEveryChange(
    () => running(false, { TransferOutput: "result" }),
    ({ access, results }) => {
      results.userRemoves(WORK);
      access.files.removeTree(WORK);
    },
  );
  expect(steps).toBeGreaterThan(20);
});

test("a sandbox that vanishes while its folder is sent completes no job", async () => {
  const hosts = await running(false, { StreamOut: true, Makes: "folder/a,folder/b", TransferOutput: "folder" });
  const { files } = machineOf(hosts).host.daemon;
  const open = files.open.bind(files);
  files.open = (path, ...rest) => {
    const descriptor = open(path, ...rest);
    if (!path.endsWith("/a")) return descriptor;
    files.open = open;
    files.removeTree(sandboxOf(hosts));
    hosts.results.putAtRisk("node1")();
    return descriptor;
  };
  await settle(hosts);
  expect(hosts.pool.disk.logs.get(LOG).map(({ kind }) => kind)).toContain("held");
});

test("a helper may be killed at any step of dropping a kept sandbox", async () => {
  const held = async () => {
    const hosts = await running(true, { TransferOutput: "result,missing" });
    await hosts.pool.advance(1);
    expect(hosts.results.leftoverOn(machineOf(hosts).host)).toContain(".kuntur-kept");
    hosts.pool.track(act(hosts, "remove"));
    return hosts;
  };
  const steps = await atEveryChange(held, (hosts, victim) => victim.host.helpers.has(victim) && victim.kill());
  expect(steps).toBeGreaterThan(5);
});

test("output that was staged before the job's start was reported goes with the job", async () => {
  const hosts = await running(false, { RunsForSeconds: 0, JobLeaseDuration: 20 }, 0);
  await hosts.pool.runUntil(() => isStaged(hosts), 1);
  hosts.pool.crash("node1");
  await hosts.pool.outcomeOf(act(hosts, "remove"));
  await hosts.pool.advance(30);
  expect(hosts.pool.disk.logs.get(LOG).map(({ kind }) => kind)).toEqual(["submit", "aborted"]);
  expect(isStaged(hosts)).toBe(false);
});

test.each(["access", "manager", "access and manager"])(
  "a removed job's staged output goes although the order to discard it is lost with the %s",
  async (roles) => {
    const hosts = await running(false, { JobLeaseDuration: 20 });
    const { pool } = hosts;
    await pool.runUntil(() => isStaged(hosts), 1);
    pool.crash("node1");
    await pool.outcomeOf(act(hosts, "remove"));
    await pool.runUntil(() => pool.store.sizeOf("runs") === 0, 30);
    expect(isStaged(hosts)).toBe(true);
    for (const role of roles.split(" and ")) restart(hosts, role);
    await pool.advance(3);
    expect([isStaged(hosts), pool.store.sizeOf("discards")]).toEqual([false, 0]);
  },
);

test("an agent that cannot make the folder of its records still clears away old sandboxes", async () => {
  const hosts = await running();
  const { host, shims, spool } = machineOf(hosts);
  const sandbox = sandboxOf(hosts);
  restart(hosts, "node1");
  for (const shim of shims.living) shim.kill();
  host.files.removeTree("/spool/runs");
  spool.isFull = true;
  await hosts.pool.advance(0.2);
  expect(host.files.find(sandbox)).toBeUndefined();
  spool.isFull = false;
  await settle(hosts);
});

test("an event that a full disk cuts short is finished, although an earlier one has the same text", async () => {
  const hosts = await running(false, {}, 0.1);
  const { pool } = hosts;
  const log = hosts.access.files.get(LOG);
  const kinds = () => pool.disk.logs.get(LOG).map(({ kind }) => kind);
  for (const shim of machineOf(hosts).shims.living) shim.kill();
  await pool.runUntil(() => kinds().includes("evicted"), 1);
  const write = log.write.bind(log);
  log.write = (bytes, at) => {
    log.write = () => {
      log.write = write;
      throw systemError("ENOSPC");
    };
    return write(bytes.subarray(0, 20), at);
  };
  await settle(hosts);
  expect(kinds().filter((kind) => kind === "execute" || kind === "evicted" || kind === "terminated")).toEqual([
    "execute",
    "evicted",
    "execute",
    "terminated",
  ]);
});

test("a clock that was set back does not make a late fault in a stream hold the job", async () => {
  const hosts = await running(false, { StreamOut: true, RunsForSeconds: 5 });
  hosts.pool.stepClock("node1", -3_600_000);
  await hosts.pool.advance(2);
  const stream = hosts.access.files.get(`${WORK}/out`);
  stream.mode = 0o444;
  hosts.pool.network.cut("access");
  await hosts.pool.advance(1);
  stream.mode = 0o644;
  await settle(hosts);
  expect(hosts.pool.disk.logs.get(LOG).map(({ kind }) => kind)).toEqual(ONE_RUN);
});

test("an agent that is frozen while its job takes a checkpoint restarts the job once", async () => {
  const hosts = await running(false, { WantFTOnCheckpoint: true, SuccessCheckpointExitCode: 85 }, 0.1);
  const { pool } = hosts;
  pool.freeze("node1", 40);
  await pool.advance(2);
  // It wakes as its routine check of the records is due, and so reads of the exit there too.
  pool.freeze("node1", 28);
  await settle(hosts);
  expect(pool.disk.logs.get(LOG).map(({ kind }) => kind)).toContain("terminated");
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
  [
    "has each committed event once",
    (hosts) => {
      const log = hosts.access.files.get(LOG);
      log.write(Buffer.from(log.bytes), log.bytes.length);
    },
  ],
  ["has whole events", (hosts) => hosts.access.files.get(LOG).write(Buffer.from("torn\n...\n"), 10_000)],
])("the simulation notices, and names its seed, when this fails: %s", async (invariant, sabotage) => {
  const hosts = await running();
  await sabotage(hosts);
  await expect(settle(hosts)).rejects.toThrow(new RegExp(`seed 1 .*${invariant}`));
});
