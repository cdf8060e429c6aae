import { expect, test } from "vitest";
import { AutoclusterIds } from "../../../src/core/matching/autocluster-ids.ts";
import { Queue } from "../../../src/core/queue/job.ts";
import { ClassAd } from "../../../src/languages/classad/index.ts";

function idsOf(ids, readBySlots, ...records) {
  const numbering = ids.numbering(readBySlots);
  const template = ClassAd.fromRecord({ Requirements: { expr: "TARGET.Memory > Need" }, Need: 1 });
  return records.map((own) => ClassAd.fromRecord(own, template)).map((ad) => numbering(ad, ad).number("AutoClusterId"));
}

test("jobs differ by what they or the slots read, and never by a secret", () => {
  const jobs = [{}, { Need: 2 }, { need: 1, Other: 1 }, { Site: "a" }, { Environment: "KEY=guess" }];
  expect(idsOf(new AutoclusterIds(new Queue()), ["site", "environment"], ...jobs)).toEqual([1, 2, 1, 3, 1]);
});

test("an id that is asked for lasts, and one that is forgotten is not used again", () => {
  const ids = new AutoclusterIds(new Queue());
  expect(idsOf(ids, [], { Need: "asked" }, { Need: "forgotten" })).toEqual([1, 2]);
  for (const round of [0, 1, 2]) {
    const others = Array.from({ length: 7000 }, (_, index) => ({ Need: `${round} ${index}` }));
    expect(idsOf(ids, [], ...others, { Need: "asked" }).at(-1)).toBe(1);
  }
  expect(idsOf(ids, [], { Need: "forgotten" })).toEqual([21_003]);
});
