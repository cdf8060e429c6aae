import { expect, test } from "vitest";
import { inspect } from "../../src/agent/inspection.ts";
import { withUpdate } from "../../src/core/slots/ad-update.ts";
import { ClassAd } from "../../src/languages/classad/index.ts";
import { configFromText } from "../../src/languages/config/index.ts";

const slot = ClassAd.fromRecord({ Name: "slot1@node", MachineResources: "Cpus Memory GPUs" });

test.each([
  ["ann", ["/bin/secret"]],
  ["boss", ["/bin/secret"]],
  ["bob", []],
])("%s sees these programs, and no environment: %j", (account, programs) => {
  const job = ClassAd.fromRecord({ User: "ann@site", Cmd: "/bin/secret", Environment: "KEY=1" });
  const agent = { slotAds: () => [slot], occupants: () => [{ slotName: "slot1@node", job }] };
  const config = configFromText("UID_DOMAIN = site\nALLOW_ADMINISTRATOR = boss@site");
  const ads = inspect(agent, config, { caller: { account } });
  expect(ads.flatMap(({ Cmd }) => Cmd ?? [])).toEqual(programs);
  expect(JSON.stringify(ads)).not.toContain("KEY");
});

test("updates add up, and Has<Universe> keeps the offline universes", () => {
  const first = withUpdate({}, { HasVM: false, VMOfflineReason: "rays", hasjava: false, Rack: 1 }, slot, 100);
  expect(first).toMatchObject({ VMOfflineReason: "rays", VMOfflineTime: 100, JavaOfflineReason: "[unknown reason]" });
  const second = ClassAd.fromRecord(withUpdate(first, { HasVM: true, MyType: "Job" }, slot, 200));
  const names = ["Rack", "VMOfflineTime", "JavaOfflineTime", "MyType"];
  expect(names.map((name) => second.evaluate(name))).toEqual([1, undefined, 100, undefined]);
  expect(second.toRecord().OfflineUniverses.expr.replace(/\s/g, "")).toBe('{"Java",10}');
});

test.each([{ name: "x" }, { Requirements: true }, { AssignedGPUs: "" }, { HasVM: "no" }, { Big: "x".repeat(300_000) }])(
  "bad update %# is refused",
  (update) => expect(() => withUpdate({}, update, slot, 0)).toThrow(),
);
