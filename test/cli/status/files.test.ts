import { expect, test } from "vitest";
import { type Attributes, adsText, runOffline, squeezed } from "../listing/offline.ts";

function slot(name: string, attributes: Attributes): Attributes {
  const machine = { Machine: `"${name.split("@")[1]}"`, Arch: '"X86_64"', OpSys: '"LINUX"', TotalCpus: 8 };
  const times = { MyCurrentTime: 1090, EnteredCurrentActivity: 1000, LoadAvg: 0.5 };
  return { Name: `"${name}"`, ...machine, ...times, State: '"Unclaimed"', Activity: '"Idle"', ...attributes };
}

const BUSY = { DynamicSlot: true, State: '"Claimed"', Activity: '"Busy"', RemoteUser: '"ana@lab"' };
const SLOTS = adsText([
  slot("slot1@n10.lab", { PartitionableSlot: true, Cpus: 8, Memory: 8192 }),
  slot("slot1_10@n9.lab", { ...BUSY, Cpus: 2, Memory: 1024 }),
  slot("slot1_2@n9.lab", { ...BUSY, Cpus: 6, Memory: 2048 }),
  slot("slot1@n9.lab", { PartitionableSlot: true, Cpus: 0, Memory: 5120 }),
]);

const status = (...words: string[]) => runOffline(["status", "-ads", "slots", ...words], { slots: SLOTS });

test("the table lists slots by machine, in natural order, above a summary", () => {
  expect(status().stdout).toBe(`\
Name                               OpSys      Arch     State     Activity LoadAv Mem   ActvtyTime

slot1@n9.lab                       LINUX      X86_64   Unclaimed Idle      0.500 5120  0+00:01:30
slot1_2@n9.lab                     LINUX      X86_64   Claimed   Busy      0.500 2048  0+00:01:30
slot1_10@n9.lab                    LINUX      X86_64   Claimed   Busy      0.500 1024  0+00:01:30
slot1@n10.lab                      LINUX      X86_64   Unclaimed Idle      0.500 8192  0+00:01:30

               Total Owner Claimed Unclaimed Matched Preempting  Drain Backfill BkIdle

  X86_64/LINUX     4     0       2         2       0          0      0        0      0

         Total     4     0       2         2       0          0      0        0      0
`);
});

test.each([
  [["-avail"], "slot1@n10.lab"],
  [["-claimed", "-sort", "Cpus"], "slot1_10@n9.lab slot1_2@n9.lab"],
  [["-sort", "no", "-limit", "2"], "slot1@n10.lab slot1_10@n9.lab"],
  [["n10", "slot1_2@n9.lab"], "slot1_2@n9.lab slot1@n10.lab"],
  [["n1"], ""],
  [["-compact"], "slot1@n9.lab slot1@n10.lab"],
  [["-con", "Cpus > 0", "-constraint", "Memory < 2000"], "slot1_10@n9.lab"],
])("%j selects %j", (words, names) => {
  expect(squeezed(status(...words, "-af", "Name").stdout).join(" ")).toBe(names);
});

test("-compact folds a machine's slots into a line", () => {
  expect(squeezed(status("-compact", "-constraint", "Memory == 5120").stdout).slice(0, 2)).toEqual([
    "Machine Platform Slots Cpus Gpus TotalGb FreCpu FreeGb CpuLoad ST Jobs/Min MaxSlotGb",
    "n9.lab x64/LINUX 2 8 0 8.00 0 5.00 0.00 Cb 0.00 2.00",
  ]);
});

test("-total prints only the summary, and -aaf adds a column", () => {
  expect(squeezed(status("-total").stdout)).toHaveLength(3);
  expect(squeezed(status("-avail", "-aaf", "Cpus * 2").stdout)[1]).toMatch(/0\+00:01:30 16$/);
});

test("nothing is printed where no slot is selected", () => {
  expect(status("-constraint", "false")).toMatchObject({ status: 0, stdout: "", stderr: "" });
});

test("ads come in any form, also from standard input, and may face a target", () => {
  const words = ["status", "-ads:json", "-", "-target", "job", "-af", "Cpus - TARGET.RequestCpus"];
  expect(runOffline(words, { job: "RequestCpus = 3\n" }, '[{"Cpus": 8}]').stdout).toBe("5\n");
});

test("expressions see the configured user maps", () => {
  const config = "TOOL_CLASSAD_USER_MAP_NAMES = Groups\nCLASSAD_USER_MAPDATA_Groups = * ana physics\n";
  const words = ["status", "-ads", "ad", "-af", 'userMap("Groups", "ana")'];
  expect(runOffline(words, { config, ad: "A = 1\n" }).stdout).toBe("physics\n");
});

test("bytes that are not UTF-8 are printed as they are", () => {
  expect([...status("-limit", "1", "-af", 'substr("ñ", 0, 1)').bytes]).toEqual([0xc3, 0x0a]);
});

test.each([
  [["-schedd", "-avail"], /-avail contradicts -schedd/],
  [["-ads", "absent"], /cannot open absent/],
  [["-ads", "broken"], /broken:2: /],
  [["-constraint", "Cpus >"], /parse error in the constraint/],
  [["-direct", "n9"], /does not support -direct\n {2}To fix: /],
])("%j is refused", (words, message) => {
  const result = runOffline(["status", ...words], { broken: "A = 1\nB = (\n" });
  expect(result).toMatchObject({ status: 1, stdout: "", stderr: expect.stringMatching(message) });
});
