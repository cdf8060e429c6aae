import { expect, test } from "vitest";
import { clauseCountsOf, kindsOf, prospectsOf } from "../../../src/cli/queue/analysis/matches.ts";
import { parseAds, printExpr, SYSTEM_ENVIRONMENT } from "../../../src/languages/classad/index.ts";
import { type Attributes, adsText, runOffline, squeezed } from "../listing/offline.ts";

const slot = (name: string, attributes: Attributes): Attributes => ({
  Name: `"${name}"`,
  Machine: `"${name}.lab"`,
  Memory: 4096,
  Start: true,
  Requirements: "START && TARGET.RequestMemory <= Memory",
  ...attributes,
});

const job = (ProcId: number, attributes: Attributes = {}): Attributes => ({
  ClusterId: 7,
  ProcId,
  JobStatus: 1,
  Owner: '"ana"',
  User: '"ana@lab"',
  RequestMemory: 2048,
  Requirements: "(TARGET.Memory >= RequestMemory) && Name isnt undefined",
  ...attributes,
});

const SLOTS = [
  slot("small", { Memory: 512 }),
  slot("picky", { Start: 'TARGET.Owner == "bob" && TARGET.Project == "x"' }),
  slot("full", { PartitionableSlot: true, Memory: 0, TotalSlotMemory: 8192 }),
  slot("asleep", { Offline: true }),
  slot("mine", { RemoteUser: '"ana@lab"' }),
  slot("theirs", { RemoteUser: '"bob@lab"' }),
  slot("free", {}),
];
const JOBS = [job(0), job(1, { RequestMemory: 99999 }), job(2, { JobStatus: 5, HoldReason: '"lunch"' })];

const parsed = (ads: Attributes[]) => parseAds(adsText(ads), "long");

function analyze(...words: string[]): string[] {
  const files = { jobs: adsText(JOBS), slots: adsText(SLOTS) };
  return squeezed(runOffline(["q", "-jobads", "jobs", "-slotads", "slots", ...words], files).stdout);
}

test("each slot has one prospect for a job", () => {
  const prospects = prospectsOf(parsed(JOBS)[0], parsed(SLOTS), SYSTEM_ENVIRONMENT);
  const names = Object.entries(prospects).map(([key, slots]) => [key, slots.map((ad) => ad.string("Name")).join()]);
  expect(Object.fromEntries(names)).toEqual({
    rejectedByJob: "small",
    rejectsJob: "picky",
    ifDrained: "full",
    offline: "asleep",
    ownJob: "mine",
    otherUser: "theirs",
    available: "free",
  });
});

test("a slot's START is opened into its clauses, also where expressions refer to each other in a circle", () => {
  const counts = (attributes: Attributes) =>
    clauseCountsOf(parsed([attributes])[0], parsed(JOBS), SYSTEM_ENVIRONMENT).map(
      ({ clause, matched }) => `${matched} ${printExpr(clause)}`,
    );
  expect(counts(SLOTS[1])).toEqual([
    '0 TARGET.Owner == "bob"',
    '0 TARGET.Project == "x"',
    "2 TARGET.RequestMemory <= Memory",
  ]);
  expect(counts({ Requirements: "A", A: "true && Requirements" })).toEqual(["3 true", "0 Requirements"]);
});

test("jobs are of one kind unless they differ in what either side reads", () => {
  const jobs = [job(0), job(1, { Args: '"x"' }), job(2, { Project: '"x"' }), job(3, { RequestMemory: 1 })];
  const kinds = kindsOf(parsed(jobs), parsed(SLOTS));
  expect(kinds.map((kind) => kind.map((ad) => ad.number("ProcId")))).toEqual([[0, 1], [2], [3]]);
});

test("the summary has a row per job of a file, and in reverse a row per slot", () => {
  expect(analyze("-analyze:summary").slice(-3)).toEqual([
    "7.0 5 1 1 1 1 ana",
    "7.1 0 0 0 0 0 ana",
    "7.2 5 1 1 1 1 ana",
  ]);
  expect(analyze("-ana:sum,rev")).toEqual(expect.arrayContaining(["picky Stat 0 2 0.00", "free Stat 2 2 66.67"]));
});

test("a report counts the slots for each clause, now and if drained", () => {
  expect(analyze("-analyze", "7.0")).toEqual(
    expect.arrayContaining([
      "RequestMemory = 2048",
      "[0] 5 6 TARGET.Memory >= RequestMemory",
      "1 slots would match if drained",
    ]),
  );
  expect(analyze("-analyze", "7.1").at(-1)).toBe("No machines matched the job's constraints");
});

test("only -better-analyze tests the clauses of a held job", () => {
  const testsClauses = (lines: string[]) => lines.some((line) => line.startsWith("[0]"));
  expect(analyze("-analyze", "7.2").slice(-2)).toEqual(["007.002: Job is held.", "Hold reason: lunch"]);
  expect(testsClauses(analyze("-analyze", "7.2"))).toBe(false);
  expect(testsClauses(analyze("-better-analyze", "7.2"))).toBe(true);
});

test("-reverse with -machine shows why one slot refuses", () => {
  expect(analyze("-better", "-reverse", "-machine", "picky.lab", "7.0")).toEqual(
    expect.arrayContaining([
      'TARGET.Owner = "ana"',
      '[0] 0 TARGET.Owner == "bob"',
      "0 match the requirements of this slot.",
    ]),
  );
});

test("-unmatchable keeps the jobs that no slot could run", () => {
  expect(analyze("-unmatchable", "-af:j", "RequestMemory")).toEqual(["7.1 99999"]);
});
