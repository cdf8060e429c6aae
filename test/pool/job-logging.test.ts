import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { configFromText } from "../../src/languages/config/index.ts";
import { wantsDebugLines } from "../../src/languages/config/log-rules.ts";
import { startPool, until } from "../support/pool.ts";

let pool: Awaited<ReturnType<typeof startPool>>;
let folder: string;

const linesOf = (log) =>
  readFileSync(join(folder, log), "utf8")
    .split("\n")
    .flatMap((line) => (line.startsWith("{") && line.endsWith("}") ? [JSON.parse(line)] : []));
const about = (log, job) => linesOf(log).filter((line) => line.job === job && line.level === "info");
const logged = (log, job, message) => until(() => about(log, job).some(({ msg }) => msg === message), message);

beforeAll(async () => {
  const knobs = { NUM_CPUS: "1", NUM_SLOTS: "1", RANK: "TARGET.Liked ?: 0", NEGOTIATOR_DEBUG: "D_FULLDEBUG" };
  pool = await startPool({ knobs });
  folder = await pool.output(["config_val", "LOG"]);
});
afterAll(() => pool.stop());

test("a machine's log has each job's start and end, and only the log that asks for more gets it", async () => {
  const id = await pool.submit("executable = /bin/false\nqueue 5");
  for (const proc of [0, 1, 2, 3, 4]) {
    const job = `${id}.${proc}`;
    await logged("StartLog", job, "a job ended");
    const names = { owner: expect.stringContaining("@"), slot: expect.stringMatching(/^slot1@/) };
    expect(about("StartLog", job)).toMatchObject([
      { msg: "a job starts", ...names },
      { msg: "a job ended", ...names, outcome: "exited", exitCode: 1 },
    ]);
  }
  await until(() => linesOf("CollectorLog").some(({ msg, job }) => msg === "matched a job" && job === `${id}.4`));
  expect(linesOf("StartLog").filter(({ level }) => level === "debug")).toEqual([]);
});

test("a preemption is logged with its reason by the manager and by the machine", async () => {
  const victim = `${await pool.submit("executable = /bin/sleep\narguments = 600\nqueue")}.0`;
  await logged("StartLog", victim, "a job starts");
  const winner = await pool.submit("executable = /bin/true\naccounting_group_user = other\n+Liked = 1\nqueue");
  await logged("StartLog", victim, "a job ended");
  await logged("CollectorLog", victim, "preempting a job");
  const reason = expect.stringContaining(`preempted by job ${winner}.0`);
  expect(about("CollectorLog", victim)).toMatchObject([{ reason, grounds: "rank" }]);
  expect(about("StartLog", victim).slice(1, 4)).toMatchObject([
    { msg: "a job must leave", reason, grounds: "rank" },
    { msg: "stopping a job", reason },
    { msg: "a job ended", outcome: "stopped", reason },
  ]);
});

test.each([
  ["", false],
  ["ALL_DEBUG = D_CAT, D_SUB_SECOND D_ALWAYS", false],
  ["SCHEDD_DEBUG = D_FULLDEBUG", false],
  ["ALL_DEBUG = D_FULLDEBUG\nSTARTD_DEBUG = -D_FULLDEBUG\nSTARTER_DEBUG = D_FULLDEBUG:0", false],
  ["ALL_DEBUG = D_ALWAYS:2", true],
  ["STARTER_DEBUG = d_pid|d_fulldebug", true],
  ["STARTD_DEBUG = D_COMMAND", true],
])("%j gives the agent debugging lines: %s", (text, isWanted) => {
  expect(wantsDebugLines(configFromText(text), "STARTD")).toBe(isWanted);
});
