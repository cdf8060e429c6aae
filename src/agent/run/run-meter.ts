import { NO_USAGE, type Usage } from "../../core/queue/outcome.ts";
import type { JobExit } from "../linux/shim/facts.ts";
import { isNews, isWorthRecording } from "./growth.ts";
import { MemoryMeter, type Peak } from "./memory-meter.ts";
import type { RunHeader } from "./run-record.ts";
import { filesOf } from "./scratch.ts";

type CpuTime = Pick<Usage, "userSeconds" | "systemSeconds">;

/** What one run has used, and how much of that has been recorded and reported. */
export class RunMeter {
  usage: Omit<Usage, "peakResidentKiB"> = NO_USAGE;
  readonly memory: MemoryMeter;
  private recordedPeak: Peak;
  private reported = { usedKiB: 0, atMs: performance.now() };

  constructor(private readonly header: RunHeader) {
    this.memory = new MemoryMeter(header.memory, header.cgroup);
    this.recordedPeak = this.memory.peak;
  }

  get whole(): Usage {
    return { ...this.usage, peakResidentKiB: this.memory.peak.usedKiB };
  }

  get hasNews(): boolean {
    const { usedKiB, atMs } = this.reported;
    return isNews(usedKiB, this.memory.peak.usedKiB, performance.now() - atMs, this.header.memory.slotMiB);
  }

  restorePeak(peak: Peak): void {
    this.memory.peak = this.recordedPeak = peak;
  }

  /** The peak, if it is to be recorded now. */
  peakToRecord(isUrgent: boolean): Peak | undefined {
    if (!isUrgent && !isWorthRecording(this.recordedPeak, this.memory.peak)) return undefined;
    this.recordedPeak = this.memory.peak;
    return this.recordedPeak;
  }

  toReport(): Usage {
    this.reported = { usedKiB: this.memory.peak.usedKiB, atMs: performance.now() };
    return this.whole;
  }

  /** `earlier` is from before the last checkpoint. A process that is reaped during a survey can be missed. */
  noteSample(sample: CpuTime, earlier: CpuTime): void {
    const userSeconds = Math.max(this.usage.userSeconds, earlier.userSeconds + sample.userSeconds);
    const systemSeconds = Math.max(this.usage.systemSeconds, earlier.systemSeconds + sample.systemSeconds);
    this.usage = { ...this.usage, userSeconds, systemSeconds };
  }

  noteExit({ userSeconds, systemSeconds, peakResidentKiB }: JobExit, earlier: CpuTime): void {
    this.memory.noteExit(peakResidentKiB);
    // A container that is killed tells nothing, so the last sample stands.
    if (userSeconds + systemSeconds === 0) return;
    this.usage = {
      ...this.usage,
      userSeconds: earlier.userSeconds + userSeconds,
      systemSeconds: earlier.systemSeconds + systemSeconds,
    };
  }

  noteReceived(bytes: number): void {
    this.usage = { ...this.usage, bytesReceived: bytes };
  }

  noteSent(bytes: number): void {
    this.usage = { ...this.usage, bytesSent: this.usage.bytesSent + bytes };
  }

  async measureDisk(): Promise<void> {
    const { scratch } = this.header;
    const diskKiB = await filesOf(scratch)
      .diskUsageKiB(scratch.path)
      .catch(() => 0);
    this.usage = { ...this.usage, diskKiB: Math.max(this.usage.diskKiB, diskKiB) };
  }
}
