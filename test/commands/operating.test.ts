import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parseAds } from "../../src/languages/classad/index.ts";
import { addWorker, startOpenPool } from "../support/control.ts";
import { lacks } from "../support/needs.ts";
import { until } from "../support/pool.ts";

describe.skipIf(lacks("an account that may submit"))("a site of two machines", () => {
  let pool;
  let worker;
  let folder;
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), "kuntur-test-"));
    const files = `PER_JOB_HISTORY_DIR = ${folder}\nEVENT_LOG = ${folder}/events`;
    pool = await startOpenPool(`${files}\nEVENT_LOG_JOB_AD_INFORMATION_ATTRS = RemoveReason`);
    worker = await addWorker(pool, "START = false");
  });
  afterAll(async () => {
    await worker?.stop();
    await pool?.stop();
    rmSync(folder, { recursive: true });
  });
  const standing = async (...machines) =>
    JSON.parse(await pool.output(["orders", "--json", "--current", ...machines])).orders.map(({ reason }) => reason);

  test("a line break in a job's text adds no attribute to its records, and its epoch names its slot", async () => {
    const job = await pool.submit("executable = /bin/sleep\narguments = 600\nlog = log\nqueue");
    await until(() => pool.events("log").includes("001"));
    const slot = await pool.queued(job, "RemoteHost");
    await pool.output(["vacate_job", job]);
    await until(() => pool.events("log").includes("004"));
    await pool.output(["rm", "-reason", "x\nRequestCpus = 0\r\n...\ny", job]);
    const [file, events] = [join(folder, `history.${job}.0`), join(folder, "events")];
    await until(() => existsSync(file) && readFileSync(events, "utf8").includes("RemoveReason"));
    for (const text of [readFileSync(file, "utf8"), await pool.output(["history", "-long", job])]) {
      const ads = parseAds(text, "long");
      expect(ads.map((ad) => [ad.number("RequestCpus"), ad.has("KunturTimeline")])).toEqual([[1, true]]);
    }
    expect(readFileSync(events, "utf8")).toContain(String.raw`RemoveReason = "x\nRequestCpus = 0\r\n...\ny (by`);
    expect(await pool.output(["history", "-epochs", "-forwards", "-limit", "1", "-af", "RemoteHost"])).toBe(slot);
  });

  test("to quarantine the pool, and undo that, leaves a sick machine shut for its own reason", async () => {
    await pool.output(["quarantine", "worker", "--reason", "bad memory"]);
    const said = await pool.output(["quarantine", "--all", "--reason", "new switch"]);
    expect(said).toContain("Quarantined already: worker.pool.test (bad memory).");
    expect(await standing("worker", "node", "node.pool.test")).toEqual(["new switch", "bad memory"]);
    await pool.output(said.split("To undo: kuntur ")[1].split(" "));
    expect(await standing()).toEqual(["bad memory"]);
    await pool.output(["quarantine", "worker", "--reason", "bad disk"]);
    expect(await standing()).toEqual(["bad disk"]);
    await pool.output(["quarantine", "--all", "--lift"]);
  });

  test("a cap says which caps it replaces and which stay, and does not promise that --lift undoes it", async () => {
    await pool.output(["cap", "worker", "--cpus", "1", "--reason", "one feed"]);
    await pool.output(["cap", "node", "--cpus", "0", "--from", "2099-01-01T00:00Z", "--reason", "outage"]);
    expect(await pool.output(["cap", "--all", "--cpus", "75%"])).toContain(
      "It replaces the cap on worker.pool.test (1 core, one feed). The lowest cap applies, and these stay: " +
        "node.pool.test (0 cores from 2099-01-01T00:00:00Z, outage). To end every cap there: kuntur cap --all --lift",
    );
  });

  test.each([
    ["Quarantined = true", "kuntur quarantine"],
    ["draining = true", "condor_drain"],
    ["CappedCpus = 0", "kuntur cap"],
    ['RemoteOwner = "ann"', "another name"],
  ])("condor_update_machine_ad refuses %s", async (input, cure) => {
    const answer = await pool.run(["update_machine_ad"], { input });
    expect(answer).toMatchObject({ status: 1, stderr: expect.stringContaining(cure) });
  });

  test("kuntur usage takes lengths as other commands do, and says what else it takes", async () => {
    const report = JSON.parse(await pool.output(["usage", "--from", "1d12h", "--until", "1d", "--json"]));
    expect(Date.parse(report.until) - Date.parse(report.from)).toBe(12 * 3_600_000);
    for (const time of ["yesterday", "3M"])
      expect((await pool.run(["usage", "--from", time])).stderr).toContain("a month or a day");
    expect((await pool.run(["usage", "--from", "2031-03", "--until", "2031-03"])).stderr).toContain("the next one");
  });
});
