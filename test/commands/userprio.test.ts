import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { squeezed } from "../cli/listing/offline.ts";
import { startPool, until } from "../support/pool.ts";

const KNOBS = {
  NUM_CPUS: 6,
  UID_DOMAIN: "lab",
  NEGOTIATOR_NAME: "main",
  GROUP_NAMES: "physics physics.theory",
  GROUP_QUOTA_physics: 5,
  "GROUP_QUOTA_DYNAMIC_physics.theory": 0.4,
  LICENSE_LIMIT: 1,
};
let pool: Awaited<ReturnType<typeof startPool>>;

const lines = async (...words: string[]) => squeezed(await pool.output(words));
const userprio = (...words: string[]) => lines("userprio", ...words);
const why = async (subject: string) => JSON.parse(await pool.output(["why", "--json", subject]));
const sleepers = (commands: string, count: number) =>
  pool.submit(`executable = /bin/sleep\narguments = 300\n${commands}\nqueue ${count}`);

beforeAll(async () => {
  pool = await startPool({ knobs: KNOBS });
  await sleepers("accounting_group = physics\naccounting_group_user = ann\nrequest_cpus = 2", 1);
  await sleepers("accounting_group = physics.theory\naccounting_group_user = bob", 3);
  await sleepers("accounting_group_user = cy\nconcurrency_limits = license", 2);
  await sleepers('requirements = OpSys == "PLAN9"', 1);
  await sleepers("hold = true", 1);
  await until(async () => (await lines("status", "-claimed", "-af", "Name")).length === 4);
  await until(async () => (await lines("q", "-run", "-af", "ProcId")).length === 4);
});
afterAll(() => pool.stop());

describe("condor_userprio", () => {
  test("charges each submitter and group for its slots and cores", async () => {
    const rows = await userprio(
      "-constraint",
      "ResourcesUsed > 0",
      "-af",
      "Name",
      "ResourcesUsed",
      "WeightedResourcesUsed",
    );
    expect(rows.toSorted()).toEqual([
      "<none> 1 1.0",
      "cy@lab 1 1.0",
      "physics 1 2.0",
      "physics.ann@lab 1 2.0",
      "physics.theory 2 2.0",
      "physics.theory.bob@lab 2 2.0",
    ]);
  });

  test("lists users under their groups, and the total on the last line", async () => {
    const table = await userprio();
    const names = table.slice(4, -2).map((line) => line.split(" ")[0]);
    expect(names).toEqual(["physics", "ann@lab", "physics.theory", "bob@lab", "<none>", "cy@lab"]);
    expect(table.at(-1)).toMatch(/^Number of users: 3 ByQuota 5 \d\.\d\d 1\+00:00$/);
  });

  test("rolls subgroups up into their group", async () => {
    expect(await userprio("-grouprollup", "physics", "-af", "Name", "ResourcesUsed")).toEqual([
      "physics 3",
      "physics.ann@lab 1",
    ]);
  });

  test("lists the slots that a submitter holds", async () => {
    const list = await userprio("-getreslist", "physics.theory.bob");
    expect(list.filter((line) => /^slot1_\d+@\S+ \d+\/\d+ \d\d:\d\d 0\+00:/.test(line))).toHaveLength(2);
    expect(list.at(-1)).toBe("Number of Resources Used: 2");
  });

  test("sets, resets and deletes a record", async () => {
    expect(await userprio("-setfactor", "dee", "10")).toEqual(["The priority factor of dee@lab was set to 10.000000"]);
    const settings = { prio: 30, floor: 2, ceil: 3, accum: 7200, begin: 1000, last: 2000 };
    await userprio(...Object.entries(settings).flatMap(([name, value]) => [`-set${name}`, "dee@lab", String(value)]));
    const [ad] = JSON.parse(await pool.output(["userprio", "dee", "-json"]));
    expect(ad).toMatchObject({
      Floor: 2,
      Ceiling: 3,
      WeightedAccumulatedUsage: 7200,
      BeginUsageTime: 1000,
      LastUsageTime: 2000,
    });
    expect(ad.Priority).toBeCloseTo(300, 0);
    expect((await userprio()).join()).not.toContain("dee@lab");
    expect((await userprio("-allusers")).join()).toContain("dee@lab");

    expect(await userprio("-setprio", "dee", "0")).toEqual(["The priority of dee@lab was set to 0.500000"]);
    await userprio("-resetusage", "dee");
    expect(await userprio("dee", "-af", "WeightedAccumulatedUsage", "PriorityFactor")).toEqual(["0.0 10.0"]);
    await userprio("-setaccum", "dee", "60", "-resetall");
    expect(await userprio("dee", "-af", "WeightedAccumulatedUsage")).toEqual(["0.0"]);
    expect(await userprio("-delete", "dee")).toEqual(["The accountant record named dee@lab was deleted"]);
    expect(await userprio("dee", "-af", "Name")).toEqual([]);
    expect(await userprio("-delete", "dee")).toEqual(["There is no record named dee@lab"]);
  });

  test("finds a negotiator by its short name", async () => {
    expect(await userprio("-name", "main", "cy", "-af", "NegotiatorName")).toEqual([expect.stringMatching(/^main@/)]);
  });

  test.each([
    [["-name", "other"], /Can't locate negotiator other.*main@/s],
    [["-name", "other", "-setfactor", "eve", "5"], /Can't locate negotiator other/],
    [["-setfloor", "eve", "1", "-setfactor", "eve", "0.5"], /greater than or equal to 1/],
    [["-setceil", "eve", "many"], /whole number/],
    [["-setfactor", "physics", "5"], /GROUP_PRIO_FACTOR_physics/],
    [["-setceil", "eve", "1", "-duration", "60"], /does not support -duration/],
    [["-resetall", "eve"], /no further names/],
  ])("refuses %j and changes nothing", async (words, message) => {
    expect(await pool.run(["userprio", ...words])).toMatchObject({
      status: 1,
      stdout: "",
      stderr: expect.stringMatching(message),
    });
    expect(await userprio("eve", "-af", "Name")).toEqual([]);
  });
});

test("condor_status -submitters counts jobs under the names that they are charged to", async () => {
  const table = await lines("status", "-submitters");
  expect(table).toEqual(expect.arrayContaining(["physics.theory.bob@lab 2 1 0", "cy@lab 1 1 0", "Total 4 3 1"]));
});

describe("kuntur why", () => {
  test.each([
    ["2.2", "quota", /physics\.theory/],
    ["3.1", "limits", /license/],
    ["4.0", "requirements", /PLAN9/],
  ])("says that job %s waits for its %s", async (job, stage, cause) => {
    const answer = await why(job);
    expect(answer).toMatchObject({ state: "waiting", canRun: false, machines: 1, fallAway: [{ stage, machines: 1 }] });
    expect(answer.summary).toMatch(cause);
    const text = await lines("why", job);
    expect(text[0]).toBe(answer.summary);
    expect(text).toContainEqual(expect.stringMatching(`^1 ${stage} `));
  });

  test("explains running and held jobs, and takes a cluster for its first job that waits", async () => {
    expect(await why("1.0")).toMatchObject({ state: "running", summary: expect.stringContaining("slot1_") });
    expect(await why("5.0")).toMatchObject({ state: "held", summary: expect.stringContaining("condor_release 5.0") });
    expect((await why("2")).job).toEqual({ cluster: 2, proc: 2 });
  });

  test("names the order that closes a machine, and its jobs", async () => {
    const machine = await pool.output(["status", "-limit", "1", "-af", "Machine"]);
    expect(await why(machine)).toMatchObject({ machine, takesJobs: true, orders: [] });
    await pool.output(["quarantine", machine, "--reason", "bad fan"]);
    const answer = await why(machine);
    expect(answer).toMatchObject({ takesJobs: false, orders: [{ kind: "quarantine" }] });
    expect(answer.running).toHaveLength(4);
    expect(await pool.output(["why", machine])).toMatch(/quarantine.*bad fan/is);
    await pool.output(["quarantine", machine, "--lift"]);
  });

  test.each(["99.0", "no-such-machine"])("refuses %s", async (subject) => {
    expect(await pool.run(["why", subject])).toMatchObject({ status: 1, stderr: expect.stringContaining(subject) });
  });
});
