// 10,000 machines of 64 cores, with 500,000 running and 1,000,000 idle jobs of 1,000 users. A tenth of that goes first, to
// show how the costs grow. Each machine has a socket, so `ulimit -n` must allow somewhat over 10,000.
import { LargePool } from "./site/large-pool.ts";
import type { Bench } from "./support/bench.ts";
import { percentile } from "./support/measures.ts";

/** Long enough for several full collections of the manager's heap. They make the tail, and come minutes apart. */
const CHURN_SECONDS = 600;
const MAX_GROWTH = 10;

async function measure(folder: string, users: number, churnSeconds: number) {
  const pool = new LargePool(folder, users);
  const { manager } = pool.site;
  const timed = async <Result>(stage: () => Promise<Result>) => {
    const [startMs, cpuBefore] = [performance.now(), manager.cpuSeconds];
    const result = await stage();
    return { result, seconds: (performance.now() - startMs) / 1000, cpuSeconds: manager.cpuSeconds - cpuBefore };
  };
  try {
    await pool.open();
    const filling = await timed(() => pool.queue(1));
    const queueing = await timed(() => pool.queue(2));
    const churning = await timed(() => pool.churn(churnSeconds));
    const reconfiguring = await pool.reconfigure();
    const { peakMib } = manager.memory;
    const restarting = { ...(await pool.restart()), cpuSeconds: manager.cpuSeconds, peakMib: manager.memory.peakMib };
    return { pool, queueing, filling, churning, reconfiguring, peakMib, restarting };
  } finally {
    await pool.site.close();
  }
}

/** In a manager that has done nothing else, so that it has no spare memory. Without a machine it would line up no job. */
async function measureIdleJob(folder: string, users: number): Promise<number> {
  const pool = new LargePool(folder, users);
  try {
    await pool.open(1);
    const emptyMib = pool.site.manager.memory.mib;
    const count = await pool.queue(2);
    return ((pool.site.manager.memory.mib - emptyMib) * 2 ** 20) / count;
  } finally {
    await pool.site.close();
  }
}

export default async function largePool({ scale, sized, folder, figure, note }: Bench): Promise<void> {
  const churnSeconds = Math.min(CHURN_SECONDS, sized(CHURN_SECONDS));
  const idleJobBytes = await measureIdleJob(folder, sized(1000));
  const tenth = 100 * scale >= 1 ? await measure(folder, sized(100), churnSeconds / 10) : undefined;
  const whole = await measure(folder, sized(1000), churnSeconds);
  const { pool, queueing, filling, churning, reconfiguring, restarting } = whole;
  const { refillsMs, whysMs } = churning.result;
  note(
    `${pool.machineCount} machines, ${pool.runningCount} running and ${queueing.result} idle jobs, ${pool.userCount} users`,
  );
  figure("Queueing: jobs a second", queueing.result / queueing.seconds, "/s");
  figure("Queueing: CPU for a job", (1e6 * queueing.cpuSeconds) / queueing.result, "µs");
  figure("Resident memory for an idle job", idleJobBytes, "B", { atMost: 1024 });
  figure("Filling the pool: starts a second", pool.runningCount / filling.seconds, "/s");
  figure("Filling the pool: CPU for a start", (1e6 * filling.cpuSeconds) / pool.runningCount, "µs");
  figure("Steady: jobs that end and are replaced", refillsMs.length / churning.seconds, "/s");
  figure("Steady: the manager's CPU", (100 * churning.cpuSeconds) / churning.seconds, "%");
  figure("Steady: refilling a slot, median", percentile(refillsMs, 0.5), "ms");
  figure("Steady: refilling a slot, 99th percentile", percentile(refillsMs, 0.99), "ms", { atMost: 100 });
  figure("Steady: refilling a slot, longest", percentile(refillsMs, 1), "ms");
  figure("Steady: why, median", percentile(whysMs, 0.5), "ms");
  figure("Steady: why, 99th percentile", percentile(whysMs, 0.99), "ms", { atMost: 500 });
  figure("A reconfig: until the manager answers", reconfiguring.silentSeconds, "s");
  figure("A reconfig: until a job starts", reconfiguring.refillSeconds, "s");
  figure("Peak resident memory", whole.peakMib, "MiB", { atMost: 3072 });
  figure("After kill -9: until a job starts", restarting.firstStartSeconds, "s", { atMost: 30 });
  figure("After kill -9: until every machine is back and full", restarting.recoverySeconds, "s");
  figure("After kill -9: CPU", restarting.cpuSeconds, "s");
  figure("After kill -9: peak resident memory", restarting.peakMib, "MiB", { atMost: 3072 });
  if (!tenth) return;
  const growth = (label: string, of: (run: typeof whole) => number) =>
    figure(`Ten times the work: ${label}`, of(whole) / of(tenth), "times", { atMost: MAX_GROWTH });
  growth("CPU for queueing", ({ queueing }) => queueing.cpuSeconds);
  growth("CPU for filling", ({ filling }) => filling.cpuSeconds);
  growth("steady CPU", ({ churning }) => churning.cpuSeconds / churning.seconds);
  growth("CPU after kill -9", ({ restarting }) => restarting.cpuSeconds);
  growth("peak memory", ({ peakMib }) => peakMib);
}
