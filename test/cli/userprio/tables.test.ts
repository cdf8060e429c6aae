import { expect, test } from "vitest";
import { type Attributes, adsText, runOffline, squeezed } from "../listing/offline.ts";

const MARCH_2020 = Date.UTC(2020, 2, 5, 9, 30) / 1000;

function record(name: string, group: string, cores: number, more: Attributes = {}): Attributes {
  return {
    Name: `"${name}"`,
    AccountingGroup: `"${group}"`,
    IsAccountingGroup: !name.includes("@"),
    PriorityFactor: "1000.0",
    ResourcesUsed: cores,
    WeightedResourcesUsed: cores,
    WeightedAccumulatedUsage: 1800 * cores,
    BeginUsageTime: MARCH_2020 - 86_400,
    LastUsageTime: MARCH_2020,
    LastUpdate: MARCH_2020,
    ...more,
  };
}

const PLAIN = [
  record("<none>", "<none>", 5),
  record("ann@lab", "<none>", 4, { Priority: 2500, Floor: 0, Ceiling: 8 }),
  record("bob@lab", "<none>", 1, { Priority: 700, Floor: 2, Ceiling: -1 }),
  record("idle@lab", "<none>", 0, { Priority: 500 }),
];
const quota = (amount: number, policy: string) => ({
  ConfigQuota: amount,
  EffectiveQuota: amount,
  SubtreeQuota: amount,
  SurplusPolicy: `"${policy}"`,
});
const GROUPED = [
  ...PLAIN,
  record("art", "art", 2, quota(6, "byquota")),
  record("art.ink", "art.ink", 3, quota(3, "no")),
  record("zoo", "zoo", 1, quota(1, "regroup")),
  record("art.cy@lab", "art", 2, { Priority: 900 }),
  record("art.ink.dee@lab", "art.ink", 3, { Priority: 600 }),
];

const run = (ads: Attributes[], ...words: string[]) =>
  runOffline(["userprio", "-inputfile", "ads", ...words], { ads: adsText(ads) });
const rows = (ads: Attributes[], ...words: string[]) => squeezed(run(ads, ...words).stdout).slice(4, -2);
const names = (ads: Attributes[], ...words: string[]) => rows(ads, ...words).map((row) => row.split(" ")[0]);

test("the usual table has HTCondor's columns, and the best priority first", () => {
  expect(run(PLAIN).stdout).toBe(`Last Priority Update:  3/5  09:30
                    Effective   Priority  Wghted Total Usage  Time Since Submitter Submitter
User Name            Priority    Factor   In Use (wghted-hrs) Last Usage   Floor    Ceiling
------------------ ------------ --------- ------ ------------ ---------- --------- ---------
bob@lab                  700.00   1000.00      1         0.50      <now>      2.00
ann@lab                 2500.00   1000.00      4         2.00      <now>                8.00
------------------ ------------ --------- ------ ------------ ---------- --------- ---------
Number of users: 2                             5         2.50    1+00:00
`);
});

test("-priority, -usage and -quotas choose columns", () => {
  expect(rows(PLAIN, "-priority")).toEqual(["bob@lab 700.00 0.70 1000.00", "ann@lab 2500.00 2.50 1000.00"]);
  expect(rows(PLAIN, "-usage")[0]).toBe("bob@lab 1 0.50 3/04/2020 09:30 3/05/2020 09:30");
  expect(rows(GROUPED, "-quotas").slice(1)).toEqual([
    "art 6.00 6.00 ByQuota 6.00",
    "art.ink 3.00 3.00 no 3.00",
    "zoo 1.00 1.00 Regroup 1.00",
  ]);
});

test("-all adds the quota columns only where there are groups", () => {
  expect(run(PLAIN, "-all").stdout).not.toContain("Subtree");
  expect(run(GROUPED, "-all").stdout).toMatch(/Subtree.*Real.*Time Since/);
});

test("idle users are listed only if they were active since the date given", () => {
  expect(names(PLAIN, "-activefrom", "3", "5", "2020")).toContain("idle@lab");
  expect(names(PLAIN, "-activefrom", "3", "6", "2020")).not.toContain("idle@lab");
  expect(names(PLAIN, "-allusers")).toContain("idle@lab");
  expect(run(PLAIN, "-activefrom", "2", "30", "2020")).toMatchObject({ status: 1, stdout: "" });
});

test("groups stand above their users, ahead of all users, or among them", () => {
  const users = ["art.ink.dee@lab", "bob@lab", "art.cy@lab", "ann@lab"];
  expect(names(GROUPED)).toEqual(["art", "cy@lab", "art.ink", "dee@lab", "zoo", "<none>", "bob@lab", "ann@lab"]);
  expect(names(GROUPED, "-grouporder")).toEqual(["<none>", "art", "zoo", "art.ink", ...users]);
  expect(names(GROUPED, "-flat")).toEqual([...users, "<none>", "art", "art.ink", "zoo"]);
  expect(names(GROUPED, "-priority")).toEqual(users);
});

test("a name cannot steer the terminal", () => {
  expect(names([record("a\u001b[2J@lab", "<none>", 1)])).toEqual(["a?[2J@lab"]);
});
