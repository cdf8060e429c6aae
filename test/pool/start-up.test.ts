import { spawn, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, readlinkSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { NO_DEBUGGER_FLAG } from "../../src/os/debugger-flag.ts";
import { lacks } from "../support/needs.ts";
import { isAlive, KUNTUR, preparePool, until } from "../support/pool.ts";
import { freePort } from "../support/ports.ts";

const ROLES = ["master", "manager", "access", "agent"];
const HELD = "executable = /bin/true\nhold = true\nqueue";
const WAITER = '#!/bin/sh\necho $$ >>"$1/starts"\nuntil [ -e "$1/go" ]; do sleep 0.1; done\n';

function prepared(options) {
  const pool = preparePool(options);
  onTestFinished(() => pool.stop());
  return pool;
}

async function startWaiter(pool) {
  pool.write("waiter", WAITER);
  const job = await pool.submit(`executable = waiter\narguments = ${pool.work}\nqueue`);
  return { job, pid: Number(await until(() => pool.read("starts"))) };
}

describe("SIGUSR1", () => {
  const logsOf = (pool) =>
    readdirSync(join(pool.home, "state/log"))
      .map((name) => readFileSync(join(pool.home, "state/log", name), "utf8"))
      .join("");

  /** How many listening TCP sockets a process has. */
  function listeners(pid) {
    const lines = ["tcp", "tcp6"].flatMap((name) => readFileSync(`/proc/net/${name}`, "utf8").split("\n"));
    const inodes = lines
      .map((line) => line.trim().split(/\s+/))
      .flatMap((words) => (words[3] === "0A" ? words[9] : []));
    return readdirSync(`/proc/${pid}/fd`).filter((fd) => {
      try {
        return inodes.includes(/^socket:\[(\d+)/.exec(readlinkSync(`/proc/${pid}/fd/${fd}`))?.[1]);
      } catch {
        return false;
      }
    }).length;
  }
  const listens = (pid) => listeners(pid) > 0;

  test("leaves every daemon running, and without a debugger", async () => {
    const pool = await prepared().start();
    const pids = ROLES.map(pool.pidOf);
    for (const pid of pids) process.kill(pid, "SIGUSR1");
    await pool.output(["reconfig"]);
    expect(pids.every(isAlive)).toBe(true);
    // The manager and the access point each have their port for HTCondor's clients, and the agent has one for Chirp.
    expect(pids.map(listeners)).toEqual([0, 1, 1, 1]);
    expect(logsOf(pool)).not.toMatch(/debugger|inspector/i);
    for (const pid of pids.slice(1)) expect(readFileSync(`/proc/${pid}/cmdline`, "utf8")).toContain(NO_DEBUGGER_FLAG);
  });

  /** Runs a long command that gets the signal before any of Kuntur's code has run. */
  function signalledEarly(pool, program, words, options = "") {
    pool.write("early.cjs", 'process.kill(process.pid, "SIGUSR1"); while (process.uptime() < 0.3);');
    pool.write("job.log", "000 (001.000.000) 2026-01-01 00:00:00 Job submitted from host: <127.0.0.1:1>\n...\n");
    const env = { ...pool.env, NODE_OPTIONS: `--require ${pool.path("early.cjs")} ${options}` };
    const child = spawn(program, [...words, "job.log"], { env, cwd: pool.work, stdio: ["ignore", "ignore", "pipe"] });
    onTestFinished(() => child.kill());
    const said = [];
    child.stderr.on("data", (text) => said.push(text));
    return { pid: child.pid, said: () => said.join("") };
  }

  test("opens nothing while a linked command starts", async () => {
    const pool = prepared();
    await pool.output(["link", "bin"]);
    const { pid, said } = signalledEarly(pool, pool.path("bin/condor_wait"), []);
    expect(await until(said)).toMatch(/^Unable to resolve/);
    expect(listens(pid)).toBe(false);
  });

  test("has its debugger closed again in a command that Node.js began without the flag", async () => {
    const { pid, said } = signalledEarly(prepared(), process.execPath, [KUNTUR, "wait"], "--inspect-port=0");
    expect(await until(said)).toMatch(/^Debugger listening/);
    await until(() => !listens(pid));
    expect(isAlive(pid)).toBe(true);
  });
});

test("SIGUSR2 ends the daemons and keeps the job, whose command waits for the next ones, and SIGTERM evicts it", async () => {
  const pool = await prepared().start();
  const { job, pid } = await startWaiter(pool);
  await until(async () => (await pool.queued(job, "NumJobStarts")) === "1", "the start to be reported");
  const daemons = ROLES.map(pool.pidOf);
  process.kill(daemons[0], "SIGUSR2");
  await until(() => !daemons.some(isAlive));
  const asked = pool.queued(job, "JobStatus", "NumJobStarts");
  await pool.start();
  expect([await asked, isAlive(pid)]).toEqual(["2 1", true]);
  await pool.output(["down"]);
  expect([pool.read("starts"), isAlive(pid)]).toEqual([`${pid}\n`, false]);
});

test("a stop evicts the job of an agent that has crashed and is not yet back", async () => {
  const pool = await prepared().start();
  const { pid } = await startWaiter(pool);
  // The pause before the next agent doubles each time.
  for (let crashes = 0, last = 0; crashes < 6; crashes++) {
    last = await until(() => pool.pidOf("agent") !== last && pool.pidOf("agent"));
    process.kill(last, "SIGKILL");
    await until(() => !existsSync(`/proc/${last}`));
  }
  await pool.output(["down"]);
  expect(isAlive(pid)).toBe(false);
});

test("two pools that ask for any port each get their own commands", async () => {
  const [one, other] = [1, 2].map(() => prepared({ config: "COLLECTOR_HOST = 127.0.0.1:0\nALLOW_ADMINISTRATOR = *" }));
  await one.start();
  expect((await other.run(["status"])).status).toBe(1);
  await other.start();
  await one.output(["quarantine", await one.output(["status", "-af", "Machine"]), "--reason", "mine"]);
  expect(await one.output(["orders"])).toContain("mine");
  expect(await other.output(["orders"])).not.toContain("mine");
});

describe("of several managers without a database", () => {
  test.each([
    ["by its address", (a, b) => `COLLECTOR_HOST = 127.0.0.2:${a}, 127.0.0.1:${b}`],
    ["by its port", (a, b) => `COLLECTOR_HOST = 127.0.0.1:${a}, 127.0.0.1:${b}\nCOLLECTOR_ARGS = -p ${b}`],
    ["by no name at all", () => "COLLECTOR_HOST = one.test, two.test\nNO_DNS = true"],
  ])("one that is known as a later one %s refuses to start", async (_, textOf) => {
    const pool = prepared({ config: textOf(await freePort(), await freePort()) });
    const { status, stderr } = await pool.run(["master"]);
    expect([status, stderr]).toEqual([1, expect.stringMatching(/only the first.*\n.*KUNTUR_DATABASE_URL/)]);
    expect(existsSync(join(pool.home, "state/spool/kuntur.sqlite"))).toBe(false);
  });

  test("the first runs", async () => {
    const pool = prepared({
      config: `COLLECTOR_HOST = localhost:${await freePort()}, 127.0.0.2:${await freePort()}\nALLOW_READ = *`,
    });
    expect(await (await pool.start()).output(["status", "-af", "State"])).toBe("Unclaimed");
  });
});

/** A host with a name, and the pool's folder as `setUp` mounts it. Returns a way to run commands there. */
async function hostOf(pool, name, setUp = "true") {
  const script = `hostname ${name} && ip link set lo up && ${setUp} && echo up && sleep infinity`;
  const namespaces = ["--uts", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"];
  const holder = spawn("unshare", [...namespaces, "bash", "-c", script], { stdio: ["ignore", "pipe", "inherit"] });
  const crash = () => holder.kill("SIGKILL");
  onTestFinished(crash);
  await new Promise((resolve) => holder.stdout.once("data", resolve));
  const init = readFileSync(`/proc/${holder.pid}/task/${holder.pid}/children`, "utf8").trim();
  const run = (words, input) =>
    spawnSync("nsenter", ["-t", init, "-u", "-m", "-n", "-p", `--wd=${pool.work}`, ...words], {
      env: pool.env,
      encoding: "utf8",
      input,
    });
  const kuntur = (line, input) => {
    const { stdout, stderr } = run([process.execPath, KUNTUR, ...line.split(" ")], input);
    return `${stdout}${stderr}`.trim();
  };
  return { run, kuntur, crash: () => crash() && until(() => !isAlive(init)) };
}

describe.skipIf(lacks("namespaces"))("a personal pool", () => {
  test("keeps its queue and history when its host is renamed, while it runs or after a crash", async () => {
    const pool = prepared();
    const laptop = await hostOf(pool, "at-home");
    laptop.kuntur("up");
    laptop.kuntur("run -- /bin/true");
    laptop.kuntur("submit", HELD);
    laptop.run(["hostname", "on-the-train"]);
    await until(() => laptop.kuntur("history -af ClusterId"));
    expect(laptop.kuntur("q -af ClusterId")).toBe("2");
    await laptop.crash();

    // Release 0.1 kept no name, so it comes from the store.
    rmSync(join(pool.home, "state/host-name"));
    const renamed = await hostOf(pool, "at-work");
    expect(renamed.kuntur("up")).toContain("is up,");
    expect([renamed.kuntur("q -af ClusterId"), renamed.kuntur("history -af ClusterId")]).toEqual(["2", "1"]);
    expect(renamed.kuntur("release 2")).toContain("released");
    await until(() => renamed.kuntur("history 2 -af ExitCode") === "0");
  });

  test.skipIf(lacks("bindfs"))(
    "in a folder that two hosts share runs on one, and moves only when that one has fallen silent",
    async () => {
      const pool = prepared();
      const [server, state] = [join(pool.home, "server"), join(pool.home, "state")];
      for (const folder of [server, state]) mkdirSync(folder);
      const mount = `bindfs -o attr_timeout=0,entry_timeout=0,negative_timeout=0 ${server} ${state}`;
      const [one, other] = [await hostOf(pool, "login-a", mount), await hostOf(pool, "login-b", mount)];
      one.kuntur("up");
      one.kuntur("submit", HELD);
      expect(other.kuntur("up")).toMatch(/is running on login-a.*\n.*KUNTUR_HOME/);
      one.kuntur("submit", HELD);

      const pids = ROLES.map((role) => readFileSync(join(server, `lock/kuntur-${role}.pid`), "utf8").trim());
      const { ino } = statSync(join(server, "spool/kuntur.sqlite"));
      one.run(["kill", "-STOP", ...pids]);
      expect(other.kuntur("up")).toContain("is up,");
      expect(statSync(join(server, "spool/kuntur.sqlite")).ino).not.toBe(ino);
      one.run(["kill", "-CONT", ...pids]);
      await until(() => !/^[^Z]/m.test(one.run(["ps", "-o", "stat=", ...pids]).stdout.trim()));
      other.kuntur("submit", HELD);
      other.kuntur("down");

      expect(one.kuntur("up")).toContain("is up,");
      expect(one.kuntur("q -af ClusterId")).toBe("1\n2\n3");
    },
    90_000,
  );
});
