import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism, tmpdir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readConfig } from "../../src/languages/config/index.ts";
import { configHost, loadConfig } from "../../src/os/config.ts";

function folderWith(files: Record<string, string>): string {
  const folder = mkdtempSync(join(tmpdir(), "kuntur-config-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

function load(files: Record<string, string>, env: NodeJS.ProcessEnv = {}) {
  const folder = folderWith(files);
  return loadConfig({ env: { CONDOR_CONFIG: join(folder, "root"), HOME: folder, ...env } });
}

const personalPool = (env: NodeJS.ProcessEnv) => readConfig(configHost(env, undefined), { files: [] });

test("folders are read in byte order, then local files, then the environment", () => {
  const files = {
    root: "A = root\nLOCAL_CONFIG_FILE = $(CONFIG_ROOT)/local\nLOCAL_CONFIG_DIR = $(CONFIG_ROOT)/d, /absent",
    "d/a": "A = $(A) a",
    "d/B": "A = $(A) B",
    "d/a~": "A = backup",
    "d/sub/c": "A = nested",
    local: "A = $(A) local\nLOCAL_CONFIG_FILE = $(CONFIG_ROOT)/last",
    last: "A = $(A) last",
  };
  expect(load(files, { _condor_a: "$(A) environment" }).get("A")).toBe("root B a local last environment");
});

test("a user's own file is read after the site's", () => {
  const folder = folderWith({ root: "A = site", user_config: "A = $(A) user" });
  const host = { ...configHost({}, "root"), userFolder: () => folder };
  expect(readConfig(host, { files: [join(folder, "root")] }).get("A")).toBe("site user");
});

test("an absent file is an error unless the site allows it", () => {
  expect(() => load({})).toThrow("root does not exist");
  expect(() => load({ root: "\nLOCAL_CONFIG_FILE = /absent" })).toThrow(/root:2: .*\/absent does not exist/);
  expect(load({ root: "LOCAL_CONFIG_FILE = /absent\nREQUIRE_LOCAL_CONFIG_FILE = false" }).files).toHaveLength(1);
});

test("a command's output is read, and its failure is an error that leaves no cache", () => {
  expect(load({ root: `include command : "echo 'A = two  spaces'"` }).get("A")).toBe("two  spaces");
  const cache = join(folderWith({}), "cache");
  expect(() => load({ root: `include command into ${cache} : false` })).toThrow("ended with status 1");
  expect(existsSync(cache)).toBe(false);
});

test("another subsystem's view does not see later edits", () => {
  const config = load({ root: "STARTD.A = old" });
  writeFileSync(config.files[0], "STARTD.A = new");
  expect(config.forSubsystem("STARTD").get("A")).toBe("old");
});

test("some facts of the host may be overridden, and others not", () => {
  const config = load({ root: "ARCH = other\nUSERNAME = other\nNETWORK_INTERFACE = lo" }, { OMP_THREAD_LIMIT: "1" });
  expect(["ARCH", "USERNAME", "IP_ADDRESS"].map((name) => config.get(name))).toEqual([
    "other",
    userInfo().username,
    "127.0.0.1",
  ]);
  expect([config.integer("DETECTED_CPUS"), config.integer("NUM_CPUS")]).toEqual([availableParallelism(), 1]);
});

test("a configured pool is closed by default, and is never taken for a personal one", () => {
  const config = loadConfig({ env: { CONDOR_CONFIG: "ONLY_ENV" } });
  expect(config.get("ALLOW_WRITE")).toBeUndefined();
  expect(config.files).not.toEqual([]);
});

test("a personal pool belongs to its user, and has an address for each folder", () => {
  const config = personalPool({ HOME: "/home/a$(b)" });
  expect(config.files).toEqual([]);
  expect(config.get("SPOOL")).toBe("/home/a$(b)/.local/state/kuntur/spool");
  expect(config.get("ALLOW_READ")).toBe(`${userInfo().username}@*`);
  const addressOf = (env: NodeJS.ProcessEnv) => personalPool(env).get("COLLECTOR_HOST");
  expect(addressOf({ XDG_STATE_HOME: "/s" })).toBe(addressOf({ KUNTUR_HOME: "/s/kuntur/" }));
  expect(addressOf({ KUNTUR_HOME: "/a" })).not.toBe(addressOf({ KUNTUR_HOME: "/a", _CONDOR_LOCAL_DIR: "/b" }));
});
