import { mkdirSync, rmSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { startPool, until } from "../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool({ knobs: { NUM_CPUS: 8 } });
});
afterAll(() => pool.stop());

/** It notes the time in milliseconds, and fails while the file `outage` exists. */
const SCRIPT = "#!/bin/sh\ndate +%s%3N >> trace\n! [ -e outage ] || { printf x >> failures; exit 1; }\n";
const NODE = "executable = try.sh\nshould_transfer_files = NO\nrequest_memory = 32\n";

function flowIn(folder, dag, others = {}) {
  for (const [name, text] of Object.entries({
    "flow.dag": dag,
    "try.sh": SCRIPT,
    n: `${NODE}queue\n`,
    outage: "",
    ...others,
  }))
    pool.write(`${folder}/${name}`, text);
  const cwd = pool.path(folder);
  const read = (name) => pool.read(`${folder}/${name}`) ?? "";
  return {
    read,
    tries: () => (read("trace").match(/.+/g) ?? []).map(Number),
    mend: () => rmSync(`${cwd}/outage`),
    run: (...words) => pool.run(words, { cwd }),
    submit: async (...options) =>
      /cluster (\d+)/.exec(await pool.output(["submit_dag", ...options, "flow.dag"], { cwd }))[1],
    ended: (id) => until(() => pool.output(["history", id, "-af", "ExitCode"]), `the end of DAG ${id}`),
  };
}

describe.concurrent("a DAG", () => {
  test.each([
    ["job", "JOB a n"],
    ["script", "JOB a n NOOP\nSCRIPT PRE a try.sh"],
  ])("pauses between the tries of a %s that fails at once, also across a crash", async (name, dag) => {
    const flow = flowIn(name, `${dag}\nRETRY a 5`);
    const id = await flow.submit();
    // A slow look may miss the pause of 4 s, or end after it. The next pause is longer.
    await until(async () =>
      /failed at once [34] times in a row, and will run again at/.test(await pool.output(["why", id])),
    );
    process.kill(Number.parseInt(flow.read("flow.dag.lock"), 10), "SIGKILL");
    flow.mend();
    expect(await flow.ended(id)).toBe("0");
    const [, second, third, fourth, ...more] = flow.tries();
    expect([third - second >= 1000, fourth - third >= 4000]).toEqual([true, true]);
    // The try that succeeds is the last.
    expect(flow.read("failures").length).toBe(3 + more.length);
    expect(more.filter((fifth) => fifth - fourth < 10_000)).toEqual([]);
  });

  /** A DAG whose one node runs until `outage` is gone, and a function that kills its DAGMan. */
  async function underWay(folder, others, ...options) {
    const waiting = "#!/bin/sh\necho 1 >> trace\nwhile [ -e outage ]; do sleep 0.1; done\n";
    const flow = flowIn(folder, "JOB a n", { "try.sh": waiting, ...others });
    const id = await flow.submit(...options);
    await until(() => flow.tries().length > 0);
    return { flow, id, kill: () => process.kill(Number.parseInt(flow.read("flow.dag.lock"), 10), "SIGKILL") };
  }

  test("is held, and does not leave its nodes behind, if it cannot open its report after a crash", async () => {
    const { flow, id, kill } = await underWay("report");
    const report = pool.path("report/flow.dag.dagman.out");
    rmSync(report);
    mkdirSync(report);
    kill();
    await until(async () => /cannot write .*dagman\.out/.test(await pool.output(["q", id, "-af", "HoldReason"])));
    rmSync(report, { recursive: true });
    flow.mend();
    await pool.output(["release", id]);
    expect([await flow.ended(id), flow.tries()]).toEqual(["0", [1]]);
  });

  test("outlasts an error in the site's configuration that it meets after a crash", async () => {
    const sound = `COLLECTOR_HOST = ${await pool.output(["config_val", "COLLECTOR_HOST"])}\n`;
    const own = `CONDOR_CONFIG=${pool.path("faulty/config")}`;
    const { flow, id, kill } = await underWay("faulty", { config: sound }, "-insert_env", own);
    pool.write("faulty/config", "this is no knob\n");
    kill();
    await until(() => /ERROR: .*faulty\/config:1/.test(flow.read("flow.dag.dagman.out")));
    pool.write("faulty/config", sound);
    flow.mend();
    expect([await flow.ended(id), flow.tries()]).toEqual(["0", [1]]);
  });

  test("starts again, and does not fail, when the pool has been upgraded past its protocol", async () => {
    // The first process that loads this greets the pool as an old release would.
    const old = `const fs = require("node:fs"), stringify = JSON.stringify, mark = __dirname + "/greeted";
      JSON.stringify = (value, ...rest) => {
        if (value?.role !== "client" || fs.existsSync(mark)) return stringify(value, ...rest);
        fs.writeFileSync(mark, "");
        return stringify({ ...value, protocol: 1 }, ...rest);
      };`;
    const flow = flowIn("upgraded", "JOB a n", { "old.cjs": old });
    flow.mend();
    const id = await flow.submit("-insert_env", `NODE_OPTIONS=--require=${pool.path("upgraded/old.cjs")}`);
    expect([await flow.ended(id), await pool.finished(id, "NumJobStarts")]).toEqual(["0", "2"]);
    expect(flow.read("flow.dag.dagman.out")).toContain("speaks version 1 of Kuntur's protocol");
    expect(flow.tries()).toHaveLength(1);
  });

  test("tells a retry where its node has failed", async () => {
    const flow = flowIn("machines", "JOB twice n\nRETRY twice 1");
    await flow.run("run", "flow.dag");
    const machine = await pool.output(["status", "-constraint", "PartitionableSlot", "-af", "Machine"]);
    const constraint = 'DAGNodeName == "twice" && DAGManNodeRetry == 1';
    await until(() => pool.output(["history", "-constraint", constraint, "-af", "ClusterId"]));
    expect(await pool.output(["history", "-constraint", constraint, "-af", "KunturFailedMachines"])).toBe(machine);
  });

  test("fails a node that has been held as often as DAGMAN_MAX_JOB_HOLDS allows", async () => {
    const flow = flowIn("holds", "CONFIG knobs\nJOB a n", {
      knobs: "DAGMAN_MAX_JOB_HOLDS = 2",
      n: `${NODE}on_exit_hold = true\nperiodic_release = NumHolds < 2\nqueue\n`,
    });
    expect(await flow.ended(await flow.submit())).toBe("1");
    expect(flow.tries()).toHaveLength(2);
    expect(flow.read("flow.dag.dagman.out")).toMatch(/Node a has failed: .*DAGMAN_MAX_JOB_HOLDS \(2\)/);
  });

  test("fails a node of several jobs under DAGMAN_PROHIBIT_MULTI_JOBS", async () => {
    const flow = flowIn("several", "CONFIG knobs\nJOB a n", {
      knobs: "DAGMAN_PROHIBIT_MULTI_JOBS = true",
      n: `${NODE}queue 2\n`,
    });
    expect([await flow.ended(await flow.submit()), flow.tries()]).toEqual(["1", []]);
    expect(flow.read("flow.dag.dagman.out")).toContain("queues more than one job");
  });

  test("reads no rescue file that a success has used up", async () => {
    const flow = flowIn("rescued", "JOB a n NOOP\nSCRIPT PRE a /bin/mkdir made\nJOB b n\nPARENT a CHILD b");
    expect(await flow.ended(await flow.submit())).toBe("1");
    flow.mend();
    expect(await flow.ended(await flow.submit())).toBe("0");
    expect((await flow.run("submit_dag", "flow.dag")).stderr).toContain("has been submitted before");
    // The first node runs again, and finds its folder there.
    expect(await flow.ended(await flow.submit("-update_submit"))).toBe("1");
  });

  test("hands -insert_env to a sub-DAG without a command line", async () => {
    const flow = flowIn("secret", "SUBDAG EXTERNAL s inner.dag", {
      "inner.dag": "JOB a n NOOP\nSCRIPT PRE a try.sh",
      "try.sh": '#!/bin/sh\necho "$PIN" >> trace\n',
    });
    await flow.ended(await flow.submit("-insert_env", "PIN=8675309"));
    expect(flow.tries()).toEqual([8675309]);
    expect(flow.read("flow.dag.condor.sub") + flow.read("inner.dag.condor.sub")).not.toMatch(/^arguments.*8675309/m);
  });
});
