import { readdirSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { Random } from "../../src/simulation/random.ts";
import { eventually } from "../support/hosts.ts";
import { centralFaults, lapses, machineFaults } from "./faults.ts";
import { COMMON_KNOBS, Site } from "./site.ts";
import { Workload } from "./workload.ts";

const AGENTS_OWN = [".lease", ".containers", ".kuntur-kept", ".kuntur-kept/synced"];
/**
 * A run whose access point was out of reach for its lease is evicted with its output kept. The job then terminates
 * without another start or, if that output is lost too, logs an exception and runs again.
 */
const EVENTS = /^000 (001 (006 )*004 (007 )?)*001 (006 )*(004 (006 )?)?005 $/;
const SEED = Number(process.env.SEED ?? 1);
const JOBS = 2000;

let site;
beforeAll(async () => {
  site = await new Site().start();
});

describe(`${JOBS} jobs under the faults of seed ${SEED}`, () => {
  const strikes = [];
  let faultCount;
  let workloads;

  beforeAll(async () => {
    const random = new Random(SEED);
    const beganMs = Date.now();
    const say = (text) => console.log(`${((Date.now() - beganMs) / 1000).toFixed(1).padStart(6)} s  ${text}`);
    workloads = site.accessPoints.map((accessPoint) => new Workload(accessPoint));
    // Each lane draws by itself, so that how fast the other goes does not change its choices.
    const submitterQueues = [centralFaults, machineFaults].map((faultsOf, submitterQueue) =>
      shuffled(faultsOf(site, new Random(SEED + submitterQueue + 1)), random),
    );
    const lastFaults = lapses(site, random);
    faultCount = submitterQueues.flat().length + lastFaults.length;

    // Each fault brings its share of the jobs from each access point: half to be in flight, and half submitted into it.
    const batches = Array.from({ length: 2 * workloads.length * faultCount }, () => []);
    for (let job = 0; job < JOBS; job++) {
      batches[job % batches.length].push(random.next() < 0.05 ? 3 : random.between(2, 6) / 10);
    }
    const submitMore = () => {
      for (const workload of workloads) workload.order(batches.pop() ?? Array(20).fill(1));
    };

    const inflict = async ({ name, target, strike }) => {
      const host = await target();
      const isExposed = (run) =>
        ![...site.machines, ...site.accessPoints].includes(host) || Object.values(run).includes(host);
      const inFlight = () => site.runs().filter(isExposed).length;
      submitMore();
      const isReady = () => {
        // The other machines may have taken all the jobs while this one was coming back.
        if (site.runs().length === 0 && workloads.every(({ isSubmitted }) => isSubmitted)) submitMore();
        return inFlight() >= 2;
      };
      await eventually(isReady, `jobs to expose to "${name}"`, { pauseMs: 50 });
      const heal = await strike(host);
      strikes.push({ name, inFlight: inFlight() });
      say(`${name}: ${host.name}, with ${inFlight()} jobs in flight`);
      submitMore();
      await heal();
    };
    // The lanes run side by side, so their faults overlap.
    await Promise.all(
      submitterQueues.map(async (faults) => {
        for (const fault of faults) await inflict(fault);
      }),
    );
    // A new leader starts leases afresh, so none would end among the takeovers.
    await site.whole();
    await Promise.all(lastFaults.map(inflict));
    say("all is mended");
    await Promise.all(workloads.map(({ submitted }) => submitted));
    for (const workload of workloads) {
      const isOver = async () =>
        (await workload.ask("q", "-constraint", "JobStatus != 5", "-af", "ProcId")).length === 0;
      await eventually(isOver, "the queue to empty", { seconds: 300, pauseMs: 2000 });
    }
    const events = workloads.flatMap((workload) => [...workload.events().values()]);
    const again = events.filter((numbers) => numbers.includes("004")).length;
    const failed = workloads.reduce((sum, { failedSubmits }) => sum + failedSubmits, 0);
    say(`${events.length} jobs have ended; ${again} had to run again, and ${failed} submits failed`);
  }, 900_000);

  test("every fault struck jobs in flight", () => {
    expect(strikes).toHaveLength(faultCount);
    expect(strikes.filter(({ inFlight }) => inFlight === 0)).toEqual([]);
  });

  test("every acknowledged job was submitted once, never held, and terminated once, last", () => {
    expect(new Set(workloads.flatMap(({ acknowledged }) => acknowledged)).size).toBeGreaterThanOrEqual(JOBS);
    for (const workload of workloads) {
      const events = workload.events();
      expect(workload.acknowledged.filter((id) => !events.has(id))).toEqual([]);
      expect([...events].filter(([, numbers]) => !EVENTS.test(numbers))).toEqual([]);
    }
  });

  test("every job has the right output, all from one run", () => {
    for (const workload of workloads)
      expect(workload.acknowledged.filter((id) => !workload.hasRightOutput(id))).toEqual([]);
  });

  test("the history has the jobs of the log, and usage adds up to their time", async () => {
    for (const workload of workloads) {
      const past = await workload.ask("history", "-af:j", "ExitCode", "RemoteWallClockTime", "NumShadowStarts");
      expect(past.map(([id, code]) => `${id} ${code}`).sort()).toEqual(
        [...workload.events().keys()].map((id) => `${id} 0`).sort(),
      );
      const [seconds, runs] = [2, 3].map((column) => past.reduce((sum, row) => sum + Number(row[column]), 0));
      const books = await workload.ask("userprio", "-af", "Name", "ResourcesUsed", "WeightedAccumulatedUsage");
      const [, inUse, charged] = books.find(([name]) => name === `${workload.accessPoint.user}@site.test`);
      console.log(
        `${workload.accessPoint.user}: charged ${Number(charged).toFixed(0)} s, for ${seconds} s in the history`,
      );
      expect(inUse).toBe("0");
      // The history counts whole seconds, which errs by 0.4 s for each run, either way. This is five times their sum's error.
      expect(Math.abs(charged - seconds)).toBeLessThan(2 * Math.sqrt(runs));
    }
  });

  test("nothing is left in use, and every machine takes work again", async () => {
    await site.whole();
    const [workload] = workloads;
    expect(await workload.ask("status", "-af", "Cpus")).toEqual(site.machines.map(() => [`${COMMON_KNOBS.NUM_CPUS}`]));
    expect(await workload.ask("status", "-af", "Start")).toEqual(site.machines.map(() => ["true"]));
    expect(await workload.accessPoint.output(["orders"])).not.toContain("node");
    const leftovers = ({ scratch, spool }) => {
      const names = readdirSync(scratch.path);
      const kept = names.includes(".kuntur-kept") ? readdirSync(`${scratch.path}/.kuntur-kept`) : [];
      return [...names, ...kept.map((name) => `.kuntur-kept/${name}`), ...readdirSync(`${spool.path}/runs`)].filter(
        (name) => !AGENTS_OWN.includes(name),
      );
    };
    await expect.poll(() => site.machines.flatMap(leftovers), { timeout: 30_000 }).toEqual([]);
    await expect.poll(() => workloads.flatMap((each) => each.staging()), { timeout: 30_000 }).toEqual([]);
  });
});

function shuffled(items, random) {
  const keyed = items.map((item) => ({ item, key: random.next() }));
  return keyed.sort((a, b) => a.key - b.key).map(({ item }) => item);
}
