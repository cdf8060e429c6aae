import { expect, test } from "vitest";
import { Latches } from "../../../src/agent/latches.ts";
import { limitSettingsOf } from "../../../src/agent/run/confinement.ts";
import { SiteRules, siteRulesIn } from "../../../src/core/queue/admission.ts";
import { ClassAd, printExpr } from "../../../src/languages/classad/index.ts";
import { configFromText, restrictsNothing } from "../../../src/languages/config/index.ts";
import { logRulesOf } from "../../../src/languages/config/log-rules.ts";
import { toleratedFaults } from "../../../src/languages/config/restrictions.ts";
import { managerSettingsOf } from "../../../src/manager/settings.ts";

function asDaemon(subsystem: string, text: string) {
  const options = { subsystem, tolerates: restrictsNothing };
  return configFromText(text, options);
}

test.each([
  ["SCHEDD", "", "SYSTEM_PERIODIC_HOLD_REASON", undefined],
  ["SCHEDD", "", "SYSTEM_PERIODIC_HOLD_long_SUBCODE", undefined],
  ["SCHEDD", "", "SUBMIT_REQUIREMENT_Small_REASON", undefined],
  ["SCHEDD", "SUBMIT_REQUIREMENT_Small_IS_WARNING = true", "SUBMIT_REQUIREMENT_Small", undefined],
  ["NEGOTIATOR", "", "PREEMPTION_REQUIREMENTS", "false"],
  ["STARTD", "", "SLOT_TYPE_1_RANK", undefined],
  ["STARTD", "STARTD_ATTRS = Room\nSTARTER_JOB_ENVIRONMENT = PLACE=$(Room)", "Room", undefined],
])("%s with %j passes over a faulty %s, and says so", (subsystem, more, knob, inEffect) => {
  const config = asDaemon(subsystem, `${knob} = (1 +\n${more}`);
  const expr = config.expr(knob);
  expect(expr && printExpr(expr)).toBe(inEffect);
  expect(toleratedFaults(config, subsystem)).toMatchObject([
    { problem: expect.stringContaining(knob), at: { line: 1 } },
  ]);
});

test.each([
  ["START", ""],
  ["SYSTEM_PERIODIC_REMOVE", ""],
  ["SUBMIT_REQUIREMENT_Small", ""],
  ["NEGOTIATOR_SLOT_CONSTRAINT", ""],
  ["Banned", "STARTD_ATTRS = Banned\nSTART = Banned =!= true"],
])("a faulty %s is an error, since it restricts", (knob, more) => {
  expect(() => asDaemon("STARTD", `${knob} = (1 +\n${more}`).expr(knob)).toThrow("not a valid expression");
});

test("a faulty size of a log, or number, goes back to its default", () => {
  const config = asDaemon("COLLECTOR", "MAX_DEFAULT_LOG = 2 Kb\nMAX_COLLECTOR_LOG = big\nPRIORITY_HALFLIFE = a day");
  expect([logRulesOf(config, "COLLECTOR").limit.amount, config.number("PRIORITY_HALFLIFE")]).toEqual([2048, 86400]);
});

test.each([
  ["DEFAULT_PRIO_FACTOR = 0", { negotiators: [{ sharing: { defaultFactor: 1000 } }] }],
  ["PRIORITY_HALFLIFE = -1", { negotiators: [{ sharing: { halfLifeMs: 86_400_000 } }] }],
  ["DEFRAG_SCHEDULE = gentle", { defrag: { speed: "graceful" } }],
])("the manager passes over %s, and says so", (line, settings) => {
  const config = asDaemon(
    "COLLECTOR",
    `${line}\nDAEMON_LIST = MASTER COLLECTOR NEGOTIATOR DEFRAG\nCOLLECTOR_HOST = cm`,
  );
  expect(managerSettingsOf(config)).toMatchObject(settings);
  expect(toleratedFaults(config, "COLLECTOR")).toMatchObject([
    { problem: expect.stringContaining(line.split(" ")[0]), at: { line: 1 } },
  ]);
});

test("a listed rule that is not defined is left out with a warning", () => {
  const config = asDaemon("SCHEDD", "JOB_TRANSFORM_NAMES = Gone Tag\nJOB_TRANSFORM_Tag = SET Tag 1");
  expect(siteRulesIn(config).transforms).toMatchObject([{ knob: "JOB_TRANSFORM_Tag" }]);
  expect(toleratedFaults(config, "SCHEDD")).toMatchObject([{ code: "undefined-rule" }]);
});

test.each([
  ["A = x\nA += y\nA +,= z", "x y,z"],
  ["A +&&= x\nA +&&= y", "x && y"],
  ["A = $(B)\nA += y\nB = x", "x y"],
])("%j appends", (text, value) => {
  expect(configFromText(text).get("A")).toBe(value);
});

test.each([
  ["soft", "none"],
  ["custom", "none"],
  ["Hard", "slot"],
])("the memory policy %s limits a job to %s", (policy, limit) => {
  expect(limitSettingsOf(configFromText(`CGROUP_MEMORY_LIMIT_POLICY = ${policy}`)).memory).toBe(limit);
});

test("a transform in the form of a ClassAd copies, deletes, sets and evaluates, in that order", () => {
  const config = configFromText(`
    PER_CORE = 1000
    JOB_TRANSFORM_NAMES = Wide
    JOB_TRANSFORM_Wide @=end
      [ eval_set_RequestMemory = RequestCpus * each; each = $(PER_CORE) + 24;
        set_RequestCpus = 8; copy_RequestCpus = "AskedCpus"; delete_Note = true; set_Price = "$(DOLLAR)(each)";
        Requirements = TARGET.RequestCpus > 1 && Owner != "TARGET.each" ]
    @end`);
  const rules = new SiteRules({ ...siteRulesIn(config), userMaps: [] }, new ClassAd(), {
    nowSeconds: () => 0,
    random: () => 0,
  });
  const after = (RequestCpus: number) => {
    const job = rules.transformed(ClassAd.fromRecord({ Owner: "ann", RequestCpus, Note: "n" }));
    return ["AskedCpus", "RequestCpus", "RequestMemory", "Note", "Price"].map((name) => job.evaluate(name));
  };
  expect(after(2)).toEqual([2, 8, 8192, undefined, "$(each)"]);
  expect(after(1)).toEqual([undefined, 1, undefined, "n", undefined]);
});

test("a latch keeps the time at which its value last changed", () => {
  const config = configFromText("STARTD_LATCH_EXPRS = Busy\nBusy = LoadAvg > 1");
  let now = 0;
  const latches = new Latches({ nowSeconds: () => (now += 10), random: () => 0 });
  const seen = [0, 2, 3, 0].map((LoadAvg) => latches.attributesFor(ClassAd.fromRecord({ LoadAvg }), config));
  expect(seen.map(({ BusyValue, BusyTime }) => [BusyValue, BusyTime])).toEqual([
    [0, 10],
    [1, 20],
    [1, 20],
    [0, 30],
  ]);
});
