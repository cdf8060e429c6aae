import { expect, test } from "vitest";
import {
  type AdRecord,
  ClassAd,
  exprField,
  fromField,
  ListValue,
  literal,
  parseExpr,
  Real,
  realField,
} from "../../../src/languages/classad/index.ts";
import { adOf } from "./helpers.ts";

test("names ignore case and keep their first spelling", () => {
  const ad = ClassAd.fromRecord({ Cpus: 1, Name: "x", CPUS: 2 });
  ad.assign({ name: "y" });
  expect(ad.toRecord()).toEqual({ Cpus: 2, Name: "y" });
  expect(ad.toRecord(["NAME", "Absent"])).toEqual({ Name: "y" });
});

test("a job's ad falls through to its cluster's, whose expressions see the job's values", () => {
  const cluster = ClassAd.fromRecord({ Base: 10, Total: exprField("Base + ProcId"), Note: "all" });
  const job = ClassAd.fromRecord({ ProcId: 3, base: 20, Note: { expr: "undefined" } }, cluster);
  expect([job.number("Total"), job.string("Note"), cluster.number("Total")]).toEqual([23, undefined, undefined]);
  expect([job.has("total"), job.hasOwn("total")]).toEqual([true, false]);
  expect(job.names()).toEqual(["Base", "Total", "Note", "ProcId"]);

  job.delete("Base");
  job.delete("Total");
  expect(job.number("Total")).toBe(13);
  expect(job.ownRecord()).toEqual({ ProcId: 3, Note: { expr: "undefined" } });
});

test("ads of one shape do not share values, nor names added later", () => {
  const [first, second] = [ClassAd.fromRecord({ A: 1 }), ClassAd.fromRecord({ A: 2 })];
  first.setValue("B", 3);
  second.setValue("C", 4);
  expect([first.toRecord(), second.toRecord()]).toEqual([
    { A: 1, B: 3 },
    { A: 2, C: 4 },
  ]);
  expect(second.has("B")).toBe(false);
});

test("ads keep working after so many names that shapes and keys were forgotten", () => {
  const early = ClassAd.fromRecord({ Early: 1, Sum: exprField("Early + Late") });
  for (let index = 0; index < 120_000; index++) ClassAd.fromRecord({ [`Custom${index}`]: index });
  early.setValue("LATE", 2);
  expect(early.number("sum")).toBe(3);
});

test("a field keeps the type of its value", () => {
  const ad = new ClassAd();
  ad.setValue("Whole", new Real(5));
  ad.setValue("Fraction", 0.1);
  ad.setValue("Huge", 2n ** 60n);
  ad.setValue("Small", 7n);
  ad.setValue("List", ListValue.of([1, "é"]));
  ad.set("Path", parseExpr('strcat("C:\\tmp", Name)'));
  expect(ad.toRecord()).toEqual({
    Whole: realField(5),
    Fraction: 0.1,
    Huge: { expr: "1152921504606846976" },
    Small: 7,
    List: { expr: '{ 1,"é" }' },
    Path: { expr: 'strcat("C:\\\\tmp",Name)' },
  });
  expect(fromField(realField(5))).toEqual(literal(new Real(5)));
});

test("equal texts give the identical expression", () => {
  expect(fromField({ expr: "Cpus > 1" })).toBe(fromField({ expr: ["Cpus", "1"].join(" > ") }));
});

test("__proto__ is a name like any other", () => {
  const record: AdRecord = JSON.parse('{"__proto__": {"expr": "constructor ?: 4"}}');
  const ad = ClassAd.fromRecord(record);
  expect(ad.number("__proto__")).toBe(4);
  expect(Object.entries(ad.toRecord())).toEqual(Object.entries(record));
});

test("typed getters give undefined for a value of another type", () => {
  const ad = adOf('[Load = 0.5; Name = "x"; Idle = true]');
  expect([ad.number("Load"), ad.number("Idle"), ad.number("Name")]).toEqual([0.5, 1, undefined]);
  expect([ad.boolean("Load"), ad.boolean("Name"), ad.string("Load")]).toEqual([true, undefined, undefined]);
});

test("a list's items are evaluated in the ad where it was found", () => {
  const list = adOf("[N = 2; L = {N + 1, [k = 5]}]").evaluate("L") as ListValue;
  const [sum, nested] = list.values();
  expect([sum, (nested as ClassAd).number("k")]).toEqual([3, 5]);
});

test("a function of one attribute follows it, wherever it is found and whatever it refers to", () => {
  const ad = ClassAd.fromRecord({ Rounded: exprField("quantize(Size, {10})"), Size: 1 });
  const seen = [ad.number("Rounded"), ad.number("Rounded")];
  for (const change of [{ Size: 11 }, { Size: exprField("Base"), Base: 21 }, { Base: 31 }]) {
    ad.assign(change);
    seen.push(ad.number("Rounded"));
  }
  ad.delete("Size");
  for (const Size of [41, 51]) seen.push(ad.number("Rounded", ClassAd.fromRecord({ Size })));
  expect(seen).toEqual([10, 10, 20, 30, 40, 50, 60]);
});
