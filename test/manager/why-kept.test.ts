import { expect, test } from "vitest";
import { ClassAd, exprField } from "../../src/languages/classad/index.ts";
import { keeperOf, leftFolderDetails, skippedFileDetails } from "../../src/manager/why/job.ts";

const jobWith = (attributes) => ClassAd.fromRecord({ LastRemoteHost: "slot1_2@node7", ...attributes });
const LEFT = { KunturLeftFolders: exprField('{"plots", "tables"}') };

test("left folders are named with their machine, and offered for as long as it keeps them", () => {
  const told = (attributes, nowMs) => leftFolderDetails("3.0", jobWith(attributes), nowMs).join(" ");
  expect(told({ ...LEFT, KunturKeptUntil: 60 }, 0)).toMatch(
    /folders plots and tables on node7.* kuntur fetch 3.0 brings them.* until 1970-01-01T00:01:00Z/,
  );
  expect(told({ ...LEFT, KunturKeptUntil: 60 }, 61_000)).toMatch(/names them. The machine no longer keeps them.$/);
  expect(told(LEFT, 0)).toMatch(/has not kept them.$/);
  expect(told({}, 0)).toBe("");
});

test("kept output and skipped files are told of", () => {
  expect([keeperOf(jobWith({ KunturKeptRun: "1-2" })), keeperOf(jobWith({}))]).toEqual(["node7", undefined]);
  expect(skippedFileDetails(jobWith({ KunturSkippedFiles: exprField('{"pipe (a FIFO)"}') }))).toEqual([
    "These were not transferred: pipe (a FIFO).",
  ]);
});
