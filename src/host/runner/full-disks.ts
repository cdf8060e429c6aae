import { constants } from "node:os";
import { dirname } from "node:path";
import { type Ending, type Hold, HoldCode } from "../../core/queue/outcome.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import { roomKiB } from "../health.ts";
import type { RunHeader } from "./run-record.ts";

const NO_ROOM: readonly number[] = [constants.errno.ENOSPC, constants.errno.EDQUOT];
/** Some file systems refuse writes a little before their last block is gone. */
const FULL_BELOW_KIB = 1024;
/** A job that fills disks outside its scratch folder must not go round the pool for ever. */
const MOST_EXCUSED_STARTS = 5;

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

/** Tells a job that failed for want of the scratch disk that it was promised from one that failed by itself. */
export class ScratchWatch {
  private wasFull = false;

  constructor(private readonly header: RunHeader) {}

  /** True when the disk is first seen to be full. */
  look(): boolean {
    if (this.wasFull) return false;
    this.wasFull = roomKiB(dirname(this.header.scratch.path)) < FULL_BELOW_KIB;
    return this.wasFull;
  }

  mayExplain(exit: Exit): boolean {
    if (exit.kind === "code" && exit.code === 0) return false;
    this.look();
    return this.wasFull;
  }

  excuses(usedKiB: number): boolean {
    return usedKiB <= (this.header.blamelessKiB ?? -1);
  }
}
