import { setTimeout as sleep } from "node:timers/promises";
import { type Cgroup, residentKiBOf } from "../linux/cgroups/cgroup.ts";
import { type ProcessMemory, plainMemoryOf, proportionalMemoryOf } from "../linux/shim/process-memory.ts";
import type { MemoryTerms } from "./confinement.ts";

/** If all but a job's largest process are smaller than this together, what they share does not matter. */
const NEGLIGIBLE_KIB = 1024;
const GROWTH_TO_RECOUNT = 1.05;
/** Writing to shared pages makes copies of them, and only a recount shows that. */
const RECOUNT_MS = 30_000;
/** A job that may be over its limit is recounted as often as takes a tenth of the time, and at least this often. */
const SUSPECT = { restPerCount: 10, longestRestMs: 3000 };
const SECOND_LOOK_MS = 100;

export interface Peak {
  readonly usedKiB: number;
  /** The most that any one process had mapped of files. */
  readonly mappedFileKiB: number;
}

/** Follows the peak of a job's own memory: shared pages count once, and page cache never. */
export class MemoryMeter {
  peak: Peak = { usedKiB: 0, mappedFileKiB: 0 };
  private readonly limitKiB: number;
  private lastCount = { plainKiB: 0, endedMs: 0, tookMs: 0 };

  constructor(
    private readonly terms: MemoryTerms,
    private readonly cgroup: Cgroup | undefined,
  ) {
    this.limitKiB = 1024 * (terms.limitMiB ?? Number.POSITIVE_INFINITY);
  }

  get isOverLimit(): boolean {
    return this.peak.usedKiB > this.limitKiB;
  }

  async measure(pids: readonly number[]): Promise<void> {
    const processes = pids.map(plainMemoryOf);
    const mappedFileKiB = largest(processes.map((memory) => memory.mappedFileKiB));
    this.raise({ usedKiB: this.askCgroup(processes) ?? (await this.addUp(pids, processes)), mappedFileKiB });
  }

  /** The kernel's figure for the largest process catches a spike between samples, but counts mapped files. */
  noteExit(peakResidentKiB: number): void {
    const mostKiB = this.cgroup ? this.limitKiB : Number.POSITIVE_INFINITY;
    this.raise({ ...this.peak, usedKiB: Math.min(mostKiB, peakResidentKiB - this.peak.mappedFileKiB) });
  }

  /** The job asked for a page beyond its limit. That counts, so that `MemoryUsage > Memory` is true of it. */
  noteRefusal(): void {
    this.raise({ ...this.peak, usedKiB: this.limitKiB + 4 });
  }

  private raise({ usedKiB, mappedFileKiB }: Peak): void {
    this.peak = {
      usedKiB: Math.max(this.peak.usedKiB, usedKiB),
      mappedFileKiB: Math.max(this.peak.mappedFileKiB, mappedFileKiB),
    };
  }

  /** Not every kernel counts a cgroup's swap, so a job that has any is added up by process. */
  private askCgroup(processes: readonly ProcessMemory[]): number | undefined {
    const hasSwap = this.terms.chargesSwap && processes.some(({ swappedKiB }) => swappedKiB > 0);
    return this.cgroup && !hasSwap ? residentKiBOf(this.cgroup) : undefined;
  }

  /** The plain sum is never too low, so the costly count is made only when it could show something new. */
  private async addUp(pids: readonly number[], processes: readonly ProcessMemory[]): Promise<number> {
    const charges = processes.map((memory) => this.chargeOf(memory));
    const plainKiB = charges.reduce((sum, charge) => sum + charge, 0);
    if (plainKiB <= this.peak.usedKiB) return 0;
    const isSuspect = plainKiB > Math.min(this.limitKiB, 1024 * (this.terms.slotMiB ?? Number.POSITIVE_INFINITY));
    if (!isSuspect && plainKiB - largest(charges) < NEGLIGIBLE_KIB) return plainKiB;
    if (!this.isRecountDue(plainKiB, isSuspect)) return 0;

    const startedMs = performance.now();
    const countedKiB = await this.count(pids);
    this.lastCount = { plainKiB, endedMs: performance.now(), tookMs: performance.now() - startedMs };
    if (!isSuspect || countedKiB <= this.peak.usedKiB) return countedKiB;
    // Pages count twice between a vfork and its exec, or if one of their sharers ends during the count.
    await sleep(SECOND_LOOK_MS);
    return Math.min(countedKiB, await this.count(pids));
  }

  private isRecountDue(plainKiB: number, isSuspect: boolean): boolean {
    const restedMs = performance.now() - this.lastCount.endedMs;
    if (isSuspect) return restedMs >= Math.min(SUSPECT.longestRestMs, SUSPECT.restPerCount * this.lastCount.tookMs);
    return restedMs >= RECOUNT_MS || plainKiB > GROWTH_TO_RECOUNT * this.lastCount.plainKiB;
  }

  private async count(pids: readonly number[]): Promise<number> {
    let totalKiB = 0;
    for (const pid of pids) totalKiB += this.chargeOf(await proportionalMemoryOf(pid));
    return totalKiB;
  }

  private chargeOf({ residentKiB, swappedKiB }: ProcessMemory): number {
    return residentKiB + (this.terms.chargesSwap ? swappedKiB : 0);
  }
}

function largest(numbers: readonly number[]): number {
  return numbers.reduce((most, number) => Math.max(most, number), 0);
}
