import { existsSync, readdirSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startOpenPool } from "../support/control.ts";

let pool;
beforeAll(async () => {
  pool = await startOpenPool(`
    ENABLE_RUNTIME_CONFIG = true
    STARTD.ENABLE_PERSISTENT_CONFIG = true
    PERSISTENT_CONFIG_DIR = $(LOCAL_DIR)/persistent
    SETTABLE_ATTRS_ADMINISTRATOR = Rack*, RESERVED_MEMORY, include
    SETTABLE_ATTRS_CONFIG = Secret
    Rack = "file"
    STARTD_ATTRS = Rack
    SECOND = $(NEGOTIATOR)
    SECOND_ARGS = -local-name second
    second.Rack = "second"
    DAEMON_LIST = $(DAEMON_LIST) SECOND`);
});
afterAll(() => pool.stop());

const startd = (...words) => pool.output(["config_val", "-startd", ...words]);

async function rackAfter(command) {
  await pool.output([command, "-startd"]);
  return startd("Rack");
}

test("-rset beats -set, which beats the files, and only -set outlives a restart", async () => {
  await startd("-set", 'Rack = "kept"');
  await startd("-rset", 'Rack = "fleeting"');
  expect(await startd("Rack")).toBe('"file"');

  expect(await rackAfter("reconfig")).toBe('"fleeting"');
  expect(await startd("-verbose", "Rack")).toContain("# at: <Runtime>");
  expect(await pool.output(["config_val", "-schedd", "Rack"])).toBe('"file"');
  expect(await rackAfter("restart")).toBe('"kept"');

  await startd("-unset", "rack");
  expect(await rackAfter("reconfig")).toBe('"file"');
  expect(readdirSync(`${pool.home}/state/persistent`)).toEqual([".config.STARTD"]);
});

test("each negotiator has its own view, and its own runtime values", async () => {
  await pool.output(["config_val", "-negotiator", "-rset", "RackSize = 7"]);
  await pool.output(["reconfig", "-negotiator"]);

  expect(await pool.output(["config_val", "-negotiator", "Rack", "RackSize"])).toBe('"file"\n7');
  expect(await pool.run(["config_val", "-negotiator", "-name", "second@node", "Rack", "RackSize"])).toEqual({
    status: 1,
    stdout: '"second"\n',
    stderr: "Not defined: RACKSIZE\n",
  });
});

test("-dump takes patterns, and a bad one is named", async () => {
  expect(await startd("-dump", "^startd_attrs$")).toContain("\nSTARTD_ATTRS = Rack\n");
  expect(await pool.run(["config_val", "-startd", "-dump", "("])).toMatchObject({ status: 1, stdout: "" });
});

test.each([
  ["-startd", "START = false", "SETTABLE_ATTRS"],
  ["-startd", "Secret = 1", "ALLOW_CONFIG"],
  ["-schedd", "Rack = 1", "ENABLE_PERSISTENT_CONFIG"],
  ["-startd", "RackA = 1\nSTART = false", "line break"],
  ["-startd", "RackA = 1\rSTART = false", "line break"],
  ["-startd", "RackA = 1 \\", "backslash"],
  ["-startd", "RackA @=end", "not the name of a knob"],
  ["-startd", "Rack/../a = 1", "not the name of a knob"],
  ["-startd", "include = a", "not the name of a knob"],
  ["-startd", "include : a", "NAME = VALUE"],
  ["-startd", "RESERVED_MEMORY = plenty", "must be a number"],
  ["-startd", "Rack = (", "not a valid expression"],
])("%s refuses -set %j", async (daemon, setting, message) => {
  const { status, stderr } = await pool.run(["config_val", daemon, "-set", setting]);
  expect([status, stderr]).toEqual([1, expect.stringContaining(message)]);
  const folder = `${pool.home}/state/persistent`;
  expect((existsSync(folder) ? readdirSync(folder) : []).filter((name) => name !== ".config.STARTD")).toEqual([]);
});
