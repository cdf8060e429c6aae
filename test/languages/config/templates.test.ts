import { expect, test } from "vitest";
import { SiteRules, siteRulesIn } from "../../../src/core/queue/admission.ts";
import { type AdRecord, ClassAd, evaluate } from "../../../src/languages/classad/index.ts";
import { configFromText, unenforceableRestrictions } from "../../../src/languages/config/index.ts";
import { templateNames } from "../../../src/languages/config/templates/table.ts";

const MAP = "* ann physics,chemistry\n";

/** The job's `attribute` once it is queued, or else the first objection to it. */
function admitted(use: string, job: AdRecord, attribute: string) {
  const userMaps = ["AssignAccountingGroup", "projects"].map((name) => ({ name, text: MAP, file: name }));
  const record = { ...siteRulesIn(configFromText(`use FEATURE : ${use}`)), userMaps };
  const rules = new SiteRules(record, new ClassAd(), { nowSeconds: () => 0, random: Math.random });
  const ad = rules.transformed(ClassAd.fromRecord(job));
  return rules.objectionsTo(ad)[0]?.reason ?? ad.string(attribute);
}

test.each([
  ["(f)", { Owner: "ann" }, "physics.ann"],
  ["(f)", { Owner: "ann", AcctGroup: "chemistry", AcctGroupUser: "bob" }, "chemistry.ann"],
  ["(f)", { Owner: "ann", AccountingGroup: "biology.bob" }, "physics.ann"],
  ["(f)", { Owner: "ann", AcctGroup: "biology" }, "ann is not a member of the accounting group biology"],
  ["(f)", { Owner: "bob" }, "bob is not a member of any accounting group"],
  ["(f, false)", { Owner: "ann", AcctGroup: "biology" }, "physics.ann"],
  ["(f, false)", { Owner: "bob", AcctGroup: "physics" }, "bob is not a member of any accounting group"],
])("AssignAccountingGroup%s and %j give %j", (args, job, outcome) => {
  expect(admitted(`AssignAccountingGroup${args}`, job, "AccountingGroup")).toBe(outcome);
});

test.each(["SetJobAttrFromUserMap(ProjectName, Owner, projects, f)", "AssignProjectName(projects, f)"])(
  "%s refuses a user whom the map lacks",
  (use) => {
    expect(admitted(use, { Owner: "ann", ProjectName: "biology" }, "ProjectName")).toBe("physics");
    const refusal = admitted(use, { Owner: "bob", ProjectName: "physics" }, "ProjectName");
    expect(refusal).toBe("The map projects gives no ProjectName for bob");
  },
);

test("a job for an annex does not run elsewhere", () => {
  expect(admitted("HPC_Annex", { Owner: "ann", TargetAnnexName: "a" }, "Owner")).toContain("no annexes");
});

test.each([
  ["SECURITY : FIPS", "SEC_DEFAULT_ENCRYPTION", ["required"]],
  [
    "SECURITY : Recommended(batch, ann@*, bob@*)",
    "ALLOW_ADMINISTRATOR",
    ["batch@*", "condor@password", "ann@*", "bob@*"],
  ],
  ["SECURITY : Recommended", "SEC_READ_ENCRYPTION", []],
  ["SECURITY : Recommended_v9_0", "ALLOW_ADMINISTRATOR", ["condor@*", "condor_pool@*", "root@*"]],
  ["ROLE : get_htcondor_execute", "ALLOW_DAEMON", ["condor@*", "condor@password"]],
  ["SECURITY : User_Based", "ALLOW_ADMINISTRATOR", ["condor@*", "condor@password", "root@*"]],
  ["EXPERIMENTAL : HADFixedPort(NEGOTIATOR, cm, 1, 2)", "REPLICATION_LIST", ["cm:2"]],
  ["FEATURE : Remote_Config(START, RANK)", "SETTABLE_ATTRS_CONFIG", ["START", "RANK"]],
])("use %s sets %s", (use, knob, items) => {
  expect(configFromText(`use ${use}`).list(knob)).toEqual(items);
});

const UNUSED = {
  KeyboardIdle: 9999,
  LoadAvg: 0,
  CondorLoadAvg: 0,
  ClockDay: 2,
  ClockMin: 600,
  EnteredCurrentActivity: 0,
};

test.each([
  ["Desktop_Hours(9, 17, 1)", { ClockMin: 500 }, [true, false]],
  ["Desktop_Hours(9, 17, 1)", { ClockMin: 520 }, [false, false]],
  ["Desktop_Hours(9, 17, 1)", { ClockMin: 535 }, [false, true]],
  ["Desktop_Hours(9, 17, 1)", { ClockDay: 6 }, [true, false]],
  ["Desktop_Idle", {}, [true, false]],
  ["Desktop_Idle", { KeyboardIdle: 5 }, [false, true]],
  ["Desktop_Idle", { LoadAvg: 2, CpuBusyValue: 1, CpuBusyTime: 0 }, [false, true]],
  ["Desktop_Idle", { LoadAvg: 2, CpuBusyValue: 1, CpuBusyTime: 2 ** 40 }, [false, false]],
  ["Desktop_Hours(9, 17)\nWorkdayBeginHour = 11", {}, [true, false]],
  ["Desktop_Idle(8, 17)", { KeyboardIdle: 5, ClockMin: 1200 }, [true, false]],
])("under %s, a slot with %j starts and evicts jobs: %j", (use, slot, verdicts) => {
  const config = configFromText(`use POLICY : ${use}`);
  const ad = ClassAd.fromRecord({ ...UNUSED, ...slot });
  expect(["START", "PREEMPT"].map((knob) => evaluate(config.expr(knob), ad))).toEqual(verdicts);
});

test.each(["ROLE", "SECURITY"])("no %s template keeps a daemon from starting", (category) => {
  for (const name of templateNames(category)) {
    const config = configFromText(`use ${category} : ${name}`);
    const daemons = ["MASTER", "COLLECTOR", "SCHEDD", "STARTD"];
    expect(daemons.flatMap((daemon) => unenforceableRestrictions(config, daemon))).toEqual([]);
  }
});
