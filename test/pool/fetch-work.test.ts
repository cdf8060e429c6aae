import { chmodSync, mkdirSync, renameSync } from "node:fs";
import { userInfo } from "node:os";
import { afterAll, beforeAll, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";

const isRoot = process.getuid() === 0;
const owner = isRoot ? "daemon" : userInfo().username;
let pool: ReturnType<typeof preparePool>;

const lines = (name) => (pool.read(`open/${name}`) ?? "").split("\n");

/** Leaves a job for the hook, and gives the reply to it. */
async function fetched(name, script, attributes = "") {
  pool.write(`open/${name}.sh`, `#!/bin/sh\n${script}\n`);
  const ad = `Cmd = "${pool.path(`open/${name}.sh`)}"\nOwner = "${owner}"\nTag = "${name}"\n${attributes}\n`;
  pool.write("open/draft", ad);
  renameSync(pool.path("open/draft"), pool.path("open/next"));
  const reply = await until(() => lines("replies").find((line) => line.includes(` ${name} `)), `the reply to ${name}`);
  return reply.split(" ")[0];
}

const evicted = (name) => until(() => lines("evictions").some((line) => line.includes(` ${name} `)), `${name}'s end`);
const slotIs = (state) => until(async () => (await pool.output(["status", "-af", "State"])) === state, state);

beforeAll(async () => {
  pool = preparePool();
  mkdirSync(pool.path("open"));
  chmodSync(pool.path("open"), 0o777);
  for (const folder of [pool.home, pool.work]) chmodSync(folder, 0o755);
  const hook = (name, script) => {
    pool.write(name, `#!/bin/sh\ncd ${pool.path("open")}\n${script}\n`);
    return pool.path(name);
  };
  const summary = `echo "$1" $(sed -n 's/^Tag = "\\(.*\\)"/\\1/p; /^-----$/p; s/^SlotID = //p')`;
  const knobs = {
    NUM_CPUS: 1,
    NUM_SLOTS: 1,
    NUM_SLOTS_TYPE_1: 1,
    SLOT_TYPE_1: "100%",
    SLOT_TYPE_1_PARTITIONABLE: false,
    START: "TARGET.Unwanted =!= true",
    RANK: "TARGET.Urgent =?= true",
    SLOT1_JOB_HOOK_KEYWORD: "DB",
    FetchWorkDelay: 0,
    DB_HOOK_FETCH_WORK: hook("fetch", "grep -q '^SlotID = 1' && mv next taken 2>/dev/null && cat taken"),
    DB_HOOK_REPLY_FETCH: hook("reply", `${summary} >>replies`),
    DB_HOOK_EVICT_CLAIM: hook("evict", `${summary} >>evictions`),
    DB_HOOK_JOB_EXIT: hook("exit", `echo $1 $(tee exit.ad | grep -E '^(ClusterId|Tag|TransferInput) ' | sort) >>exits`),
  };
  for (const [knob, value] of Object.entries(knobs)) pool.env[`_CONDOR_${knob}`] = String(value);
  await pool.start();
});
afterAll(() => pool.stop());

test("a fetched job runs as its owner in its scratch folder, is counted, and its claim ends when there is no more", async () => {
  const script = 'id -un; echo "$1 $COLOUR"; test "$PWD" = "$_CONDOR_SCRATCH_DIR" && echo "$PWD"';
  const attributes = `Args = "one"\nEnv = "COLOUR=red"\nOut = "${pool.path("open/out")}"`;
  expect(await fetched("plain", script, attributes)).toBe("accept");
  await evicted("plain");

  expect(lines("replies")).toContain("accept plain ----- 1");
  expect(lines("out")).toEqual([owner, "one red", expect.stringMatching(/^\//), ""]);
  expect(lines("exit.ad")).toContain(`Iwd = "${lines("out")[2]}"`);
  expect(lines("exit.ad")).toContainEqual(expect.stringMatching(/^MemoryUsage = \d+$/));
  expect(lines("exits")).toContainEqual(expect.stringMatching(/^exit .*"plain"/));
  await until(async () => JSON.parse(await pool.output(["usage", "--json"])).total.runs === 1, "its usage");
  expect(await pool.output(["usage", "--json"])).toContain(`"${owner}@`);
  expect(await pool.output(["status", "-af", "LastFetchWorkCompleted > 0", "NextFetchWorkDelay"])).toBe("true 0");
});

test("a job and its hooks see the ids that its source gave", async () => {
  const own = `ClusterId = 77\nTransferInput = "x"\nOut = "${pool.path("open/ad")}"`;
  expect(await fetched("known", 'cat "$_CONDOR_JOB_AD"', own)).toBe("accept");
  await evicted("known");
  expect(lines("ad").filter((line) => line.includes("ClusterId"))).toEqual(["ClusterId = 77"]);
  expect(lines("exits")).toContain('exit ClusterId = 77 Tag = "known" TransferInput = "x"');
  await slotIs("Unclaimed");
});

test("a busy slot takes only a job that it ranks higher, and a quarantine evicts that and rejects the next", async () => {
  expect(await fetched("unwanted", "true", "Unwanted = true")).toBe("reject");
  expect(await fetched("long", "exec sleep 600")).toBe("accept");
  await slotIs("Claimed");
  expect(await fetched("equal", "true")).toBe("reject");
  expect(await fetched("urgent", "exec sleep 600", "Urgent = true")).toBe("accept");
  await evicted("long");

  const machine = await pool.output(["status", "-af", "Machine"]);
  await pool.output(["quarantine", machine, "--requeue"]);
  await evicted("urgent");
  expect(await fetched("barred", "true")).toBe("reject");
  await pool.output(["quarantine", machine, "--lift"]);
  // An evicted job does not come back.
  expect(await pool.finished(await pool.submit("executable = /bin/true\nqueue"), "ExitCode")).toBe("0");
  await slotIs("Unclaimed");
});

test.skipIf(lacks("root"))("a job of root, or of nobody known, is rejected", async () => {
  expect(await fetched("root", "true", 'Owner = "root"')).toBe("reject");
  expect(await fetched("stranger", "true", 'Owner = "no-such-account"')).toBe("reject");
});

// The slot then pauses, so this comes last.
test("the exit hook hears of a job that cannot start", async () => {
  expect(await fetched("absent", "true", 'Cmd = "/no/such/program"\nClusterId = 78')).toBe("accept");
  await evicted("absent");
  expect(lines("exits")).toContain('evict ClusterId = 78 Tag = "absent"');
});
