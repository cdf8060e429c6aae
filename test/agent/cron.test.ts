import { existsSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { Cron } from "../../src/agent/cron.ts";
import { startProbe } from "../../src/agent/linux/probe.ts";
import { ClassAd, SYSTEM_ENVIRONMENT } from "../../src/languages/classad/index.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { systemClock } from "../../src/os/system.ts";
import { isAlive, until } from "../support/pool.ts";

let folder: string;
let cron: Cron;
let logged: string[];
let sources: Map<string, (slot: ClassAd) => object | undefined>;

beforeEach(() => {
  folder = realpathSync(mkdtempSync(join(tmpdir(), "kuntur-cron-")));
  logged = [];
  sources = new Map();
  const write = (fields, message) => logged.push(`${message} ${JSON.stringify(fields)}`);
  cron = new Cron({
    clock: systemClock,
    env: SYSTEM_ENVIRONMENT,
    log: { info: write, warn: write, error: write },
    startProbe,
    machineAd: () => ClassAd.fromRecord({ TotalGPUs: 0 }),
    publish: (source, attributesFor) => sources.set(source, attributesFor),
  });
});
afterEach(() => {
  cron.stop();
  rmSync(folder, { recursive: true });
});

/** Writes a script, and gives the configuration that runs it in the test's folder. */
function job(name, script, knobs = {}) {
  writeFileSync(join(folder, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  const all = Object.entries({ EXECUTABLE: join(folder, name), CWD: folder, MODE: "OneShot", ...knobs });
  const lines = all.map(([knob, value]) => `STARTD_CRON_${name}_${knob} = ${value}\n`);
  return `STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) ${name}\n${lines.join("")}`;
}
const configure = (...jobs) => cron.configure(configFromText(jobs.join("")));
const slot = (id = 1) => {
  const ad = ClassAd.fromRecord({ SlotID: id, SlotTypeID: 10 * id, Name: `slot${id}@node` });
  return Object.assign({}, ...[...sources.values()].map((attributesFor) => attributesFor(ad)));
};
const lines = (name) =>
  (existsSync(join(folder, name)) ? readFileSync(join(folder, name), "utf8").match(/.+/g) : []) ?? [];
const hasLogged = (text) => until(() => logged.some((entry) => entry.includes(text)), text);

const COUNTING = 'echo run >>runs; echo "Runs = $(wc -l <runs)"';
const HANGING = "sleep 600 & echo $! >>pids; wait";

test("a job gets its arguments, environment and folder, and its attributes get the prefix", async () => {
  const script = `printf 'Name = "%s"\\nMode = "%s"\\nFolder = "%s"' "$2" "$MODE" "$(pwd)"`;
  configure(job("a", script, { ARGS: `"one 'two words'"`, ENV: "A=1;MODE=fast", PREFIX: "x_" }));
  await until(() => slot().x_Name);
  expect(slot()).toEqual({ x_Name: "two words", x_Mode: "fast", x_Folder: folder, x_LastUpdate: expect.any(Number) });
});

test.each(["Periodic", "WaitForExit"])("a %s job runs again", async (MODE) => {
  configure(job("a", COUNTING, { MODE, PERIOD: MODE === "Periodic" ? "4s" : "1s" }));
  await until(() => slot().Runs >= 2);
  expect(logged).toEqual([]);
});

test("ads go to the slots that they name, and win there over an ad for all", async () => {
  const ads = [
    "Value = 1\nSlotId = 1\n-s1",
    'Value = 2\nSlotName = "slot2@"\n- s2 update:true',
    "Value = 3\nSlotTypeId = 30\n-s3",
    "Value = 4\nSlotMergeConstraint = SlotID == 4\n-s4",
    'Value = 10\nMachine = "other"\n- update:true',
  ];
  configure(job("a", `echo '${ads.join("\n")}'`, { SLOTS: "1, 2, 3, 4, 5" }));
  await until(() => slot(5).Value);
  expect([1, 2, 3, 4, 5, 6].map((id) => slot(id).Value)).toEqual([1, 2, 3, 4, 10, undefined]);
  expect([2, 5].map((id) => Object.keys(slot(id)).sort())).toEqual([
    ["LastUpdate", "Value"],
    ["LastUpdate", "Value"],
  ]);
});

test("a job that stays up replaces its ad at each dash, and hears of a reconfig", async () => {
  const script = `trap 'printf "Second = 2\\n-\\n"' HUP; printf 'First = 1\\n-\\n'; while :; do sleep 0.1; done`;
  const text = job("a", script, { MODE: "WaitForExit", RECONFIG: true });
  configure(text);
  await until(() => slot().First);
  configure(text);
  await until(() => slot().Second);
  expect(slot().First).toBeUndefined();
});

test("a reconfig reruns only jobs that ask for it, and withdraws the attributes of those that are gone", async () => {
  const jobs = [job("a", COUNTING, { RECONFIG_RERUN: true }), job("b", "echo run >>once; echo Once = 1")];
  configure(...jobs);
  await until(() => slot().Runs === 1 && slot().Once);
  configure(...jobs);
  await until(() => slot().Runs === 2);
  configure(jobs[0]);
  expect([lines("once"), slot().Once]).toEqual([["run"], undefined]);
});

test("a late job is killed with its children if KILL says so, and otherwise left until the agent stops", async () => {
  configure(job("a", HANGING, { MODE: "Periodic", PERIOD: 1 }));
  await hasLogged("next run waits");
  await until(() => lines("pids").length > 0);
  expect(lines("pids").map(isAlive)).toEqual([true]);

  configure(job("b", HANGING, { MODE: "Periodic", PERIOD: 1, KILL: true }));
  await until(() => lines("pids").length >= 3 && !lines("pids").slice(0, 2).some(isAlive));
  cron.stop();
  await until(() => !lines("pids").some(isAlive));
});

test("jobs that fail are logged, and the others go on", async () => {
  configure(
    job("fails", "echo Partial = 1; echo 'no sensor' >&2; exit 3"),
    job("killed", "printf 'Half = 12'; kill -9 $$"),
    job("garbles", "echo 'Bad = = 1'; echo Good = 1"),
    job("floods", "exec yes A = 1"),
    job("absent", "", { EXECUTABLE: join(folder, "nothing") }),
    job("timeless", "", { MODE: "Periodic" }),
    job("unwanted", "echo Unwanted = 1", { CONDITION: "TotalGPUs > 0" }),
  );
  for (const text of ["no sensor", "SIGKILL", "Bad = = 1", "printed over", "could not be run", "PERIOD is not set"]) {
    await hasLogged(text);
  }
  await until(() => slot().Partial && slot().Good);
  expect(slot()).toEqual({ Partial: 1, Good: 1, LastUpdate: expect.any(Number) });
});
