import type { DagRun } from "./dag-run.ts";
import { publishProgress } from "./own-job.ts";
import { Snapshots } from "./snapshots.ts";

const LEAST_GAP_MS = 1000;
const THROTTLE_CHECK_MS = 10_000;
/** A large DAG's snapshots get no more than this share of the time. */
const MOST_SHARE = 0.05;

/** Says how far the DAG is: in its report, its job's ad and its snapshot files. */
export class ProgressNotes {
  readonly #snapshots: Snapshots;
  #hasChanged = true;
  #isFirst = true;
  #dueAtMs = 0;
  #checkedAtMs = performance.now();

  constructor(private readonly run: DagRun) {
    this.#snapshots = new Snapshots(run);
  }

  changed(): void {
    this.#hasChanged = true;
  }

  async update(): Promise<void> {
    const { workflow, jobs, report, ownJob, settings } = this.run;
    const startMs = performance.now();
    if (startMs < this.#dueAtMs) return;
    const [hasChanged, isFirst] = [this.#hasChanged, this.#isFirst];
    [this.#hasChanged, this.#isFirst] = [false, false];
    this.#snapshots.update(hasChanged);
    if (hasChanged) {
      this.#dueAtMs = startMs + Math.max(LEAST_GAP_MS, (performance.now() - startMs) / MOST_SHARE);
      report.progress(workflow, jobs.counts.held);
      await publishProgress(this.run, isFirst);
    }
    if (isFirst || (!hasChanged && startMs - this.#checkedAtMs < THROTTLE_CHECK_MS)) return;
    this.#checkedAtMs = startMs;
    await ownJob?.refreshThrottles(settings.throttles);
  }

  async finish(): Promise<void> {
    const { workflow, jobs, report } = this.run;
    this.#snapshots.update(true, true);
    report.progress(workflow, jobs.counts.held);
    await publishProgress(this.run, this.#isFirst);
  }
}
