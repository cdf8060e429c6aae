import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { expr, simulate } from "../support/simulation.ts";

const SECRETS = {
  Environment: "KEY=hush",
  TransferInput: "http://me:hush@host/a?token=hush",
  Copy: expr("Environment"),
};
const PROBES = [
  'regexp("hush", Environment)',
  'regexp("hush", Copy)',
  'regexp("hush", TransferInput)',
  'regexp("hush", eval("Envi" + "ronment") ?: eval(strcat("Envi", "ronment")))',
  'regexp("hush", unparse(Environment))',
  'regexp("hush", string(MY))',
  'regexp("hush", MY["Environment"])',
];

describe("a job's secrets", () => {
  const start = () =>
    simulate({ node: "NUM_CPUS = 1\nSTARTD_JOB_ATTRS = Environment Copy TransferInput" }, "QUEUE_SUPER_USERS = boss");

  test("are shown to its owner and to super users alone, in the queue and in the history", async () => {
    const pool = await start();
    await pool.queue(1, { ...SECRETS, RunsForSeconds: 1 });
    await pool.advance(10);
    await pool.queue([{}, { Environment: "KEY=hush2" }], SECRETS);
    for (const kind of ["queryJobs", "groupJobs", "queryHistory"]) {
      const shown = async (user, more = {}) =>
        JSON.stringify((await pool.call({ kind, selection: {}, ...more }, user)).rows);
      for (const user of ["ann", "boss"]) expect(await shown(user)).toMatch(/KEY=hush.*me:hush/);
      expect(await shown("bob")).toContain("http://host/a?...");
      expect(await shown("bob")).not.toContain("hush");
      expect(await shown("bob", { projection: ["Copy"] })).not.toContain("hush");
      for (const constraint of PROBES) expect(await shown("bob", { selection: { constraint } })).toBe("[]");
      expect(await shown("ann", { selection: { constraint: PROBES[0] } })).not.toBe("[]");
    }
    expect((await pool.call({ kind: "queryHistory", selection: {}, since: PROBES[0] }, "bob")).rows).toHaveLength(1);
  });

  test("cannot be probed by acting on jobs, and are in no slot's ad", async () => {
    const pool = await start();
    await pool.queue(1, SECRETS);
    const selection = { constraint: PROBES[0] };
    expect(await pool.call({ kind: "actOnJobs", action: "hold", selection, reason: "" }, "bob")).toMatchObject({
      denied: 0,
    });
    expect(await pool.call({ kind: "editJobs", selection, set: { A: 1 } }, "bob")).toEqual({ jobs: [] });
    const slots = JSON.stringify(await pool.call({ kind: "queryAds", type: "Machine" }, "bob"));
    expect(slots).toContain("http://host/a?...");
    expect(slots).not.toContain("hush");
  });

  test("are in no explanation", async () => {
    const pool = await start();
    const Requirements = expr('TARGET.Name == Environment && TARGET.Site == "http://me:hush@host"');
    const cluster = await pool.queue(1, { ...SECRETS, Requirements });
    for (const request of [
      { kind: "whyJob", cluster, proc: 0 },
      { kind: "whyMachine", machine: "node" },
      { kind: "viewPool", span: "hour" },
    ]) {
      const answer = JSON.stringify(await pool.call(request, "bob"));
      expect(answer).toContain("TARGET.Name");
      expect(answer).not.toContain("hush");
    }
  });
});

describe("the name that a job is charged to", () => {
  const CONFIG = "GROUP_NAMES = physics, physics.hep\nGROUP_ACCEPT_SURPLUS = true\nQUEUE_SUPER_USERS = boss";
  const charged = (pool) => pool.jobValues("AccountingGroup");

  test.each([
    ["physics.ann", "physics.ann"],
    ["physics.hep.ann", "physics.hep.ann"],
    ["nice-user.ann", "nice-user.ann"],
    ["ann", "ann"],
    ["PHYSICS.ann", "physics.ann"],
    ["physics", "physics.ann"],
    ["physics.bob", "physics.ann"],
    ["physics.hep.new.ann", "physics.hep.ann"],
    ["nice-user.bob", "nice-user.ann"],
    ["bob", undefined],
    ["Ann", undefined],
    ["new.ann", undefined],
    [expr('ifThenElse(NumJobStarts > 0, "bob", "physics.ann")'), "physics.ann"],
  ])("a user who asks for %j gets %s", async (AccountingGroup, name) => {
    const pool = await simulate({}, CONFIG);
    await pool.queue(1, { AccountingGroup, AcctGroupUser: "bob" });
    await pool.queue([{}, { AccountingGroup }]);
    await pool.call({ kind: "editJobs", selection: {}, set: { NumJobStarts: 1 } });
    expect(await charged(pool)).toEqual([name, undefined, name]);
    expect((await pool.jobValues("AcctGroupUser"))[0]).toBe("ann");
  });

  test("is what a super user or a transform says", async () => {
    const rule =
      'JOB_TRANSFORM_NAMES = T\nJOB_TRANSFORM_T @=end\nREQUIREMENTS Project =!= undefined\nSET AccountingGroup strcat("lab.", Project)\n@end';
    const pool = await simulate({}, `${CONFIG}\n${rule}`);
    await pool.queue(1, { AccountingGroup: "bob" }, "boss");
    const cluster = await pool.queue([{ Project: "x" }, { AccountingGroup: "bob" }]);
    expect(await charged(pool)).toEqual(["bob", "lab.x", undefined]);
    const edit = { kind: "editJobs", selection: { targets: [{ cluster, proc: 0 }] }, set: { Project: "y" } };
    await expect(pool.call(edit)).rejects.toThrow("only a queue super user");
    await pool.call(edit, "boss");
    expect(await charged(pool)).toEqual(["bob", "lab.y", undefined]);
  });

  test("is a portal's choice, with the transform of the manual", async () => {
    const manual = readFileSync(new URL("../../docs/fair-share.md", import.meta.url), "utf8");
    const pool = await simulate({}, /^JOB_TRANSFORM_NAMES.*?^@end/ms.exec(manual)[0]);
    for (const user of ["portal", "ann"]) await pool.queue(1, { AccountingGroup: "bob" }, user);
    expect(await charged(pool)).toEqual(["bob", undefined]);
  });

  test("is edited by its owner only to another name of theirs", async () => {
    const pool = await simulate({}, CONFIG);
    await pool.queue(1);
    const edit = (set) => pool.call({ kind: "editJobs", selection: {}, set });
    for (const set of [
      { accountinggroup: "bob" },
      { AccountingGroup: "new.ann" },
      { AccountingGroup: expr("Later") },
      { AcctGroupUser: "bob" },
    ])
      await expect(edit(set)).rejects.toThrow("only a queue super user");
    await edit({ AccountingGroup: "physics.ann" });
    expect(await charged(pool)).toEqual(["physics.ann"]);
  });
});
