import { afterEach, describe, expect, test, vi } from "vitest";
import { SimulatedPool } from "../../src/simulation/pool.ts";
import { supervise } from "../../src/simulation/supervisors.ts";
import { TWO_MACHINES as machines, trySupervisors } from "../../src/simulation/trials.ts";
import { LiveConfig } from "../../src/supervisor/live-config.ts";
import { RoleProcess } from "../../src/supervisor/role-process.ts";
import { RoleSupervisor } from "../../src/supervisor/role-supervisor.ts";
import { Supervisor } from "../../src/supervisor/supervisor.ts";
import { seeds } from "../support/simulation.ts";

const withFaults = async (seed, faults, mayEvict) => (await trySupervisors(seed, faults, mayEvict)).store.past;

test.each([...seeds("1-6"), 40152])("seed %i: supervisors do as they are told, whatever fails", async (seed) => {
  const past = await withFaults(seed);
  expect(past.map(({ attributes }) => attributes.JobStatus)).toEqual([4, 4]);
});

test.each(seeds("1-4"))("seed %i: restarts, crashes and peaceful stops make no job run twice", async (seed) => {
  const past = await withFaults(seed, ["crash", "failCommit"], false);
  expect(past.map(({ attributes }) => attributes.NumJobStarts)).toEqual([1, 1]);
});

test("a seed replays exactly", async () => {
  expect(await withFaults(7)).toEqual(await withFaults(7));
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
