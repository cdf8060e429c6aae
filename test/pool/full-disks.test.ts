import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";

const TRANSFERRED = "should_transfer_files = YES\nrequest_disk = 2M";

describe.skipIf(lacks("mounts"))("with small disks, which only root can mount", () => {
  let pool;
  let disks;
  beforeAll(async () => {
    pool = preparePool({ knobs: { KUNTUR_MIN_FREE_DISK: 2, KUNTUR_FULL_DISK_PATIENCE: 8 } });
    disks = {
      scratch: `${pool.home}/state/execute`,
      records: `${pool.home}/records`,
      user: pool.path("small"),
    };
    pool.env["_CONDOR_STARTD.SPOOL"] = disks.records;
    for (const folder of Object.values(disks)) {
      mkdirSync(folder, { recursive: true });
      execFileSync("mount", ["-t", "tmpfs", "-o", "size=8m", "kuntur-test", folder]);
    }
    await pool.start();
  });
  afterAll(() => {
    for (const folder of Object.values(disks)) spawnSync("umount", ["--lazy", folder]);
    return pool.stop();
  });

  /** Returns what makes room again. */
  function fill(folder) {
    expect(() => writeFileSync(`${folder}/filler`, Buffer.alloc(9 << 20))).toThrow("ENOSPC");
    return () => rmSync(`${folder}/filler`);
  }
  const unfitFor = (words) => until(async () => (await pool.output(["status", "-af", "UnfitReason"])).includes(words));
  const told = (job, words) => until(async () => (await pool.run(["why", `${job}.0`])).stdout.includes(words), words);

  test.each([
    ["scratch", "short of scratch disk"],
    ["records", "free in SPOOL"],
  ])("a full %s disk keeps jobs waiting, says why, and recovers", async (disk, words) => {
    const makeRoom = fill(disks[disk]);
    await unfitFor(words);
    const job = await pool.submit(`executable = /bin/echo\narguments = done\noutput = ${disk}\n${TRANSFERRED}\nqueue`);
    await told(job, words);
    makeRoom();
    expect(await pool.finished(job, "ExitCode", "NumJobStarts")).toBe("0 1");
    expect(pool.read(disk)).toBe("done\n");
  });

  test("a job that fails because others filled the scratch disk runs again", async () => {
    pool.write("late.sh", `#!/bin/sh\nuntil [ -e ${pool.path("gate")} ]; do sleep 0.05; done\necho result\n`);
    const job = await pool.submit(`executable = late.sh\noutput = late\nlog = late.log\n${TRANSFERRED}\nqueue`);
    await until(() => pool.events("late.log").includes("001"));
    const makeRoom = fill(disks.scratch);
    await unfitFor("scratch disk");
    pool.write("gate", "");
    await until(() => pool.read("late.log").includes("scratch disk had filled up"));
    makeRoom();
    expect(await pool.finished(job, "ExitCode", "NumJobStarts")).toBe("0 2");
    expect(pool.read("late")).toBe("result\n");
  });

  test("a job that fills the scratch disk itself keeps its failure", async () => {
    pool.write("hog.sh", "#!/bin/sh\nexec cat /dev/zero >hoard\n");
    const job = await pool.submit(`executable = hog.sh\ntransfer_output_files = ""\n${TRANSFERRED}\nqueue`);
    expect(await pool.finished(job, "ExitCode", "NumJobStarts")).toBe("1 1");
  });

  test("an exit code of 0 is not believed after the scratch disk was full for a while", async () => {
    const wait = (gate) => `until [ -e ${pool.path(gate)} ]; do sleep 0.05; done`;
    pool.write(
      "cut.sh",
      `#!/bin/sh\n${wait("full")}\nhead -c 100000 /dev/zero >cut\ntouch ${pool.path("tried")}\n${wait("room")}\n`,
    );
    const job = await pool.submit(`executable = cut.sh\nlog = cut.log\n${TRANSFERRED}\nqueue`);
    await until(() => pool.events("cut.log").includes("001"));
    const makeRoom = fill(disks.scratch);
    pool.write("full", "");
    await until(() => pool.read("tried") === "");
    await unfitFor("scratch disk");
    makeRoom();
    pool.write("room", "");
    expect(await pool.finished(job, "ExitCode", "NumJobStarts")).toBe("0 2");
    expect(pool.read("cut")).toHaveLength(100_000);
  });

  test("a job that fills the scratch disk itself and exits with 0 is held, and returns nothing", async () => {
    pool.write("careless.sh", "#!/bin/sh\ncat /dev/zero >half\nexit 0\n");
    const job = await pool.submit(`executable = careless.sh\n${TRANSFERRED}\nqueue`);
    await until(async () => (await pool.queued(job, "HoldReasonCode", "HoldReasonSubCode")) === "34 104");
    expect(pool.read("half")).toBeUndefined();
  });

  test("kept folders give way before the scratch disk runs short", async () => {
    pool.write("leave.sh", "#!/bin/sh\nmkdir left\nhead -c 2M /dev/zero >left/data\n");
    const job = await pool.submit(`executable = leave.sh\n${TRANSFERRED}\nqueue`);
    await pool.finished(job, "ExitCode");
    expect((await pool.run(["fetch", String(job)])).status).toBe(0);
    writeFileSync(`${disks.scratch}/neighbour`, Buffer.alloc(3 << 20));
    await until(async () => (await pool.run(["fetch", String(job)])).stderr.includes("no longer has"));
    rmSync(`${disks.scratch}/neighbour`);
  });

  test("kept folders count as free after a restart, and give way to a job that asks for their room", async () => {
    pool.write("leave.sh", "#!/bin/sh\nmkdir left\nhead -c 2M /dev/zero >left/data\n");
    const job = await pool.submit(`executable = leave.sh\n${TRANSFERRED}\nqueue`);
    await pool.finished(job, "ExitCode");
    expect((await pool.run(["fetch", String(job)])).status).toBe(0);
    const agent = pool.pidOf("agent");
    process.kill(agent, "SIGKILL");
    await until(() => pool.pidOf("agent") !== agent);
    pool.write("large.sh", "#!/bin/sh\nhead -c 6M /dev/zero >data && rm data\n");
    const large = await pool.submit(`executable = large.sh\n${TRANSFERRED}\nrequest_disk = 7M\nqueue`);
    expect(await pool.finished(large, "ExitCode")).toBe("0");
    expect((await pool.run(["fetch", String(job)])).stderr).toContain("no longer has");
  });

  test("output waits for room on its owner's disk, and its job is held only when patience ends", async () => {
    const echo = (name, more) =>
      `executable = /bin/echo\narguments = kept\noutput = small/${name}\n${TRANSFERRED}\n${more}`;
    const makeRoom = fill(disks.user);
    const held = await pool.submit(echo("never", "queue"));
    await until(async () => (await pool.queued(held, "HoldReasonCode", "HoldReasonSubCode")) === "12 28");
    const job = await pool.submit(echo("out.$(Process)", "queue\nstream_output = true\nqueue"));
    await told(job, "No space left on device");
    makeRoom();
    for (const proc of [0, 1]) {
      expect(await pool.finished(`${job}.${proc}`, "ExitCode", "NumJobStarts")).toBe("0 1");
      expect(pool.read(`small/out.${proc}`)).toBe("kept\n");
    }
  });

  test("events wait for room on their log's disk", async () => {
    const job = await pool.submit("executable = /bin/true\nlog = small/log\nhold = true\nqueue");
    await until(() => pool.events("small/log").length > 0);
    // The log's last page would have room for the rest.
    pool.write("small/log", `${pool.read("small/log").padEnd(4095, "\n")}\n`);
    const makeRoom = fill(disks.user);
    await pool.output(["release", String(job)]);
    await told(job, "whether the log's disk is full");
    makeRoom();
    await pool.finished(job, "ExitCode");
    expect(pool.events("small/log").filter((event) => event === "001" || event === "005")).toEqual(["001", "005"]);
  });
});
