import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { startPool, until } from "../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool({ knobs: { NUM_CPUS: 8 } });
});
afterAll(() => pool.stop());

async function submit(name, commands) {
  pool.write(`${name}.sub`, `${commands}\nrequest_memory = 32\nqueue\n`);
  return /cluster (\d+)/.exec(await pool.output(["submit", `${name}.sub`]))[1];
}

describe.concurrent("a job that ends at once for ever", () => {
  test.each(["vanilla", "local", "scheduler"])("pauses in the %s universe, until it is released", async (universe) => {
    const id = await submit(universe, `universe = ${universe}\nexecutable = /bin/false\non_exit_remove = false`);
    const ad = () => pool.output(["q", id, "-af", "NumJobStarts", "KunturPauseSeconds"]);
    await until(async () => (await ad()) === "4 10");
    expect(await pool.output(["q", "-analyze", id])).toContain("will run again at");
    expect(JSON.parse(await pool.output(["why", "--json", id])).retryAt).toMatch(/Z$/);
    await pool.output(["release", `${id}.0`]);
    // The pauses begin anew. Each run's record has them, while a look at the queue could miss one.
    const runs = () => pool.output(["history", "-epochs", id, "-af", "NumJobStarts", "KunturPauseSeconds"]);
    await until(async () => /^7 4$/m.test(await runs()));
  });

  test("with its checkpoint code keeps restarting promptly, but at most ten times a second", async () => {
    pool.write("again.sh", "#!/bin/sh\ndate +%s%3N >> times\nexit 85\n");
    await submit("again", "executable = again.sh\ncheckpoint_exit_code = 85\nshould_transfer_files = NO");
    const times = () => (pool.read("times")?.match(/.+/g) ?? []).map(Number);
    await until(() => times().length >= 31);
    const all = times();
    expect(all[30] - all[0]).toBeGreaterThan(2500);
    expect(all[30] - all[0]).toBeLessThan(20_000);
  });
});
