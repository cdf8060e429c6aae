import { expect, test } from "vitest";
import { expr, simulate } from "../support/simulation.ts";

const URL = "https://ann:hunter2@data.test/set?token=hunter2";

test.each([
  [
    "the environment",
    { Environment: "PIN=hunter2", Requirements: expr("TARGET.Machine == Environment") },
    "Environment",
  ],
  ["a URL in an attribute", { Source: URL, Requirements: expr("TARGET.Machine == Source") }, "data.test/set"],
  ["a URL in a clause", { Requirements: expr(`TARGET.Machine == "${URL}"`) }, "data.test/set"],
  [
    "a URL that is cut short",
    { Source: `https://ann:hunter2${"x".repeat(300)}@data.test/set`, Requirements: expr("TARGET.Machine == Source") },
    "data.test/set",
  ],
  ["a URL in a hold reason", { PeriodicHold: true, PeriodicHoldReason: `cannot fetch ${URL}` }, "data.test/set"],
])("why tells another user of %s without its secret", async (_, template, shown) => {
  const pool = await simulate({ node: "NUM_CPUS = 1\nMEMORY = 1024" });
  await pool.queue(1, template);
  await pool.advance(2);
  const told = JSON.stringify(await pool.call({ kind: "whyJob", cluster: 1, proc: 0 }, "bob"));
  expect(told).toContain(shown);
  expect(told).not.toContain("hunter2");
});
