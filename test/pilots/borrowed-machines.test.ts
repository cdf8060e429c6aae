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
    await until(() => pool.events("log").includes("001"));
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

const SUCCESS = { kind: "code", code: 0 };

test.each([
  ["dies of SIGTERM just before the agent gets it", { kind: "signal", signal: 15 }, { signalAtMs: 500 }, "stopped"],
  ["tidies up and exits with 0 after that", SUCCESS, { signalAtMs: -5000 }, "stopped"],
  ["is short and succeeded a little earlier", SUCCESS, { signalAtMs: 500 }, "exited"],
  ["is long and exits with 0 a little earlier", SUCCESS, { signalAtMs: 500, ranMs: 60_000 }, "stopped"],
  ["exits with 0 as the agent stalls", SUCCESS, { signalAtMs: 2000, stallsUntilMs: 2000 }, "stopped"],
  ["failed well before", { kind: "code", code: 1 }, { signalAtMs: 1500 }, "exited"],
  ["succeeded, and was long in sending its output", SUCCESS, { signalAtMs: 9000, stallsUntilMs: 9000 }, "exited"],
])("a job that %s", (_story, exit, { signalAtMs, ranMs = 10, stallsUntilMs = 0 }, kind) => {
  const timers = [];
  let nowMs = Math.min(0, signalAtMs);
  const after = (delayMs, action) => timers.push({ atMs: nowMs + delayMs, action });
  const screen = new ExitScreen({ nowMs: () => nowMs, after });
  const lookForSignal = () => nowMs >= signalAtMs && screen.noteSignal();
  lookForSignal();
  nowMs = 0;
  const delivered = [];
  const outcome = { ending: { kind: "exited", exit }, usage: NO_USAGE, staged: true };
  screen.pass({ kind: "ended", atMs: 0, outcome }, -ranMs, (report) => delivered.push(report.outcome));
  for (const { atMs, action } of timers) {
    nowMs = Math.max(atMs, stallsUntilMs);
    action();
    lookForSignal();
  }
  expect(delivered).toMatchObject([{ ending: { kind }, staged: kind === "exited" }]);
});
