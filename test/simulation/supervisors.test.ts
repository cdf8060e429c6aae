import { afterEach, describe, expect, test, vi } from "vitest";
import { ALL_FAULTS, runWithFaults } from "../../src/simulation/faults.ts";
import { SimulatedPool } from "../../src/simulation/pool.ts";
import { administer, supervise } from "../../src/simulation/supervisors.ts";
import { LiveConfig } from "../../src/supervisor/live-config.ts";
import { RoleProcess } from "../../src/supervisor/role-process.ts";
import { RoleSupervisor } from "../../src/supervisor/role-supervisor.ts";
import { Supervisor } from "../../src/supervisor/supervisor.ts";
import { seeds } from "../support/simulation.ts";

const machines = { one: "NUM_CPUS = 2\nMEMORY = 2048", two: "NUM_CPUS = 1\nMEMORY = 1024" };

async function withFaults(seed, faults, mayEvict) {
  const pool = new SimulatedPool({ seed, machines });
  administer(pool, supervise(pool, ["one", "two"]), 20, mayEvict);
  pool.track(pool.submit("ann", { StopsInSeconds: 3 }, [{ RunsForSeconds: 15 }, { RunsForSeconds: 5 }]));
  await runWithFaults(pool, faults, 20);
  await pool.advance(20);
  expect(await pool.runUntil(() => pool.store.past.length === 2, 3600)).toBe(true);
  return pool.store.past;
}

test.each(seeds("1-6"))("seed %i: supervisors do as they are told, whatever fails", async (seed) => {
  const past = await withFaults(seed, ALL_FAULTS, true);
  expect(past.map(({ attributes }) => attributes.JobStatus)).toEqual([4, 4]);
});

test.each(seeds("1-4"))("seed %i: restarts, crashes and peaceful stops make no job run twice", async (seed) => {
  const past = await withFaults(seed, ["crash", "failCommit"], false);
  expect(past.map(({ attributes }) => attributes.NumJobStarts)).toEqual([1, 1]);
});

test("a seed replays exactly", async () => {
  expect(await withFaults(7, ALL_FAULTS, true)).toEqual(await withFaults(7, ALL_FAULTS, true));
});

describe("the invariants notice a supervisor that", () => {
  afterEach(() => vi.restoreAllMocks());
  const [off, restart] = [
    { kind: "off", daemon: "SCHEDD", pace: "fast" },
    { kind: "restart", daemon: "SCHEDD", peaceful: false },
  ];
  const onlyReplace = function (order, after) {
    this.replace(order, after);
  };
  const launchAlways = function () {
    this.launch();
  };

  test.each([
    ["starts a second process", RoleSupervisor, "advance", launchAlways, restart, "never runs twice"],
    ["starts no successor", RoleSupervisor, "launch", () => {}, restart, "access is back within its back-off"],
    ["forgets what is off", RoleSupervisor, "stop", onlyReplace, off, "access stays off"],
    ["stops nothing", RoleProcess, "stop", () => {}, off, "access ends when it is switched off"],
    ["restarts nothing", Supervisor, "restart", () => {}, restart, "access is replaced by a restart"],
    ["rereads nothing", LiveConfig, "reload", () => ({}), { kind: "reconfig" }, "has the new configuration"],
  ])("%s", async (_, { prototype }, method, fault, request, broken) => {
    const pool = new SimulatedPool({ machines });
    const [host] = supervise(pool, ["one"]);
    await pool.advance(6);
    vi.spyOn(prototype, method).mockImplementation(fault);
    host.edition++;
    pool.track(host.command(request));

    await expect(pool.advance(10)).rejects.toThrow(broken);
  });
});
