import { constants } from "node:os";
import { dirname } from "node:path";
import { type Ending, type Hold, HoldCode } from "../../core/queue/outcome.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { roomKiB } from "../linux/health.ts";
import type { RunHeader } from "./run-record.ts";
import type { Scratch } from "./scratch.ts";

const NO_ROOM: readonly number[] = [constants.errno.ENOSPC, constants.errno.EDQUOT];
/** Some file systems refuse writes a little before their last block is gone. */
const FULL_BELOW_KIB = 1024;
/** A job that fills disks outside its scratch folder must not go round the pool for ever. */
const MOST_EXCUSED_STARTS = 5;
const LOOK_MS = { shortest: 10, longest: 1000 };
/** 4 GiB a second, which no look should let fill the disk unseen. */
const FASTEST_KIB_PER_MS = 4096;
/** The subcode that HTCondor's own disk policy gives. */
const DISK_EXCEEDED = 104;

/**
 * A full disk is a state that passes, and that the agent watches. So its refusals count as made by choice: held against
 * the machine, they would have it quarantined for long after there is room again.
 */
export function refusalFor(reason: string, errno: number | undefined): Extract<Ending, { kind: "refused" }> {
  return errno !== undefined && NO_ROOM.includes(errno)
    ? { kind: "refused", reason, byChoice: true }
    : { kind: "refused", reason };
}

export function errnoOf(error: unknown): number | undefined {
  return error instanceof Error && "errno" in error ? Math.abs(Number(error.errno)) : undefined;
}

export function lacksRoomAtAccessPoint({ code, subcode }: Hold): boolean {
  return code === HoldCode.transferOutputError && NO_ROOM.includes(subcode);
}

/** How much of the scratch disk a job may use and still not be blamed when it is full. */
export function blamelessKiBOf(job: ClassAd, slot: ClassAd): number | undefined {
  return (job.number("NumJobStarts") ?? 0) < MOST_EXCUSED_STARTS ? slot.number("Disk") : undefined;
}

/**
 * Looks at the scratch disk while jobs run, the more often the nearer it is to full. A job that meets a full disk may
 * clear up and exit with 0, and nothing else would tell that its files are cut short.
 */
export class ScratchWatch {
  private readonly watchers = new Map<() => void, string>();
  private timer: NodeJS.Timeout | undefined;
  private lastLookMs = 0;
  /** How soon after the last look the disk could be full. */
  private fillMs = 0;

  /** `makeRoom` is called when jobs have met a full disk, so that their next runs need not. */
  constructor(private readonly makeRoom: () => void) {}

  /** Calls `onFull` at most once, and returns what ends the watch after one last look. */
  watch({ path }: Scratch, onFull: () => void): () => void {
    this.watchers.set(onFull, dirname(path));
    this.schedule();
    return () => {
      const isStale = performance.now() - this.lastLookMs > Math.min(LOOK_MS.shortest, this.fillMs);
      if (isStale && this.watchers.has(onFull)) this.look(dirname(path));
      this.watchers.delete(onFull);
    };
  }

  close(): void {
    this.watchers.clear();
    clearTimeout(this.timer);
  }

  private schedule(): void {
    if (this.timer || this.watchers.size === 0) return;
    const delayMs = Math.min(LOOK_MS.longest, Math.max(LOOK_MS.shortest, this.fillMs));
    this.timer = setTimeout(() => {
      this.timer = undefined;
      for (const folder of new Set(this.watchers.values())) this.look(folder);
      this.schedule();
    }, delayMs).unref();
  }

  private look(folder: string): void {
    const spareKiB = roomKiB(folder) - FULL_BELOW_KIB;
    this.lastLookMs = performance.now();
    this.fillMs = spareKiB / FASTEST_KIB_PER_MS;
    if (spareKiB >= 0) return;
    this.makeRoom();
    for (const [onFull, watched] of this.watchers) if (watched === folder && this.watchers.delete(onFull)) onFull();
  }
}

/** What a job's own exit counts for after the disk was full. Undefined if it stands: a failure that is the job's own. */
export function endingAfterFullDisk(header: RunHeader, usedKiB: number, claimsSuccess: boolean): Ending | undefined {
  const { blamelessKiB, slotName } = header;
  if (usedKiB <= (blamelessKiB ?? -1)) {
    const how = claimsSuccess ? "job's files may be cut short, since" : "job failed after";
    return { kind: "stopped", reason: `The ${how} the machine's scratch disk had filled up` };
  }
  if (!claimsSuccess) return undefined;
  const reason =
    `Error from ${slotName}: The scratch disk was full while the job ran, so its files may be cut short and were not ` +
    `returned. It used ${Math.ceil(usedKiB / 1024)} MiB. To fix: raise RequestDisk with condor_qedit and use condor_release`;
  return { kind: "failed", hold: { code: HoldCode.jobOutOfResources, subcode: DISK_EXCEEDED, reason } };
}
