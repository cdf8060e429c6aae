import { expect, test } from "vitest";
import { type AdRecord, ClassAd, SYSTEM_ENVIRONMENT } from "../../../src/languages/classad/index.ts";
import { requestNames, requestsOf, whyNoSlotFits } from "../../../src/manager/queue/submissions.ts";

const SLOTS = [
  { Cpus: 16, Memory: 1024, Disk: 100 },
  { Cpus: 2, Memory: 8192, Disk: 100, Licenses: 1 },
];

function requests(record: AdRecord) {
  const job = ClassAd.fromRecord(record);
  return requestsOf(job, requestNames(job), SYSTEM_ENVIRONMENT);
}

test.each([
  [{ RequestCpus: 16, RequestMemory: { expr: "TARGET.Memory" } }, undefined],
  [
    { RequestMemory: { expr: "9 * 1024" } },
    "request_memory is 9216 MiB, but no machine has a slot with more than 8192 MiB",
  ],
  [{ RequestLicences: 1 }, "no machine has any licences; did you mean request_licenses?"],
  [{ RequestCpus: 4, RequestMemory: 2048 }, "no machine has a slot with all of cpus 4, memory 2048 MiB"],
])("%j is told why it fits nowhere, if that is so", (record, cause) => {
  expect(whyNoSlotFits(requests(record), SLOTS)).toBe(cause);
});

test("only a few of a job's computed requests are evaluated, but all the plain ones", () => {
  const computed = Array.from({ length: 1000 }, (_, index) => [`RequestThing${index}`, { expr: "1 + 1" }]);
  const found = requests({ ...Object.fromEntries(computed), RequestCpus: 2 });
  expect([found.size, found.get("cpus")]).toEqual([9, 2]);
});
