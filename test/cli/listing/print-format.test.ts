import { expect, test } from "vitest";
import { formatListing } from "../../../src/cli/print-format/layout.ts";
import { parsePrintFormat } from "../../../src/cli/print-format/parse.ts";
import { parseAds, SYSTEM_ENVIRONMENT } from "../../../src/languages/classad/index.ts";
import { decodeUserText } from "../../../src/languages/text.ts";
import { adsText, runOffline, squeezed } from "./offline.ts";

const COMMON = { JobUniverse: 5, Cmd: '"/bin/fit"', Requirements: "TARGET.Memory >= RequestMemory", RequestCpus: 1 };
const JOBS = adsText([
  { ...COMMON, ClusterId: 9, ProcId: 0, JobStatus: 2, Owner: '"annabel"', RequestMemory: 2048, Args: '"-n 3"' },
  { ...COMMON, ClusterId: 10, ProcId: 0, JobStatus: 1, Owner: '"bo"', RequestMemory: 123456, Tags: '{"b", "a", "b"}' },
  { ...COMMON, ClusterId: 10, ProcId: 1, JobStatus: 5, Owner: '"bo"', RequestMemory: 2048 },
]);

function printed(text, screenWidth, ads = JOBS) {
  const page = { evaluation: { environment: SYSTEM_ENVIRONMENT }, screenWidth };
  const listing = formatListing(parsePrintFormat(text, "my.cpf"), page);
  return listing.page(parseAds(ads, "long", "jobs")) + listing.end();
}

const TABLE = `# a table
SELECT
  ClusterId AS ' ID' NOSUFFIX PRINTF %3d
  ProcId AS ' ' NOPREFIX PRINTF ".%-2d"
  Owner AS WHO WIDTH -4   # text is cut
  RequestMemory AS MB WIDTH 5
  RequestMemory AS SIZE RIGHT PRINTAS READABLE_MB
  Tags WIDTH -5 PRINTAS UNIQUE OR ??
  JobStatus AS ST PRINTAS JOB_STATUS
  strcat("a AS ", ProcId) \\
     AS 'AN EXPR'
  Cmd PRINTAS JOB_DESCRIPTION
GROUP BY
  Owner DESCENDING
  ProcId
`;
const TABLE_TEXT = [
  " ID    WHO  MB    SIZE     Tags  ST AN EXPR Cmd     ",
  " 10.0  bo   123456 120.6 GB a, b  I  a AS 0  fit     ",
  " 10.1  bo    2048   2.0 GB [???] H  a AS 1  fit     ",
  "  9.0  anna  2048   2.0 GB [???] R  a AS 0  fit -n 3",
  "",
].join("\n");

test("columns have their widths, functions and fillers, and a number is never cut", () => {
  expect(printed(TABLE)).toBe(TABLE_TEXT);
  expect(printed(TABLE, 6).split("\n")[1]).toBe(" 10.0 ");
});

test("a file from Windows or a word processor gives the same table", () => {
  const typed = TABLE.replaceAll("\n", " \r\n").replaceAll("  ", "\t").replace(" AS WHO", "\u00a0AS WHO");
  const curly = typed.replace("'AN EXPR'", "\u2018AN EXPR\u2019").replace('".%-2d"', "\u201c.%-2d\u201d");
  for (const encoding of ["utf8", "utf16le"])
    expect(printed(decodeUserText(Buffer.from(`\ufeff${curly}`, encoding), "my.cpf"))).toBe(TABLE_TEXT);
});

test("labels and separators make records, and a job's text cannot steer the terminal", () => {
  const format = "SELECT LABEL SEPARATOR : RECORDPREFIX [ RECORDSUFFIX ']\\n' FIELDPREFIX '' FIELDSUFFIX ,\nA AS a\nB";
  expect(printed(format, undefined, 'A = "x\x1b[2J"\n')).toBe("[a:x?[2J,B:undefined]\n");
});

test.each([
  ["select\nOwner", /my.cpf:1: .*\n.*capitals/],
  ["SELECT\nOwner as WHO", /my.cpf:2: "as" is not a keyword/],
  ["SELECT\nOwner PRINTAS OWNR", /my.cpf:2: .*\n.*did you mean OWNER/],
  ["SELECT\nOwner WIDTH wide", /my.cpf:2: WIDTH cannot be "wide"/],
  ["SELECT\nOwner AS 'WHO", /my.cpf:2: the quote after AS is not closed/],
  ["SELECT\nOwner\nWHERE JobStatus ==", /my.cpf:3: parse error/],
  ["# nothing", /has no columns/],
])("the mistake in %j is named", (text, message) => {
  expect(() => parsePrintFormat(text, "my.cpf")).toThrow(message);
});

function run(words, format, config = "") {
  const { stdout, stderr } = runOffline(words.split(" "), { jobs: JOBS, "my.cpf": format, config });
  return [...squeezed(stderr), ...squeezed(stdout.replace(/ @ .*/, ""))];
}

test("each command applies WHERE, and condor_q and condor_status sum up", () => {
  const format = 'SELECT\nProcId\nWHERE Owner == "bo" &&\n  ProcId > 0\nSUMMARY STANDARD';
  expect(run("q -jobads jobs -pr my.cpf", format)).toEqual([
    "-- Jobads: jobs",
    "ProcId",
    "1",
    "Total for query: 1 jobs; 0 completed, 0 removed, 0 idle, 0 running, 1 held, 0 suspended",
  ]);
  expect(run("history -file jobs -pr my.cpf -aaf Owner", format)).toEqual(["ProcId Owner", "1 bo"]);
  expect(run("q -jobads jobs -pr my.cpf", "SELECT BARE\nSUMMARY\nHeld PRINTF '%d held'")).toEqual(["1 held"]);
  const slots = adsText([{ MyType: '"Machine"', Name: '"n1"', State: '"Claimed"', Activity: '"Busy"' }]);
  const files = { slots, "my.cpf": "SELECT NOHEADER\nName\nState PRINTAS ACTIVITY_CODE\nSUMMARY STANDARD" };
  const lines = squeezed(runOffline(["status", "-ads", "slots", "-pr", "my.cpf"], files).stdout);
  expect([lines[0], lines.at(-1)]).toEqual(["n1 Cb", "Total 1 0 1 0 0 0 0 0 0"]);
});

test("a site's format replaces one table, but not what scripts get, and a broken one is passed over", () => {
  const [format, config] = ["SELECT BARE\nOwner", "Q_DEFAULT_HOLD_PRINT_FORMAT_FILE = my.cpf"];
  expect(run("q -jobads jobs -hold", format, config)).toEqual(["bo"]);
  expect(run("q -jobads jobs -hold -pr !", format, config)[1]).toMatch(/^ID OWNER HELD_SINCE/);
  expect(run("q -jobads jobs -hold -af ProcId", `${format}\nWHERE false`, config)).toEqual(["1"]);
  expect(run("q -jobads jobs -hold", "SELECT\n(", config).join()).toMatch(
    /^WARNING: Q_DEFAULT_HOLD.*my.cpf:2.*HELD_SINCE/,
  );
  expect(run("status -ads jobs -any", format, "STATUS_DEFAULT_ANY_PRINT_FORMAT_FILE = my.cpf")).toHaveLength(3);
});

test("jobs are counted by their values, or by what decides their matches", () => {
  const format = "SELECT UNIQUE BARE\nOwner\nJobCount\nJobIds\nWHERE JobCount > 1";
  expect(run("q -jobads jobs -pr my.cpf", format)).toEqual(["bo 2 10.0 10.1"]);
  expect(run("q -jobads jobs -autocluster -af JobCount RequestMemory Owner JobIds", "")).toEqual([
    "2 2048 undefined 9.0 10.1",
    "1 123456 bo 10.0",
  ]);
});
