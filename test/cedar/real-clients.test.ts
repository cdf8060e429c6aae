import { execFile, execFileSync } from "node:child_process";
import { readdirSync, readFileSync, truncateSync } from "node:fs";
import { join, resolve } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { certify, proxyOf } from "../support/credentials.ts";
import { lacks } from "../support/needs.ts";
import { canSwitchUsers, startPool, until } from "../support/pool.ts";
import { freePort } from "../support/ports.ts";

/** Folders of HTCondor's own commands, one for each release, and Pythons with its present and its first bindings. */
const RELEASES = process.env.KUNTUR_TEST_HTCONDOR?.split(":") ?? [];
const PYTHON = process.env.KUNTUR_TEST_PYTHON;
const FIRST_PYTHON = process.env.KUNTUR_TEST_FIRST_PYTHON;
const OWNER = { uid: 1, gid: 1 };
const OTHER = { uid: 2, gid: 2 };
const canRun = canSwitchUsers && RELEASES.length > 0;

describe.skipIf(lacks("other accounts") || lacks("KUNTUR_TEST_HTCONDOR", RELEASES.length > 0))(
  "HTCondor's own clients",
  () => {
    let pool;
    beforeAll(async () => {
      const address = `COLLECTOR_HOST = 127.0.0.1:${await freePort()}\nNETWORK_HOSTNAME = node.pool.test\nNO_DNS = true`;
      const security =
        "SEC_DEFAULT_AUTHENTICATION = REQUIRED\nSEC_DEFAULT_ENCRYPTION = REQUIRED\nALLOW_WRITE = *\nALLOW_DAEMON = daemon@*\nALLOW_ADMINISTRATOR = daemon@*, root@*";
      pool = await startPool({
        config: `${address}\nDEFAULT_DOMAIN_NAME = pool.test\n${security}`,
        knobs: { KUNTUR_SPOOL_USER_MB: 100, KUNTUR_SPOOL_MIN_FREE_MB: 0 },
      });
    });
    afterAll(() => pool.stop());

    const run = (program, words, { env, input, ...user } = OWNER) =>
      new Promise((done) => {
        const settings = { cwd: pool.work, env: { ...pool.env, ...env }, timeout: 50_000, ...user };
        const child = execFile(program, words, settings, (_error, stdout, stderr) =>
          done({ status: child.exitCode, text: (stdout + stderr).trim() }),
        );
        child.stdin.on("error", () => {}).end(input);
      });

    describe.each(canRun ? RELEASES : ["none"])("in %s", (folder) => {
      const real = ([command, ...words], options) => run(join(folder, `condor_${command}`), words, options);
      const submit = async (text) =>
        Number.parseInt((await real(["submit", "-terse"], { ...OWNER, input: text })).text, 10);

      test("submit, list, edit, release and remove jobs", async () => {
        const cluster = await submit("executable = /bin/sleep\narguments = 90\nhold = true\nqueue 2");
        expect((await real(["q"])).text).toMatch(
          new RegExp(`daemon +ID: ${cluster} .* 2 +2 ${cluster}\\.0-1\n[^]*Total for daemon: 2 jobs`),
        );
        expect((await real(["q", "-submitter", "daemon", "-af", "ProcId"])).text).toBe("0\n1");
        expect((await real(["status"])).text).toMatch(/^slot1@node\.pool\.test +LINUX +\w+ +Unclaimed +Idle/m);
        expect((await real(["prio", "-p", "3", `${cluster}.1`])).status).toBe(0);
        expect(await pool.queued(cluster, "JobPrio")).toBe("0\n3");
        expect((await real(["release", `${cluster}.0`])).text).toBe(`Job ${cluster}.0 released`);
        expect((await real(["rm", String(cluster)])).text).toBe(
          `All jobs in cluster ${cluster} have been marked for removal`,
        );
        await pool.finished(`${cluster}.0`, "JobStatus");
      });

      test("are warned only of what they ask for and Kuntur lacks", async () => {
        const textOf = async (command) =>
          (await real(["submit", "-terse"], { ...OWNER, input: `executable = /bin/true\n${command}\nqueue` })).text;
        expect(await textOf("notification = never\nstream_input = false")).toMatch(/^\d+\.0 - \d+\.0$/);
        expect(await textOf("keep_claim_idle = 20")).toContain("does not keep a slot idle");
      });

      test("spool a proxy, on whose attributes the job is matched", async () => {
        pool.write("proxy", await proxyOf(await certify("CN=Ana")));
        const input =
          "executable = /bin/true\nx509userproxy = proxy\nrequirements = x509UserProxyExpiration > 0\nqueue 2";
        const cluster = Number.parseInt((await real(["submit", "-terse", "-spool"], { ...OWNER, input })).text, 10);
        await until(async () => (await pool.queued(cluster, "JobStatus")) === "4\n4");
        await real(["rm", String(cluster)]);
        for (const proc of [0, 1]) expect(await pool.finished(`${cluster}.${proc}`, "ExitCode")).toBe("0");
      });

      test("queue a factory, whose jobs run", async () => {
        const commands =
          "executable = /bin/echo\narguments = $(a) $(b)\noutput = out.$(Cluster).$(Process)\nmax_materialize = 1";
        pool.write("factory.sub", `${commands}\nqueue a, b from (\nx y z\np q\n)\n`);
        const cluster = Number.parseInt((await real(["submit", "-terse", "factory.sub"])).text, 10);
        await pool.finished(`${cluster}.1`, "ExitCode");
        expect([pool.read(`out.${cluster}.0`), pool.read(`out.${cluster}.1`)]).toEqual(["x y z\n", "p q\n"]);
      });

      test("list factories, autoclusters and jobs grouped by value", async () => {
        const cluster = await submit("executable = /bin/true\nrequirements = false\nmax_materialize = 2\nqueue 5");
        const listings = await Promise.all(
          ["-factory", "-autocluster -af AutoClusterId JobCount", "-group-by -af Owner JobIds"].map((words) =>
            real(["q", String(cluster), ...words.split(" ")]),
          ),
        );
        expect(listings.map(({ text }) => text)).toEqual([
          expect.stringMatching(new RegExp(`\n +${cluster}\\. +daemon .* 2 +2 +0 +2 +0 +2 Norm$`)),
          `${await pool.queued(`${cluster}.0`, "AutoClusterId")} 2`,
          `daemon ${cluster}.0 ${cluster}.1`,
        ]);
        await pool.output(["rm", String(cluster)], OWNER);
        await until(async () => (await pool.queued(cluster, "ProcId")) === "");
      });

      test("cannot remove or edit another user's job", async () => {
        const cluster = await submit("executable = /bin/true\nhold = true\nqueue");
        const job = `${cluster}.0`;
        expect(await real(["rm", job], OTHER)).toEqual({ status: 1, text: `Permission denied to remove job ${job}` });
        for (const words of [
          ["rm", "daemon"],
          ["rm", String(cluster)],
          ["release", job],
          ["qedit", job, "A", "1"],
          ["qedit", "-constraint", "true", "A", "1"],
        ])
          expect((await real(words, OTHER)).status).toBe(1);
        expect(await pool.queued(job, "JobStatus", "A")).toBe("5 undefined");
        await pool.output(["rm", job], OWNER);
      });

      test("print why they are refused", async () => {
        const env = { _CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS: "IDTOKENS" };
        expect((await real(["status"], { ...OWNER, env })).text).toContain("this daemon takes FS from there");
      });

      test("spool jobs and fetch their output, or queue nothing", async () => {
        const own = `spooled-${RELEASES.indexOf(folder)}`;
        const big = "0123456789".repeat(70_000);
        for (const [name, text] of Object.entries({ big, "in/empty": "", "out/.keep": "" }))
          pool.write(`${own}/${name}`, text);
        pool.write(`${own}/run.sh`, "#!/bin/sh\nls in; mkdir d; cp big in/empty d\n");
        execFileSync("chown", ["-R", "1:1", pool.path(own)]);
        const spool = (inputs) =>
          real(["submit", "-spool", "-terse"], {
            ...OWNER,
            input: `initialdir = ${own}\nexecutable = ${own}/run.sh\ntransfer_input_files = ${inputs}\nlog = log
              transfer_output_files = d\ntransfer_output_remaps = "d = d$(Process)"\noutput = out/$(Process)\nqueue 2`,
          });
        const cluster = Number.parseInt((await spool("big, in")).text, 10);
        await until(async () => (await pool.queued(cluster, "JobStatus")) === "4\n4");
        // A job's status changes before its log says so.
        const logs = (await pool.queued(cluster, "Iwd", "UserLog"))
          .split("\n")
          .map((line) => resolve(...line.split(" ")));
        await until(() => logs.every((log) => /^005 /m.test(readFileSync(log, "utf8"))));
        await real(["transfer_data", String(cluster)], OTHER);
        expect(pool.read(`${own}/out/0`)).toBeUndefined();
        expect(await real(["transfer_data", String(cluster)])).toEqual({ status: 0, text: "Fetching data files..." });
        expect(["out/1", "d0/empty", "d1/big"].map((name) => pool.read(`${own}/${name}`))).toEqual([
          "empty\n",
          "",
          big,
        ]);
        expect(
          pool
            .events(`${own}/log`)
            .filter((number) => /00[05]/.test(number))
            .join(),
        ).toBe("000,005,000,005");

        await real(["rm", String(cluster)]);
        truncateSync(pool.path(`${own}/big`), 2 ** 30);
        expect(await spool("big")).toEqual({ status: 1, text: expect.stringContaining("quota of 100 MiB") });
        await until(() => readdirSync(join(pool.home, "state/spool/jobs/daemon")).length === 0);
        await until(async () => (await pool.queued(cluster + 1, "JobStatus")) === "");
      });
    });

    const resultOf = async (python, script) => {
      const { text } = await run(python, ["-B", "-"], {
        ...OWNER,
        input: readFileSync(join(import.meta.dirname, script)),
      });
      return text.startsWith("{") ? JSON.parse(text) : text;
    };

    test.skipIf(lacks("KUNTUR_TEST_FIRST_PYTHON", FIRST_PYTHON))(
      "the first-generation bindings make the calls that Toil relies on",
      async () => {
        expect(await resultOf(FIRST_PYTHON, "first-bindings.py")).toEqual({ exit: [3], edited: [true], removed: 1 });
      },
    );

    test.skipIf(lacks("KUNTUR_TEST_PYTHON", PYTHON))("the Python bindings spool and retrieve", async () => {
      expect(await resultOf(PYTHON, "spooling.py")).toEqual({ made: "spooled" });
    });

    test.skipIf(lacks("KUNTUR_TEST_PYTHON", PYTHON))("the bindings replace a spooled job's proxy", async () => {
      pool.write("first.pem", await proxyOf(await certify("CN=Ana")));
      pool.write("second.pem", await proxyOf(await certify("CN=Ana"), { seconds: 7000 }));
      expect(await resultOf(PYTHON, "proxy.py")).toEqual({
        delegated: 2,
        unspooled: "refused",
        copied: 1,
        junk: "refused",
      });
    });

    test.skipIf(lacks("KUNTUR_TEST_PYTHON", PYTHON))("the bindings keep records of users and projects", async () => {
      expect(await resultOf(PYTHON, "records.py")).toEqual({
        added: 1,
        disabled: [{ Enabled: false, Room: 7, DisableReason: "away" }],
        ignored: "NumJobs",
        refused: [true, true],
        edited: [{ Enabled: true, Room: 8 }],
        removed: [],
        projects: { fern: [0, null], moss: [2, "B"] },
        inUse: expect.stringContaining("moss has jobs in the queue"),
        left: ["moss"],
      });
    });

    test.skipIf(lacks("KUNTUR_TEST_PYTHON", PYTHON))("the manual's count of methods adds up", async () => {
      const { calls } = await resultOf(PYTHON, "methods.py");
      const manual = readFileSync(join(import.meta.dirname, "../../docs/compatibility.md"), "utf8");
      const [section] = /### The bindings' methods[^]*?\n## /.exec(manual);
      const absent = section.match(/^\| `.*? \|/gm).flatMap((cell) => cell.match(/[\w.]+/g));
      expect(calls).toEqual(expect.arrayContaining(absent));
      expect(section).toContain(`${calls.length - absent.length} of the ${calls.length} calls`);
    });

    test.skipIf(lacks("KUNTUR_TEST_PYTHON", PYTHON))("the bindings store a token, which their job gets", async () => {
      expect(await resultOf(PYTHON, "credd.py")).toEqual({
        refusal: expect.stringContaining("add-oauth -s box -H read"),
        stored: "box_read",
        fetched: "secret",
        output: "secret",
        left: "",
      });
    });

    test.skipIf(lacks("KUNTUR_TEST_PYTHON", PYTHON))(
      "the Python bindings make every call that the manual lists",
      async () => {
        expect(await resultOf(PYTHON, "bindings.py")).toEqual({
          slots: [4],
          events: "EXECUTE JOB_SUSPENDED JOB_UNSUSPENDED JOB_EVICTED EXECUTE JOB_EVICTED JOB_HELD JOB_RELEASED".split(
            " ",
          ),
          edited: 1,
          left: [3],
          outputs: ["one 0\n", "two 1\n", "three 2\n"],
          since: 1,
          runs: [0, 1],
          resources: [],
        });
      },
    );
  },
);
