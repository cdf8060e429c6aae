import { afterAll, beforeAll, expect, test } from "vitest";
import { preparePool } from "../../support/pool.ts";

let pool;
beforeAll(() => {
  pool = preparePool();
});
afterAll(() => pool.stop());

function run(name: string, lines: string[]) {
  pool.write(name, ["executable = /bin/true", ...lines, "queue"].join("\n"));
  return pool.run(["run", name]);
}

const PAUSED = "time() - EnteredCurrentStatus > 4";

test("kuntur run waits for jobs that only need time, and gives up on those that time will not help", async () => {
  await pool.output(["up"]);
  const [released, deferred, spent] = await Promise.all([
    run("released.sub", ["on_exit_hold = NumJobStarts < 2", `periodic_release = ${PAUSED}`]),
    run("deferred.sub", [`requirements = ${PAUSED}`]),
    run("spent.sub", ["on_exit_hold = true", `periodic_release = NumJobStarts < 1 && ${PAUSED}`]),
  ]);
  expect([released.status, deferred.status, spent.status]).toEqual([0, 0, 1]);
});
