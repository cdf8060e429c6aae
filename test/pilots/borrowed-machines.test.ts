import { expect, test } from "vitest";
import { IdleShutdown } from "../../src/agent/agent.ts";
import { ExitScreen } from "../../src/agent/exit-screen.ts";
import { NO_USAGE } from "../../src/core/queue/outcome.ts";
import { isAlive, startPool, until } from "../support/pool.ts";
import { simulate } from "../support/simulation.ts";

test("a transient machine is forgotten once it has gone, and any other is remembered", async () => {
  const pool = await simulate({ lent: "KUNTUR_TRANSIENT = true", owned: "" }, "CLASSAD_LIFETIME = 60");
  const isKnown = (machine) => pool.call({ kind: "whyMachine", machine }).then(Boolean, () => false);
  pool.crash("manager");
  pool.start("manager");
  await pool.advance(5);
  expect(await isKnown("lent")).toBe(true);
  for (const machine of ["lent", "owned"]) pool.crash(machine);
  await pool.advance(70);
  expect([await isKnown("lent"), await isKnown("owned")]).toEqual([false, true]);
  pool.crash("manager");
  pool.start("manager");
  await pool.advance(1);
  expect([await isKnown("lent"), await isKnown("owned")]).toEqual([false, true]);
});

test("STARTD_NOCLAIM_SHUTDOWN stops condor_master, but not under a job", async () => {
  const pool = await startPool({ knobs: { ENABLE_RUNTIME_CONFIG: true, SETTABLE_ATTRS_CONFIG: "*" } });
  try {
    const master = pool.pidOf("master");
    await pool.submit("executable = /bin/sleep\narguments = 4\nlog = log\nqueue");
    await pool.output(["config_val", "-startd", "-rset", "STARTD_NOCLAIM_SHUTDOWN = 1"]);
    await pool.output(["reconfig"]);
    await until(() => !isAlive(master));
    expect(pool.events("log").filter((event) => !["006", "040"].includes(event))).toEqual(["000", "001", "005"]);
  } finally {
    await pool.stop();
  }
});

test("a machine without a manager waits for its jobs, and then leaves with a fault", () => {
  const watch = new IdleShutdown({ idle: 10, unlinked: 60 }, 0);
  expect(watch.tick({ isLinked: false, hasJobs: false }, 59_000)).toBeUndefined();
  expect(watch.tick({ isLinked: true, hasJobs: false }, 60_000)).toBeUndefined();
  expect(watch.tick({ isLinked: false, hasJobs: true }, 200_000)).toBeUndefined();
  expect(watch.tick({ isLinked: false, hasJobs: false }, 201_000)).toMatchObject({ isFault: true });
});

test.each([
  ["dies of SIGTERM just before the agent gets it", { kind: "signal", signal: 15 }, 500, "stopped"],
  ["tidies up and exits with 0 after that", { kind: "code", code: 0 }, -5000, "stopped"],
  ["succeeded a little earlier", { kind: "code", code: 0 }, 500, "exited"],
  ["failed well before", { kind: "code", code: 1 }, 1500, "exited"],
])("a job that %s", (_story, exit, signalAtMs, kind) => {
  const timers = [];
  const screen = new ExitScreen({ nowMs: () => signalAtMs, after: (_ms, action) => timers.push(action) });
  const delivered = [];
  const outcome = { ending: { kind: "exited", exit }, usage: NO_USAGE, staged: true };
  screen.pass({ kind: "ended", atMs: 0, outcome }, (report) => delivered.push(report.outcome));
  screen.noteSignal();
  for (const action of timers) action();
  expect(delivered).toMatchObject([{ ending: { kind }, staged: kind === "exited" }]);
});
