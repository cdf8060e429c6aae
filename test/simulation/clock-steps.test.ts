import { expect, test } from "vitest";
import { attributesOf, simulate } from "../support/simulation.ts";

const DAY_MS = 86_400_000;
const LIMITS = `allowed_job_duration = 600
allowed_execute_duration = 600
periodic_remove = RemoteWallClockTime > 600 || (JobStatus == 2 && time() - EnteredCurrentStatus > 600)
job_lease_duration = 20`;

test.each([DAY_MS, -DAY_MS])(
  "a clock that steps by %d ms ends no lease or time limit, and bills nobody",
  async (ms) => {
    const pool = await simulate({ node: "NUM_CPUS = 1\nMEMORY = 1024\nPREEMPT = time() - JobStart > 600" });
    await pool.queue(1, { ...attributesOf(LIMITS), RunsForSeconds: 100 });
    await pool.advance(30);
    pool.clock.steppedMs = ms;
    await pool.advance(80);
    expect(pool.story()).toEqual(["submit", "execute", "terminated"]);
    expect((await pool.pastValues("RemoteWallClockTime"))[0].value).toBeCloseTo(100, -1);
    expect((await pool.books("AccumulatedUsage")).ann).toBeCloseTo(100, -1);
  },
);

test("a time limit still ends a job after the clock was set back", async () => {
  const pool = await simulate({ node: "NUM_CPUS = 1\nMEMORY = 1024" });
  await pool.queue(1, attributesOf("allowed_job_duration = 60"));
  await pool.advance(30);
  pool.clock.steppedMs = -DAY_MS;
  await pool.advance(40);
  expect(await pool.jobValues("HoldReasonCode")).toEqual([46]);
});
