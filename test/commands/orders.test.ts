import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { startPool, until } from "../support/pool.ts";

const NODE = "node.pool.test";
let pool: Awaited<ReturnType<typeof startPool>>;

const failed = (stderr: string, status = 1) => ({ status, stdout: "", stderr: expect.stringContaining(stderr) });
const orders = async (...words) => JSON.parse(await pool.output(["orders", "--json", ...words])).orders;
const slots = (...attributes) => pool.output(["status", "-af", ...attributes]);
const notes = (id) => pool.read(`${id}.notes`)?.trim().split("\n") ?? [];
const noted = (id, ...words) => until(() => notes(id).join() === words.join(), `job ${id} to note ${words.join()}`);

/** Queues a job that notes each start and each SIGTERM. */
function submit() {
  return pool.submit(`executable = job\narguments = ${pool.work}/$(Cluster).notes\nqueue`);
}

async function runningJob() {
  const id = await submit();
  await noted(id, "start");
  await until(async () => (await pool.queued(id, "JobStatus")) === "2");
  return id;
}

beforeAll(async () => {
  pool = await startPool({ knobs: { NETWORK_HOSTNAME: NODE } });
  pool.write("job", `#!/bin/sh\ntrap 'echo term >>"$1"; exit' TERM\necho start >>"$1"\nsleep 600 & wait\n`);
});
afterEach(async () => {
  await pool.run(["rm", "-all"]);
  await until(async () => (await pool.output(["q", "-af", "ClusterId"])) === "");
});
afterAll(() => pool.stop());

describe("condor_drain", () => {
  test("drains, refuses a second drain, and cancels only the request that is named", async () => {
    const id = await runningJob();
    const said = await pool.output(["drain", "-quick", "-verbose", "-reason", "new kernel", "node"]);
    const [, request] = /^Sent request to drain the startd .* with node\.pool\.test\.\n\tRequest id: (\d+)$/.exec(said);
    await noted(id, "start", "term");
    const drained = `Drained Idle new kernel ${request}`;
    await until(async () => (await slots("State", "Activity", "DrainReason", "DrainingRequestId")) === drained);

    expect((await pool.run(["drain", NODE])).status).toBe(1);
    expect((await pool.run(["drain", "-cancel", "-request-id", "77", NODE])).status).toBe(1);
    expect(await pool.output(["drain", "-cancel", "-request-id", request, NODE])).toBe(
      `Sent request to cancel draining on ${NODE}`,
    );
    await noted(id, "start", "term", "start");
    expect((await pool.run(["drain", "-cancel", NODE])).status).toBe(0);
  });

  test("-fast sends no SIGTERM, and -resume-on-completion reopens the machine", async () => {
    const id = await runningJob();
    const { stderr } = await pool.run(["drain", "-fast", "-resume", "-start", "true", NODE]);
    expect(stderr).toContain("-start has no effect with -fast");
    await noted(id, "start", "start");
    expect(await orders("--current")).toEqual([]);
  });

  test("-peaceful says what it will evict and when, and condor_config_val mentions its START", async () => {
    const id = await runningJob();
    const words = ["-all", "-peaceful", "-deadline", "3h", "-add-start", "TARGET.Short"];
    const { stdout, stderr } = await pool.run(["drain", ...words]);
    expect(stdout).toMatch(/^Sent request to drain the startd \S+ with node\.pool\.test\.\n$/);
    expect(stderr).toMatch(/^1 job will be evicted at \S+ \(in 3 h\)/);
    expect(await orders("--current")).toMatchObject([{ speed: "peaceful", deadline: /\S+Z/.exec(stderr)[0] }]);
    expect(await pool.output(["config_val", "-verbose", "-startd", "START"])).toMatch(
      /^START = true\n.* # drain \d+ \(by \S+\) adds to START: TARGET\.Short$/is,
    );
    expect(await pool.output(["drain", "-cancel", "-constraint", "Draining"])).toContain(NODE);
    expect(notes(id)).toEqual(["start"]);
  });

  test.each([
    [["-deadline", "1h", NODE], "only be used with -peaceful", 2],
    [["-peaceful", "-deadline", "5", NODE], "such as 90m", 1],
    [["-start", "true", "-add-start", "true", NODE], "cannot be combined", 2],
    [[NODE, "nowhere"], "no machine is called nowhere", 1],
    [[], "must specify one target machine", 2],
    [["-request-id", "1", NODE], "only be used with -cancel", 2],
    [["-start", "a &&", NODE], "parse error in -start", 1],
    [["-check", "Cpus > 99", NODE], "slot1", 1],
    [["nade.pool.test"], NODE, 1],
  ])("refuses %j", async (words, problem, status) => {
    expect(await pool.run(["drain", ...words])).toEqual(failed(problem, status));
  });
});

describe("vacating", () => {
  test("condor_vacate takes this machine, named ones or those that meet a constraint", async () => {
    const id = await runningJob();
    expect(await pool.output(["vacate"])).toBe('Sent "Vacate-All-Claims" command to local startd');
    await noted(id, "start", "term", "start");
    expect(await pool.run(["vacate", "-fast", "nowhere", NODE])).toEqual({
      ...failed("nowhere"),
      stdout: `Sent "Vacate-All-Claims-Fast" command to startd ${NODE}\n`,
    });
    await noted(id, "start", "term", "start", "start");
    expect(await pool.run(["vacate", "-constraint", "false"])).toEqual(failed("Can't find addresses"));
    expect(await pool.output(["vacate", "-all"])).toBe(`Sent "Vacate-All-Claims" command to startd ${NODE}`);
    await noted(id, "start", "term", "start", "start", "term", "start");
  });

  test("condor_vacate_job acts only on jobs that run", async () => {
    const id = await runningJob();
    expect(await pool.output(["vacate_job", `${id}.0`])).toBe(`Job ${id}.0 vacated`);
    await noted(id, "start", "term", "start");
    await until(async () => (await pool.queued(id, "JobStatus")) === "2");
    expect(await pool.output(["vacate_job", "-fast", `${id}`])).toBe(
      `All jobs in cluster ${id} have been fast-vacated`,
    );
    await noted(id, "start", "term", "start", "start");
    await pool.output(["hold", `${id}`]);
    expect(await pool.run(["vacate_job", `${id}.0`])).toEqual(failed("not running to be vacated"));
  });
});

describe("kuntur cap", () => {
  test("says what holds, and the command that it gives undoes it", async () => {
    expect(await pool.output(["cap", "node", "--cpus", "0"])).toBe(
      `Capped ${NODE} at 0 cores; running jobs may finish. To undo: kuntur cap node --lift`,
    );
    const id = await submit();
    expect(await pool.queued(id, "JobStatus")).toBe("1");
    expect(await pool.output(["status", "-avail", "-af", "Name"])).toBe("");
    const [, , , cpus, , , free] = (await pool.output(["status", "-compact"])).split("\n")[2].split(/ +/);
    expect([cpus, free]).toEqual([await slots("TotalCpus"), "0"].map((count) => String(Number(count))));
    expect(await pool.output(["cap", "node", "--lift"])).toBe(`Lifted the cap on ${NODE}.`);
    await noted(id, "start");
    expect(await pool.output(["cap", "node", "--lift"])).toContain("There is no cap");
  });

  test("takes a constraint, a percentage and times in any zone", async () => {
    const window = ["--from", "2099-03-01T07:00+01:00", "--until", "20990301T120000-0530"];
    expect(await pool.output(["cap", "--constraint", "Cpus > 0", "--cpus", "50%", ...window])).toContain(
      "To undo: kuntur cap --constraint 'Cpus > 0' --lift",
    );
    expect(await orders("--current", NODE)).toMatchObject([
      { state: "coming", cpus: 50, isPercent: true, from: "2099-03-01T06:00:00Z", until: "2099-03-01T17:30:00Z" },
    ]);
    expect(JSON.parse(await pool.output(["cap", NODE, "--lift", "--json"])).orders).toMatchObject([{ state: "past" }]);
  });

  test.each([
    ["node", "--cpus is missing"],
    ["--cpus 1", "no machine is named"],
    ["node --cpus half", "whole number"],
    ["node --cpus -1", "whole number"],
    ["node --cpus 2.5", "whole number"],
    ["node --cpus 101%", "0% to 100%"],
    ["node --cpus 1 --lift", "cannot be combined"],
    ["node --cpus 1 --constraint true", "cannot be combined"],
    ["--cpus 1 --constraint false", "no machine"],
    ["node --cpus 1 --from 03/01/2099", "ISO 8601"],
    ["node --cpus 1 --from 2099-03-01", "ISO 8601"],
    ["node --cpus 1 --from 2099-03-01T06:00", "time zone"],
    ["node --cpus 1 --from 2099-02-30T06:00Z", "not a valid date and time"],
    ["node --cpus 1 --until 2001-03-01T06:00Z", "already passed"],
    ["node --cpus 1 --from 2099-03-02T06:00Z --until 2099-03-01T06:00Z", "not after --from"],
  ])("refuses %s", async (words, problem) => {
    expect(await pool.run(["cap", ...words.split(" ")])).toEqual(failed(problem));
  });
});

test("a quarantine can requeue jobs, and is listed with its reason as plain text, also once lifted", async () => {
  const id = await runningJob();
  const reason = "bad\nmemory \u001b[2J";
  const answer = JSON.parse(await pool.output(["quarantine", NODE, "--requeue", "--reason", reason, "--json"]));
  expect(answer).toMatchObject({ orders: [{ kind: "quarantine", state: "in force" }], requeued: [`${id}.0`] });
  expect(await pool.queued(id, "JobStatus")).toBe("1");
  const [heading, row] = (await pool.output(["orders"])).split("\n");
  expect(heading).toMatch(/^ID +MACHINE +STATE +ORDER +BY +GIVEN +ENDED +REASON$/);
  expect(row).toMatch(/ node\.pool\.test +in force +quarantine +\S+ +\S+Z +- +bad memory \?\[2J$/);

  expect(await pool.output(["quarantine", NODE, "--lift"])).toBe(`Lifted the quarantine on ${NODE}.`);
  await until(() => notes(id).filter((word) => word === "start").length === 2);
  const [{ author, ...newest }] = await orders();
  expect(newest).toMatchObject({ kind: "quarantine", state: "past", endedBy: author, reason });
});

describe("condor_advertise", () => {
  const listed = (constraint) => pool.output(["status", "-any", "-constraint", constraint, "-af", "MyType", "Name"]);

  test("lists 5,000 ads from standard input, and takes them out by name or by requirement", async () => {
    const ad = (_, index) => `Name = "slot${index}@far"\nMachine = "far"\nPadding = "${"x".repeat(200)}"\n`;
    const input = Array.from({ length: 5000 }, ad).join("\n");
    expect(await pool.output(["advertise", "-multiple", "-tcp", "UPDATE_STARTD_AD"], { input })).toMatch(
      /^Sent 5000 of 5000 ads to /,
    );
    pool.write("query", 'MyType = "Query"\nTargetType = "Machine"\nName = "slot7@far"\n');
    await pool.output(["advertise", "INVALIDATE_STARTD_ADS", "query"]);
    expect((await listed('Machine == "far"')).split("\n")).toHaveLength(4999);
    await pool.output(["advertise", "invalidate_startd_ads", "-"], { input: 'Requirements = Machine == "far"' });
    expect(await slots("Machine")).toBe(NODE);
  });

  test("without a command the ad gives its type, and without -multiple blank lines mean nothing", async () => {
    await pool.output(["advertise"], { input: 'MyType = "Weather"\n\nName = "roof"\n' });
    expect(await listed('Name == "roof"')).toBe("Weather roof");
    await pool.output(["advertise", "INVALIDATE_ADS_GENERIC"], { input: 'TargetType = "Weather"\nName = "roof"' });
    expect(await listed('Name == "roof"')).toBe("");
  });

  test.each([
    [["UPDATE_STARTD_ADS"], "", "did you mean UPDATE_STARTD_AD?"],
    [["UPDATE_STARTD_AD"], "", "is empty"],
    [["UPDATE_STARTD_AD", "absent"], "", "cannot open absent"],
    [["UPDATE_STARTD_AD"], 'Name = "a"\nCpus = = 1', "standard input:2"],
    [["-multiple", "UPDATE_STARTD_AD"], 'Name = "a"\n\nCpus = 1', "ad 2 has no Name"],
    [[], 'Name = "a"', "MyType not set"],
    [["INVALIDATE_STARTD_ADS"], 'MyType = "Query"', "what to invalidate"],
  ])("refuses %j with %j", async (words, input, problem) => {
    expect(await pool.run(["advertise", ...words], { input })).toEqual(failed(problem));
  });
});
