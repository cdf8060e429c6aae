import { spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import {
  chmodSync,
  chownSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { findGuestId, isGuestAccount } from "../../../src/agent/run/accounts.ts";
import { mountsProblem } from "../../../src/agent/run/confinement.ts";
import { configFromText } from "../../../src/languages/config/index.ts";
import { accountByName } from "../../../src/os/system.ts";
import { lacks } from "../../support/needs.ts";
import { AccessPoint } from "./access-point.ts";
import { AT_ONCE, AWAIT_GATE, Machine, parentOf, until } from "./machine.ts";

const SUCCESS = { kind: "exited", exit: { kind: "code", code: 0 } };
const CAN_MOUNT = mountsProblem() === undefined;

function removedLater(path: string): string {
  onTestFinished(() => rmSync(path, { recursive: true, force: true }));
  return path;
}

function openFolderIn(parent: string): string {
  const folder = removedLater(mkdtempSync(join(parent, "kuntur-isolation-")));
  chmodSync(folder, 0o777);
  return folder;
}

async function jobUid(machine: Machine): Promise<number> {
  await machine.outcome(machine.script("id -u"));
  return Number(machine.read("out"));
}

describe.skipIf(lacks("mounts", CAN_MOUNT))("private folders", () => {
  test("two jobs at once each have their own /tmp, /var/tmp and /dev/shm, and the host sees neither", async () => {
    const machine = new Machine();
    const paths = ["/tmp", "/var/tmp", "/dev/shm"].map((folder) => removedLater(`${folder}/kuntur-${randomUUID()}`));
    const body = `echo $1 | tee ${paths.join(" ")} >ready.$1; ${AWAIT_GATE}; cat ${paths.join(" ")}`;
    const runs = ["a", "b"].map((name) => machine.script(body, { Args: name, Out: name }));
    await until(() => machine.read("ready.a") && machine.read("ready.b"));
    expect(paths.filter((path) => existsSync(path))).toEqual([]);
    machine.write("gate", "");
    for (const run of runs) await machine.outcome(run);
    expect([machine.read("a"), machine.read("b")]).toEqual(["a\na\na\n", "b\nb\nb\n"]);
    for (const run of runs) machine.runner.release(run);
    await until(() => machine.leftovers().length === 0);
  });

  test("a job finds its own files in them, also through a link, and no others", async () => {
    const machine = new Machine();
    const [work, other] = [openFolderIn("/dev/shm"), openFolderIn("/var/tmp")];
    const Cmd = removedLater(`/var/tmp/kuntur-${randomUUID()}`);
    writeFileSync(Cmd, `#!/bin/sh\ncat ${work}/data "$(pwd -P)/data"; ls -d ${other} $0\n`, { mode: 0o755 });
    writeFileSync(`${work}/data`, "data\n");
    symlinkSync(work, `${machine.home}/link`);
    await machine.outcome(machine.start({ Cmd, Iwd: `${machine.home}/link`, Out: `${machine.home}/out` }));
    expect(machine.read("out")).toBe(`data\ndata\n${Cmd}\n`);
  });

  test("a job finds its interpreter, and the links on the way to its files", async () => {
    const machine = new Machine();
    const [tools, links, data] = [openFolderIn("/var/tmp"), openFolderIn("/dev/shm"), openFolderIn("/var/tmp")];
    symlinkSync("/bin/sh", `${tools}/sh`);
    writeFileSync(`${data}/job`, `#!${tools}/sh\ncat input; echo new >results/file\n`, { mode: 0o755 });
    symlinkSync(data, `${links}/data`);
    symlinkSync(`${links}/../${basename(links)}/data/job`, `${machine.home}/job`);
    const [inputs, results] = [openFolderIn("/var/tmp"), openFolderIn("/dev/shm")];
    writeFileSync(`${inputs}/file`, "input\n");
    symlinkSync(`${inputs}/file`, `${machine.home}/input`);
    symlinkSync(results, `${machine.home}/results`);
    const lists = { TransferInput: "input", TransferOutput: "results/file" };
    await machine.outcome(machine.start({ Cmd: `${machine.home}/job`, Out: "out", ...lists }));
    expect([machine.read("out"), machine.read("results/file")]).toEqual(["input\n", "new\n"]);
  });

  test("a job finds what its arguments and variables name, if its account owns that", async () => {
    const machine = new Machine();
    const [given, option, onPath, linked, foreign, unnamed] = [1, 2, 3, 4, 5, 6].map(() => openFolderIn("/var/tmp"));
    const uid = await jobUid(machine);
    for (const folder of [given, option, onPath, linked, unnamed]) chownSync(folder, uid, 0);
    symlinkSync(linked, `${machine.home}/link`);
    const job = {
      Arguments: `${given}/script.py --out=${option}/new link/file ${foreign} /var/tmp /var/tmp/`,
      Environment: `PATH=/bin:${onPath}/bin:/usr/bin`,
    };
    await machine.outcome(machine.script("ls -d /var/tmp/kuntur-isolation-*", job));
    expect(machine.read("out").trim().split("\n")).toEqual([given, option, onPath, linked].sort());
  });

  test("a job that works in such a folder itself has the machine's", async () => {
    const machine = new Machine();
    const other = openFolderIn("/var/tmp");
    const run = machine.script(`test -d ${other}`, { Iwd: "/var/tmp", Out: "/dev/null", Err: "/dev/null" });
    expect(await machine.ending(run)).toEqual(SUCCESS);
  });

  test("the site chooses them, and may name one that the machine lacks", async () => {
    const [hidden, shared] = [openFolderIn("/var/tmp"), openFolderIn("/dev/shm")];
    const machine = new Machine(`MOUNT_UNDER_SCRATCH = /absent, ${hidden}\nMOUNT_PRIVATE_DEV_SHM = false`);
    await machine.outcome(machine.script(`touch ${hidden}/file ${shared}/file`));
    expect([existsSync(`${hidden}/file`), existsSync(`${shared}/file`), machine.read("err")]).toEqual([
      false,
      true,
      "",
    ]);
  });

  test("a job that asks for more gets them, without the use of setuid programs, and no job has a capability", async () => {
    const machine = new Machine();
    const look = "grep -E 'CapPrm|CapEff|NoNewPrivs' /proc/self/status | xargs";
    const body = `ls -A /usr/share /tmp/new | xargs; touch /usr/share/file; ${look}`;
    const noCapability = `CapPrm: ${"0".repeat(16)} CapEff: ${"0".repeat(16)}`;
    await machine.outcome(machine.script(body, { MountUnderScratch: "/usr/share,/tmp/new" }));
    expect(machine.read("out") + machine.read("err")).toBe(`/tmp/new: /usr/share:\n${noCapability} NoNewPrivs: 1\n`);
    await machine.outcome(machine.script(look));
    expect(machine.read("out")).toBe(`${noCapability} NoNewPrivs: 0\n`);
  });

  test("what the host mounts later appears in a running job", async () => {
    const machine = new Machine();
    const place = join(machine.home, "auto");
    const mount = (...words: string[]) => expect(spawnSync("mount", words).status).toBe(0);
    mkdirSync(place);
    mount("--make-shared", "-t", "tmpfs", "tmpfs", place);
    try {
      mkdirSync(`${place}/late`);
      const run = machine.script(`${AWAIT_GATE}; cat auto/late/file`);
      await machine.pid();
      mount("-t", "tmpfs", "tmpfs", `${place}/late`);
      machine.write("auto/late/file", "late\n");
      machine.write("gate", "");
      await machine.outcome(run);
      expect(machine.read("out")).toBe("late\n");
    } finally {
      spawnSync("umount", ["-R", place]);
    }
  });
});

test.each(["/absent", "relative", "/"])("a job that cannot have its folder %s does not run", async (folder) => {
  const machine = new Machine();
  const ending = await machine.ending(machine.script("true", { MountUnderScratch: folder }));
  expect(ending).toMatchObject({ hold: { code: 6, reason: expect.stringContaining("mount_under_scratch") } });
  expect(machine.read("pid")).toBe("");
});

describe.skipIf(lacks("root"))("guests", () => {
  async function startGuest(machine: Machine, user: string): Promise<{ run: string; uid: number }> {
    const Out = randomUUID();
    const run = machine.script(`id -u; ${AWAIT_GATE}`, { Owner: user, User: `${user}@far`, Out, Err: "/dev/null" });
    return { run, uid: await machine.pid(Out) };
  }

  test.each(["", "SLOT1_USER = nobody", "KUNTUR_GUEST_UIDS = 61000-61002"])(
    "with %j, users never share an account, across a restart too, and one user's jobs do",
    async (knobs) => {
      const machine = new Machine(knobs);
      const [ann, bob] = [await startGuest(machine, "ann"), await startGuest(machine, "bob")];
      machine.restart();
      const [cy, again] = [await startGuest(machine, "cy"), await startGuest(machine, "ann")];
      expect(new Set([ann.uid, bob.uid, cy.uid]).size).toBe(3);
      expect(again.uid).toBe(ann.uid);
      for (const { uid } of [ann, bob, cy]) expect(isGuestAccount(machine.config, uid)).toBe(true);
      expect(isGuestAccount(machine.config, accountByName("daemon")?.uid ?? 0)).toBe(false);
    },
  );

  test("a job is refused while every id is taken, and runs once one is given back", async () => {
    const machine = new Machine("KUNTUR_GUEST_UIDS = 61000-61000");
    const { run } = await startGuest(machine, "ann");
    const asBob = () => machine.ending(machine.script("true", { User: "bob@far" }));
    expect(await asBob()).toEqual({ kind: "refused", reason: expect.stringContaining("KUNTUR_GUEST_UIDS") });
    machine.runner.stop(run, AT_ONCE);
    await machine.outcome(run);
    machine.runner.release(run);
    await until(async () => (await asBob()).kind === "exited");
  });

  test.skipIf(lacks("mounts", CAN_MOUNT))(
    "a guest has a name, which it cannot change, and cannot enter another's folder",
    async () => {
      const machine = new Machine();
      const { run } = await startGuest(machine, "ann");
      const body = `echo $(id -un) $(id -gn) $USER $(id -un 0); test -w /etc/passwd || ls ${machine.execute}/run_${run}`;
      await machine.outcome(machine.script(body, { User: "bob@far" }));
      expect(machine.read("out")).toMatch(/^(guest\d+) \1 \1 root\n$/);
      expect(machine.read("err")).toContain("Permission denied");
    },
  );
});

test("a guest never gets the id of an account, and a range must be one", () => {
  expect(findGuestId("ann", { first: 1, last: 2 }, () => false)).toBeUndefined();
  expect(() => isGuestAccount(configFromText("KUNTUR_GUEST_UIDS = 0-9"), 2 ** 30)).toThrow("FIRST-LAST");
});

describe("the standard streams on a shared file system", () => {
  test.each([
    ["rm out/o", "a\nb\n"],
    ["rm -r out", "a\nb\n"],
    ["mv out old; mkdir out; echo stale >out/o", "a\nb\n"],
    ["echo stale >old; touch -d yesterday old; mv old out/o", "a\nb\n"],
    ["echo b; sed -i s/a/A/ out/o; exit", "A\nb\n"],
  ])("have their folder made, and are in place after: %s", async (mischief, printed) => {
    const machine = new Machine();
    const run = machine.script(`echo a; echo oops >&2; ${mischief}; echo b`, { Out: "out/o", Err: "deep/er/e" });
    expect(await machine.ending(run)).toEqual(SUCCESS);
    expect([machine.read("out/o"), machine.read("deep/er/e")]).toEqual([printed, "oops\n"]);
  });

  test("hold the job if they cannot be put back", async () => {
    const machine = new Machine();
    const ending = await machine.ending(machine.script("echo a; rm -r sub; touch sub", { Out: "sub/out" }));
    expect(ending).toMatchObject({ hold: { code: 7, reason: expect.stringContaining("cannot be put back") } });
  });

  test.each([
    { In: "data", Out: "link" },
    { In: "data", Err: "./data" },
    { Cmd: "data", Out: "data" },
    { TransferInput: "other, data", Out: "data" },
    { UserLog: "data", Out: "data" },
  ])("do not empty a file that the job needs: %j", async (job) => {
    const machine = new Machine();
    const data = machine.write("data", "precious", 0o777);
    symlinkSync(data, `${dirname(data)}/link`);
    const ending = await machine.ending(machine.start({ Cmd: "/bin/cat", ...job }));
    expect(ending).toMatchObject({ hold: { code: 7, reason: expect.stringContaining("a file of its own") } });
    expect(machine.read("data")).toBe("precious");
  });
});

test.each(["rm -rf *", "rm _condor_stdout; echo other >_condor_stdout", "ln -sf /etc/passwd _condor_stdout"])(
  "what a job in a sandbox prints returns after: %s",
  async (mischief) => {
    const machine = new Machine();
    const access = new AccessPoint(machine);
    const run = machine.script(`echo a; echo oops >&2; ${mischief}; echo b`, { ShouldTransferFiles: "YES" });
    expect(await machine.ending(run)).toEqual(SUCCESS);
    await access.publish(run);
    expect([machine.read("out"), machine.read("err")]).toEqual(["a\nb\n", "oops\n"]);
  },
);

describe("the lease", () => {
  test.each([-1e9, 1e9])("is renewed by an agent whose clock is off by %d s", async (offset) => {
    const machine = new Machine();
    const run = machine.script("sleep 4.5", {}, { leaseSeconds: 3 });
    await until(() => {
      const seconds = Date.now() / 1000 + offset;
      utimesSync(join(machine.root, "spool/runs/.lease"), seconds, seconds);
      return machine.reportsOf(run).some(({ kind }) => kind === "ended");
    });
    expect(await machine.ending(run)).toEqual(SUCCESS);
  });

  test("starts afresh when a machine thaws that was frozen for longer", async () => {
    const machine = new Machine();
    const run = machine.script(`${AWAIT_GATE}; sleep 4.5; echo late; sleep 90`, {}, { leaseSeconds: 4 });
    const shim = parentOf(await machine.pid());
    await until(() => machine.reportsOf(run).length > 0);
    process.kill(shim, "SIGSTOP");
    machine.write("gate", "");
    await until(() => machine.read("out"));
    const thawedMs = performance.now();
    process.kill(shim, "SIGCONT");
    expect(await machine.ending(run)).toEqual({ kind: "lost", reason: expect.stringContaining("lease") });
    expect(performance.now() - thawedMs).toBeGreaterThan(3900);
  });
});

test("arguments, variables and paths reach the job byte for byte", async () => {
  const machine = new Machine();
  const job = { Arguments: "é\udcff", Environment: "V=\udce9", Out: "o\udc80" };
  await machine.outcome(machine.script(`printf %s "$1" "$V" o* | od -An -tx1 >seen`, job));
  expect(machine.read("seen")).toBe(" c3 a9 ff e9 6f 80\n");
});

test("a job's stack is as large as the machine allows, unless it asks, and it has the pool's limit on open files", async () => {
  const machine = new Machine();
  vi.stubEnv("KUNTUR_JOB_OPEN_FILES", "777");
  onTestFinished(() => void vi.unstubAllEnvs());
  await machine.outcome(machine.script("echo $(ulimit -Ss) $(ulimit -Hs) $(ulimit -Sn) $(ulimit -Hc)"));
  expect(machine.read("out")).toMatch(/^(\S+) \1 777 0\n$/);
  await machine.outcome(machine.script("ulimit -Ss", { StackSize: 2 ** 20 }));
  expect(machine.read("out")).toBe("1024\n");
});
