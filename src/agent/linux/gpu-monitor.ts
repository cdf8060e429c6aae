import { type Cancel, type Clock, every } from "../../base/clock.ts";
import { UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { isMonitoredByCron } from "../../core/slots/cron-job.ts";
import { type Gpu, gpuOptionsOf, isNamedBy, USAGE_FIELDS, usageIn } from "../../core/slots/gpus.ts";
import type { Measurement } from "../../core/slots/monitors.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { findGpus, isOwnGpuMonitor, queryFor, type Run, smiOn } from "./discovery.ts";

export interface GpuMonitorServices {
  readonly clock: Clock;
  readonly log: Log;
  readonly run: Run;
  readonly searchPath: string | undefined;
  /** Whether a job holds a GPU. */
  readonly isNeeded: () => boolean;
  readonly measured: (measurements: readonly Measurement[]) => void;
}

/** Samples the GPUs with nvidia-smi. It does so only while a job holds one, since asking wakes an idle card. */
export class GpuMonitor {
  private cancel: Cancel | undefined;
  private gpus: readonly Gpu[] | undefined;
  private isAsking = false;
  private readonly logged = new Set<string>();

  constructor(private readonly services: GpuMonitorServices) {}

  configure(config: Config): void {
    this.stop();
    const seconds = Math.min(3600, config.number("KUNTUR_GPU_SAMPLE_SECONDS"));
    if (seconds <= 0 || isMonitoredByCron(config, "GPUs", (program) => !isOwnGpuMonitor(program))) return;
    this.cancel = every(this.services.clock, 1000 * seconds, () => void this.sampleIfDue(seconds));
  }

  stop(): void {
    this.cancel?.();
  }

  private async sampleIfDue(seconds: number): Promise<void> {
    if (this.isAsking || !this.services.isNeeded()) return;
    this.isAsking = true;
    try {
      await this.sample(seconds);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.warn(error.complaint.problem);
    } finally {
      this.isAsking = false;
    }
  }

  private async sample(seconds: number): Promise<void> {
    const { clock, run, searchPath, measured } = this.services;
    const smi = smiOn(searchPath, run, (problem) => this.warn(problem));
    if (!smi) return;
    const gpus = (this.gpus ??= await findGpus(gpuOptionsOf([], {}), searchPath, run));
    const sinceMs = clock.monotonicMs();
    const table = await smi(...queryFor(USAGE_FIELDS));
    const overview = gpus.some(({ instanceUuid }) => instanceUuid) ? await smi() : "";
    const measurements = gpus.flatMap((gpu): Measurement[] => {
      const { busy, usedMiB } = usageIn(gpu, table, overview);
      const isFor = (slot: ClassAd): boolean =>
        (slot.string("AssignedGPUs") ?? "").split(",").some((id) => isNamedBy(gpu, id));
      const common = { source: "nvidia-smi", device: gpu.instanceUuid ?? gpu.cardUuid, seconds, sinceMs, isFor };
      return [
        { ...common, kind: "SUM", name: "GPUs", value: busy * seconds },
        { ...common, kind: "PEAK", name: "GPUsMemory", value: usedMiB },
      ];
    });
    measured(measurements);
  }

  private warn(problem: string): void {
    if (this.logged.has(problem) || this.logged.size >= MAX_WARNINGS) return;
    this.logged.add(problem);
    this.services.log.warn({ problem }, "trouble in measuring the GPUs");
  }
}

const MAX_WARNINGS = 100;
