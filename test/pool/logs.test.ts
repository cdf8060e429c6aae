import { existsSync, mkdirSync, readFileSync, readlinkSync, statSync, writeFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { preparePool } from "../support/pool.ts";

const OPEN = "ALLOW_READ = *\nALLOW_WRITE = *\nALLOW_DAEMON = *\nALLOW_ADMINISTRATOR = *";
const pool = preparePool({ config: `${OPEN}\nTRUNC_STARTD_LOG_ON_OPEN = true` });
const log = (name) => `${pool.home}/state/log/${name}`;
beforeAll(() => {
  mkdirSync(log(""), { recursive: true });
  for (const name of ["StartLog", "SchedLog"]) writeFileSync(log(name), "from before\n");
  return pool.start();
});
afterAll(() => pool.stop());

test("only the log that is to be truncated starts empty", () => {
  expect(readFileSync(log("StartLog"), "utf8")).toMatch(/^\{"level"/);
  expect(readFileSync(log("SchedLog"), "utf8")).toMatch(/^from before\n\{"level"/);
});

test("a limit that is neither a size nor a time is passed over with a warning", async () => {
  pool.configure(`${OPEN}\nMAX_SCHEDD_LOG = 1.5 Gb`);
  const { status, stdout, stderr } = await pool.run(["reconfig"]);
  expect([status, stdout + stderr]).toEqual([0, expect.stringContaining("MAX_SCHEDD_LOG must be a size or a time")]);
});

test("after a reconfig each log follows its own limit", async () => {
  pool.configure(`${OPEN}\nMAX_DEFAULT_LOG = 50 Bytes\nMAX_SCHEDD_LOG = 1 Mb\nMAX_NUM_KUNTUR_AUDIT_LOG = 1`);
  await pool.output(["reconfig"]);
  const names = ["MasterLog", "CollectorLog", "SchedLog", "StartLog", "AuditLog"];
  expect(names.filter((name) => !existsSync(log(`${name}.old`)))).toEqual(["SchedLog"]);
  expect(statSync(log("AuditLog")).mode & 0o777).toBe(0o600);
  expect(readlinkSync(`/proc/${pool.pidOf("agent")}/fd/2`)).toBe(log("StartLog"));
});
