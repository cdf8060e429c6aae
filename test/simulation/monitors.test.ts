import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Cron } from "../../src/agent/cron.ts";
import { GpuMonitor } from "../../src/agent/linux/gpu-monitor.ts";
import { ClassAd, SYSTEM_ENVIRONMENT } from "../../src/languages/classad/index.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { simulate } from "../support/simulation.ts";

const MACHINE = "NUM_CPUS = 4\nMEMORY = 8000\nMACHINE_RESOURCE_Coils = c0 c1 c2";
const MONITOR = "use FEATURE : Monitor(Coils, Periodic, 10, /opt/monitor, SUM:Coils, PEAK:CoilsMemory)";
const SILENT = { info() {}, warn() {}, error() {} };

/** Every 10 s, the monitor prints each coil's busy seconds and memory, as the test has set them. */
async function monitoredPool(more = "") {
  const pool = await simulate({ node: `${MACHINE}\n${more}` });
  const coils = { c0: [5, 100], c1: [10, 300], c2: [0, 7] };
  const report = ([id, [seconds, peak]]) =>
    `SlotMergeConstraint = stringListMember("${id}", AssignedCoils)
    UptimeCoilsSeconds = ${seconds}\nUptimeCoilsMemoryPeakUsage = ${peak}\n- ${id}\n`;
  const startMonitor = () => {
    const [agent, clock] = [pool.agents.get("node"), pool.clockOf("node")];
    const cron = new Cron({
      clock,
      env: SYSTEM_ENVIRONMENT,
      log: SILENT,
      machineAd: () => new ClassAd(),
      publish: (source, attributesFor) => agent.publish(source, attributesFor),
      monitoring: { measured: (measurements) => agent.measured(measurements), forget() {} },
      startProbe(_, listener) {
        clock.after(0, () => {
          listener.output(`${Object.entries(coils).map(report).join("")}CoilsAreUp = true\n-\n`);
          listener.ended({ status: 0, errors: "" });
        });
        return { kill() {}, hangUp() {} };
      },
    });
    cron.configure(configFromText(MONITOR));
    return cron;
  };
  return { pool, coils, startMonitor, cron: startMonitor() };
}

test("each job gets the sum and the peak of its own devices, and none of an earlier job's", async () => {
  const { pool, coils } = await monitoredPool();
  coils.c0 = [10, 9000];
  await pool.advance(5);
  await pool.queue([{ RequestCoils: 2 }, { RequestCoils: 1 }, {}], { RunsForSeconds: 100 });
  await pool.advance(6);
  coils.c0 = [5, 100];
  await pool.advance(50);
  expect(await pool.jobValues("CoilsMemoryUsage")).toMatchObject([{ value: 300 }, { value: 7 }, undefined]);
  const peaks = await pool.slotValues("DeviceCoilsMemoryPeakUsage", "Coils > 0 || PartitionableSlot");
  expect(peaks).toMatchObject([{ value: 9000 }, { value: 9000 }, { value: 7 }]);
  expect(await pool.slotValues("CoilsAreUp", "PartitionableSlot && isUndefined(UptimeCoilsSeconds)")).toEqual([true]);

  await pool.advance(60);
  expect(await pool.pastValues("CoilsAverageUsage")).toMatchObject([{ value: 1.5 }, { value: 0 }, undefined]);
  const { resources } = pool.disk.logs.get("/ann.log").find(({ kind, proc }) => kind === "terminated" && proc === 0);
  expect(resources.filter(({ name }) => name.startsWith("Coils"))).toEqual([
    { name: "Coils", used: 1.5, requested: 2, allocated: 2, assigned: "c0,c1" },
    { name: "CoilsMemory", used: 300 },
  ]);
});

test("a job's figures outlast its agent, but not its run", async () => {
  const { pool, coils, cron, startMonitor } = await monitoredPool();
  const cluster = await pool.queue(1, { RequestCoils: 1 });
  await pool.advance(200);
  cron.stop();
  pool.crash("node");
  pool.start("node");
  coils.c0 = [1, 20];
  await pool.advance(1);
  const second = startMonitor();
  await pool.advance(205);
  expect(await pool.jobValues("CoilsMemoryUsage")).toMatchObject([{ value: 100 }]);
  expect((await pool.jobValues("CoilsAverageUsage"))[0].value).toBeCloseTo(0.3, 1);

  second.stop();
  await pool.act("hold", { cluster });
  await pool.advance(30);
  await pool.act("release", { cluster });
  await pool.advance(30);
  expect(await pool.jobValues("CoilsMemoryUsage", "JobStatus == 2")).toEqual([undefined]);
});

test("a machine's policy can act on a figure, and what is no amount is passed over", async () => {
  const { pool, coils } = await monitoredPool("PREEMPT = MY.CoilsMemoryUsage > 500\nWANT_HOLD = true");
  await pool.queue(1, { RequestCoils: 1 });
  coils.c0 = [-1, 'real("INF")'];
  await pool.advance(30);
  expect(await pool.jobValues("JobStatus")).toEqual([2]);
  coils.c0 = [1, 501];
  await pool.advance(30);
  expect(await pool.jobValues("JobStatus")).toEqual([5]);
});

test("nvidia-smi is asked only while a job holds a GPU, and gives a MIG instance only its memory", async () => {
  const pool = await simulate({ node: "NUM_CPUS = 2\nMEMORY = 8000\nMACHINE_RESOURCE_GPUs = CUDA0 MIG-c1" });
  const agent = pool.agents.get("node");
  const answers = {
    "utilization.gpu": "0, GPU-a, 25, 700\n1, GPU-b, [N/A], [Insufficient Permissions]",
    compute_cap: "0, GPU-a, 8000, , , , 9.0, One\n1, GPU-b, 8000, , , , 9.0, Two",
    "-L": "GPU 1: Two (UUID: GPU-b)\n  MIG 1g.5gb  Device  0: (UUID: MIG-c1)",
    "": "|  1    7   0   0  |    1500MiB /  4864MiB    | 14      0 |",
  };
  let calls = 0;
  const folder = mkdtempSync(join(tmpdir(), "kuntur-monitors-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "nvidia-smi"), "");
  new GpuMonitor({
    clock: pool.clockOf("node"),
    log: SILENT,
    searchPath: folder,
    async run({ args }) {
      calls++;
      return Object.entries(answers).find(([word]) => args.join().includes(word))[1];
    },
    isNeeded: () => agent.holds("GPUs"),
    measured: (measurements) => agent.measured(measurements),
  }).configure(configFromText("use FEATURE : GPUs"));
  await pool.advance(60);
  expect(calls).toBe(0);
  await pool.queue(2, { RequestGPUs: 1, RunsForSeconds: 30 });
  await pool.advance(40);
  expect(await pool.pastValues("GPUsAverageUsage")).toMatchObject([{ value: 0.25 }, undefined]);
  expect(await pool.pastValues("GPUsMemoryUsage")).toMatchObject([{ value: 700 }, { value: 1500 }]);
});
