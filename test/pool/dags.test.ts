import { rmSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Random } from "../../src/simulation/random.ts";
import { isAlive, startPool, until } from "../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool({ knobs: { NUM_CPUS: 16 } });
});
afterAll(() => pool.stop());

/** A node notes its name, waits while NAME.wait exists, and fails while NAME.fail does. */
const NODE_SCRIPT = '#!/bin/sh\necho "$*" >> trace\nwhile [ -e "$1.wait" ]; do sleep 0.1; done\n! [ -e "$1.fail" ]\n';

/** A folder of its own, with flow.dag and these other files. */
function flowIn(folder, dag, others = {}) {
  const node =
    "executable = node.sh\narguments = $(JOB) $(more)\nshould_transfer_files = NO\nrequest_memory = 32\nqueue\n";
  const write = (name, text = "") => pool.write(`${folder}/${name}`, text);
  for (const [name, text] of Object.entries({ "flow.dag": dag, "node.sh": NODE_SCRIPT, n: node, ...others }))
    write(name, text);
  const read = (name) => pool.read(`${folder}/${name}`) ?? "";
  const cwd = pool.path(folder);
  const trace = () => read("trace").match(/.+/g) ?? [];
  return {
    read,
    write,
    trace,
    delete: (name) => rmSync(`${cwd}/${name}`),
    run: (...words) => pool.run(words, { cwd }),
    submit: async (...options) =>
      Number(/cluster (\d+)/.exec(await pool.output(["submit_dag", ...options, "flow.dag"], { cwd }))[1]),
    started: (...names) => until(() => names.every((name) => trace().includes(name)), `${names.join()} in ${folder}`),
    pid: () => Number.parseInt(read("flow.dag.lock"), 10),
  };
}

describe.concurrent("a DAG", () => {
  test("fails with its causes named, and the next kuntur run does only the rest", async () => {
    const flow = flowIn(
      "rescue",
      [
        "JOB a n\nJOB bad n\nJOB skip n NOOP\nSUBDAG EXTERNAL sub inner.dag\nJOB typo {\nexecutable = later.sh\n}",
        'VARS a more="x\\\\"\nRETRY bad 1\nSCRIPT POST a node.sh post $JOB $RETURN\nPARENT a CHILD bad skip\nPARENT bad CHILD sub',
        "DOT flow.dot UPDATE\nNODE_STATUS_FILE status",
      ].join("\n"),
      { "bad.fail": "", "inner.dag": "JOB inner n" },
    );
    const first = await flow.run("run", "flow.dag");
    expect(first.status).toBe(1);
    expect(first.stderr).toMatch(/Node bad failed after 2 tries: Job proc \(\d+\.0\.0\) failed with status 1/);
    expect(first.stderr).toMatch(/Node typo failed: it could not be submitted: flow.dag:6: .*later.sh does not exist/);
    expect(flow.trace()).toEqual(["a x\\", "post a 0", "bad", "bad"]);
    expect(flow.read("flow.dag.rescue001").match(/^DONE .*/gm)).toEqual(["DONE a", "DONE skip"]);
    expect(flow.read("flow.dag.dagman.out")).toMatch(
      /Event: ULOG_EXECUTE for HTCondor Node bad \(\d+\.0\.0\)[^]*Retrying node bad \(retry #1 of 1\)/,
    );
    expect(flow.read("flow.dag.dagman.out")).toMatch(
      /Event: ULOG_POST_SCRIPT_TERMINATED for HTCondor Node a \(\d+\.0\.0\) .*\n.* POST Script of node a completed succ/,
    );
    expect(flow.read("flow.dot")).toMatch(/"bad \(E\)"[^]*"bad" -> "sub";/);
    expect(flow.read("status")).toMatch(/NodesFailed = 2;[^]*Node = "sub";\n {2}NodeStatus = 7; \/\* "STATUS_FUTILE"/);
    expect(JSON.parse(flow.read("flow.dag.metrics"))).toMatchObject({ exitcode: 1, nodes_failed: 2, dag_nodes: 1 });

    flow.delete("bad.fail");
    flow.write("later.sh", "#!/bin/sh\n");
    expect(await flow.run("run", "tag=1", "--append", "+Tag = $(tag)", "flow.dag")).toMatchObject({
      status: 0,
      stderr: expect.stringContaining("5 nodes succeeded"),
    });
    expect(flow.trace().slice(4)).toEqual(["bad", "inner"]);
    expect(await pool.output(["history", "-constraint", 'DAGNodeName == "inner"', "-af", "Tag"])).toBe("1");
  });

  test("with a mistake is refused, and one that has run needs -force", async () => {
    const flow = flowIn("refused", "JOB a n\nPARENT a CHILD a");
    expect(await flow.run("submit_dag", "flow.dag")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("flow.dag:2: "),
    });
    flow.write("flow.dag", "JOB a n\nJOB b n\nABORT-DAG-ON a 1 RETURN 7");
    flow.write("a.fail");
    await flow.run("submit_dag", "-No_Submit", "flow.dag");
    expect((await flow.run("submit_dag", "flow.dag")).stderr).toMatch(/already exists[^]*-force/);
    const id = await flow.submit("-f", "-MaxJobs", "1");
    expect(await pool.finished(id, "ExitCode", "DAG_Status", "DAGMan_MaxJobs")).toBe("7 3 1");
    expect(flow.trace()).toEqual(["a"]);
    expect(await pool.output(["why", String(id)])).toMatch(/a DAG of 2 nodes[^]*Node a failed/);
  });

  test("that is removed takes its nodes along, runs its final node and leaves a rescue file", async () => {
    const flow = flowIn(
      "removed",
      'JOB a n\nJOB b n\nPARENT a CHILD b\nRETRY b 3\nFINAL z n\nVARS z more="$(DAG_STATUS)"',
      { "b.wait": "" },
    );
    const id = await flow.submit();
    await flow.started("b");
    expect((await flow.run("submit_dag", "-f", "flow.dag")).stderr).toContain("is running already");
    await pool.output(["rm", String(id)]);
    await pool.finished(id, "JobStatus");
    expect(flow.trace()).toEqual(["a", "b", "z 4"]);
    expect(flow.read("flow.dag.rescue001")).toMatch(/\n\nDONE a\n$/);
    flow.delete("b.wait");
    await pool.finished(await flow.submit(), "ExitCode");
    expect(flow.trace().slice(3)).toEqual(["b", "z 0"]);
  });

  test("waits for its provisioner, and keeps its service until the final node has run", async () => {
    const flow = flowIn("special", "PROVISIONER p n\nSERVICE s n\nJOB a n\nFINAL z n", {
      "p.wait": "",
      "s.wait": "",
      "a.wait": "",
      "z.wait": "",
    });
    const id = await flow.submit("-maxjobs", "1");
    const mine = `DAGManJobId == ${id}`;
    const queued = async () =>
      (await pool.output(["q", "-constraint", `${mine} && JobStatus != 3`, "-af", "DAGNodeName"]))
        .split("\n")
        .sort()
        .join("");
    await flow.started("p", "s");
    expect(await queued()).toBe("ps");
    await pool.output(["qedit", "-constraint", `${mine} && DAGNodeName == "p"`, "ProvisionerState", "2"]);
    await flow.started("a");
    await pool.output(["rm", String(id)]);
    await flow.started("z");
    expect(await queued()).toBe("sz");
    flow.delete("z.wait");
    expect(await pool.finished(id, "DAG_NodesTotal")).toBe("3");
    expect(await queued()).toBe("");
  });

  test("runs again from a save point or a named rescue file", async () => {
    const dag =
      "JOB a n\nJOB j n NOOP\nJOB b n\nJOB c n\nPARENT a CHILD j\nPARENT j CHILD b\nPARENT b CHILD c\nSAVE_POINT_FILE b\nSAVE_POINT_FILE c ./late";
    const flow = flowIn("saved", dag);
    await pool.finished(await flow.submit(), "ExitCode");
    await pool.finished(await flow.submit("-load_save", "b-flow.dag.save"), "ExitCode");
    flow.write("flow.dag.rescue001", "DONE a\nDONE b\nDONE c");
    await pool.finished(await flow.submit("-RescueFile", "late.old"), "ExitCode");
    expect(flow.trace().join("")).toBe("abcbcc");
    expect(flow.read("flow.dag.rescue001.old")).toContain("DONE c");
    expect((await flow.run("submit_dag", "-load_save", "gone", "flow.dag")).stderr).toContain(
      "save_files/gone does not",
    );
    expect((await flow.run("submit_dag", "-load_save", "x", "-DoRecov", "flow.dag")).stderr).toContain(
      "can not be used",
    );
  });

  test("hands its attributes, environment and knobs down to its sub-DAGs", async () => {
    const dag = 'CONFIG knobs\nSET_JOB_ATTR Project = "x"\nENV SET COLOR=deep red\nSUBDAG EXTERNAL sub inner.dag';
    const flow = flowIn("inherits", dag, {
      knobs:
        "DAGMAN_INHERIT_ATTRS = Project\nDAGMAN_INHERIT_ATTRS_PREFIX = Top\nDAGMAN_DEFAULT_NODE_LOG = @(NODE_NAME).events",
      "inner.dag": 'JOB heir n\nVARS heir more="$ENV(COLOR) $ENV(SIZE)"',
    });
    expect(await pool.finished(await flow.submit("-insert_env", "SIZE=9"), "ExitCode")).toBe("0");
    expect(flow.trace()).toEqual(["heir deep red 9"]);
    expect(flow.read("sub.events")).toContain("DAG Node: heir");
    const heir = () => pool.output(["history", "-constraint", 'DAGNodeName == "heir"', "-af", "TopProject"]);
    expect(await until(heir)).toBe("x");
  });

  test("has its sub-DAGs checked and prepared with -do_recurse", async () => {
    const flow = flowIn("recursed", "CONFIG knobs\nENV SET A=b\nSUBDAG EXTERNAL sub mid.dag DIR in", {
      knobs: "DAGMAN_USE_STRICT = 2",
      "in/mid.dag": "SUBDAG EXTERNAL again mid.dag\nSUBDAG EXTERNAL low low.dag",
      "in/low.dag": "JOB a n\nMAXJOBS typo 1",
    });
    const prepare = () => flow.run("submit_dag", "-no_submit", "-do_recurse", "flow.dag");
    expect((await prepare()).stderr).toMatch(/mid.dag:2: MAXJOBS limits typo[^]*DAGMAN_USE_STRICT/);
    expect(flow.read("in/mid.dag.condor.sub") + flow.read("flow.dag.condor.sub")).toBe("");
    flow.write("in/low.dag", "JOB a n");
    expect((await prepare()).status).toBe(0);
    expect(flow.read("in/low.dag.condor.sub")).toMatch(/^environment = .*recursed\/knobs.* A=b /m);
  });

  test("may lack a node of its rescue file only with DAGMAN_USE_STRICT = 0", async () => {
    const flow = flowIn("lenient", "JOB a n", { "flow.dag.rescue001": "DONE gone", lax: "DAGMAN_USE_STRICT = 0" });
    const stderr = expect.stringContaining("there is no node gone");
    expect(await flow.run("submit_dag", "-no_submit", "flow.dag")).toMatchObject({ status: 1, stderr });
    expect(await flow.run("submit_dag", "-no_submit", "-config", "lax", "flow.dag")).toMatchObject({
      status: 0,
      stderr,
    });
  });

  test("is checked for all its mistakes at once", async () => {
    const flow = flowIn("checked", "JOB a n\nRETRY b 1\nCONFIG gone", { "good.dag": "JOB a n" });
    expect(await flow.run("dag_checker", "good.dag", "flow.dag")).toMatchObject({
      status: 1,
      stdout: expect.stringMatching(
        /^Detected 2 issues in flow.dag:\n.*flow.dag:2: there is no node b[^]*gone does not/,
      ),
    });
    const { status, stdout } = await flow.run("dag_checker", "-JSON", "good.dag");
    expect([status, JSON.parse(stdout)]).toMatchObject([0, [{ DagFile: "good.dag", NumNodes: 1, WidthByDepth: [1] }]]);
    expect((await flow.run("dag_checker", "-nonsense", "good.dag")).status).toBe(2);
  });

  test("names the cause within a sub-DAG that fails, and shows its report for its own job", async () => {
    const flow = flowIn("within", "SUBDAG EXTERNAL sub inner.dag", {
      "inner.dag": "CONFIG inner.conf\nJOB deep n",
      "inner.conf": "DAGMAN_DEFAULT_NODE_LOG = events",
      "outer.conf": "DAGMAN_DEFAULT_NODE_LOG = events\nDAGMAN_NODE_JOB_FAILURE_TOLERANCE = 1",
      "deep.wait": "",
      "deep.fail": "",
    });
    const id = String(await flow.submit("-config", "outer.conf"));
    await flow.started("deep");
    expect(flow.read("events").match(/DAG Node: .*/g)).toEqual(["DAG Node: sub"]);
    expect(await flow.run("tail", "-maxbytes", "9999", id)).toEqual({
      status: 0,
      stdout: expect.stringContaining("Submitting HTCondor Node sub"),
      stderr: expect.stringContaining("within/flow.dag.dagman.out"),
    });
    const following = flow.run("logs", "-f", id);
    flow.delete("deep.wait");
    expect((await following).stdout).toBe(flow.read("flow.dag.dagman.out"));
    expect(await pool.finished(id, "KunturDagFailures")).toMatch(
      /^Node sub failed: .* status 1; in its DAG: Node deep failed: .* status 1; see \S+within\/inner.dag.dagman.out$/,
    );
  });

  test("runs a deferred script again, keeps a script's output, and runs one when a job is held", async () => {
    const dag = [
      "JOB a {\nexecutable = /bin/true\n}\nJOB b n",
      "SCRIPT DEFER 4 1 DEBUG pre.txt STDERR PRE a second-try.sh",
      "SCRIPT DEBUG post.txt ALL POST a second-try.sh",
      "SCRIPT HOLD b node.sh held $JOB",
    ];
    const flow = flowIn("scripts", dag.join("\n"), {
      "second-try.sh": "#!/bin/sh\necho out; echo err >&2\n[ -e tried ] || { touch tried; exit 4; }\n",
      "b.wait": "",
    });
    const id = await flow.submit();
    await flow.started("b");
    const b = ["-constraint", `DAGManJobId == ${id} && DAGNodeName == "b"`];
    await pool.output(["hold", ...b]);
    await flow.started("held b");
    flow.delete("b.wait");
    await pool.output(["release", ...b]);
    expect(await pool.finished(id, "ExitCode")).toBe("0");
    expect(flow.read("flow.dag.dagman.out")).toContain("Deferring PRE script of Node a for 1 seconds");
    expect(flow.read("pre.txt")).toMatch(/^(\*\*\* Node=a Type=PRE .*\nerr\n){2}$/);
    expect(flow.read("post.txt")).toMatch(/^\*\*\* Node=a Type=POST .*\nout\nerr\n$/);
  });

  test("loses its sub-DAG's nodes too when it is removed while no condor_dagman runs", async () => {
    const flow = flowIn("dead", "SUBDAG EXTERNAL sub inner.dag", { "inner.dag": "JOB deep n", "deep.wait": "" });
    const id = await flow.submit();
    await flow.started("deep");
    const selection = ["-constraint", `JobBatchId == "${id}.0"`];
    expect(await pool.output(["q", "-nobatch", "-dag", String(id)])).toMatch(/ \|-sub .*\n.* {2}\|-deep /);
    const pids = [flow.pid(), Number.parseInt(flow.read("inner.dag.lock"), 10)];
    await pool.output(["hold", "-constraint", `${selection[1]} && JobUniverse == 7`]);
    await until(() => !pids.some(isAlive));
    await pool.output(["rm", String(id)]);
    await until(async () => (await pool.output(["q", ...selection, "-af", "ClusterId"])) === "");
    expect(await pool.output(["history", "-constraint", 'DAGNodeName == "deep"', "-af", "RemoveReason"])).toContain(
      "OtherJobRemoveRequirements",
    );
  });

  test("carries on after a hold, though its log is gone, and stops at a halt file", async () => {
    const flow = flowIn("held", "JOB one n\nJOB two n\nJOB three n\nPARENT one CHILD two\nPARENT two CHILD three", {
      "one.wait": "",
      "two.wait": "",
    });
    const id = await flow.submit();
    await flow.started("one");
    const pid = flow.pid();
    await pool.output(["hold", String(id)]);
    await until(() => !isAlive(pid));
    flow.delete("one.wait");
    await until(() => pool.output(["history", "-constraint", `DAGManJobId == ${id}`, "-af", "ClusterId"]));
    flow.delete("flow.dag.nodes.log");
    await pool.output(["release", String(id)]);
    await flow.started("two");
    flow.write("flow.dag.halt");
    flow.delete("two.wait");
    expect(await pool.finished(id, "ExitCode", "DAG_Status", "DAG_NodesDone")).toBe("1 6 2");
    expect(flow.trace()).toEqual(["one", "two"]);
  });

  test.for((process.env.SEEDS ?? "1").split(",").map(Number))(
    "runs each node once, however often it is killed (seed %i)",
    async (seed) => {
      const names = Array.from({ length: 24 }, (_, index) => `n${index}`);
      const edges = names.slice(3).map((name, index) => `PARENT n${index} CHILD ${name}`);
      const flow = flowIn(`killed${seed}`, [...names.map((name) => `JOB ${name} n`), ...edges].join("\n"), {
        "n23.wait": "",
      });
      const id = await flow.submit();
      const random = new Random(seed);
      const journal = () => flow.read("flow.dag.journal");
      const killed = new Set();
      // The last node waits for two kills, so that the DAG cannot end while this process is held up.
      const awaitsKill = () => killed.size < 2 && flow.trace().includes("n23");
      // The journal is watched without a pause, since the moments that matter last a millisecond.
      while (killed.size < 6 && !journal().includes("finished")) {
        const pid = await until(() => journal().includes("finished") || (!killed.has(flow.pid()) && flow.pid()));
        const lines = journal().split("\n").length + random.between(1, 10);
        while (journal().split("\n").length < lines && !journal().includes("finished") && !awaitsKill())
          await new Promise(setImmediate);
        if (pid === true || !isAlive(pid)) break;
        process.kill(pid, "SIGKILL");
        killed.add(pid);
        if (killed.size === 2) flow.delete("n23.wait");
      }
      expect(await pool.finished(id, "ExitCode")).toBe("0");
      expect(killed.size).toBeGreaterThan(1);
      expect(flow.trace().toSorted()).toEqual(names.toSorted());
      const submissions = flow.read("flow.dag.dagman.out").match(/ULOG_SUBMIT .*\)/g) ?? [];
      expect(submissions).toEqual([...new Set(submissions)]);
    },
  );
});
