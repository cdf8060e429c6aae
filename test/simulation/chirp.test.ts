import { expect, test } from "vitest";
import { literal } from "../../src/languages/classad/index.ts";
import { simulate } from "../support/simulation.ts";

async function running(template) {
  const pool = await simulate({ node: "NUM_CPUS = 1\nMEMORY = 1024" });
  const cluster = await pool.queue(1, template);
  await pool.advance(5);
  return { pool, cluster, agent: pool.agents.get("node"), run: pool.computers.get("node").launched[0].run };
}

test("delayed updates cost no commit, and are repeated to the next manager", async () => {
  const { pool, agent, run } = await running({});
  const { commitCount } = pool;
  for (let step = 1; step <= 40; step++) {
    agent.claims.setDelayed(run, "ChirpStep", literal(step), 100);
    await pool.advance(0.5);
  }
  // Such an agent has another CHIRP_DELAYED_UPDATE_PREFIX than the manager.
  agent.claims.setDelayed(run, "Unlisted", literal(1), 100);
  await pool.advance(6);
  expect(pool.commitCount - commitCount).toBeLessThan(2);
  pool.crash("manager");
  pool.start("manager");
  await pool.advance(30);
  expect([await pool.jobValues("ChirpStep"), await pool.jobValues("Unlisted")]).toEqual([[40], [undefined]]);
});

test("the manager takes no update from a job that did not ask for them, nor from a run that is over", async () => {
  const { pool, cluster, agent, run } = await running({});
  const set = () => pool.outcomeOf(agent.chirp(run, { kind: "set", name: "Stage", value: 1 }).catch(String));
  expect(await set()).toContain("want_io_proxy");
  await pool.act("vacate", { cluster });
  await pool.advance(30);
  expect(await set()).toContain("no longer counts");
  expect(await pool.jobValues("Stage")).toEqual([undefined]);
});
