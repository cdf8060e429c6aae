/**
 * What an upload staged, in a few bytes that the manager keeps until the run is published. All the files of one output
 * get one modification time, chosen to the microsecond, and the receipt has their number. So a staged file that is gone
 * can be looked for at its destination, where no other file has that time.
 */
import { randomInt } from "node:crypto";
import { fstatSync, futimesSync, type Stats } from "node:fs";
import { systemCodeOf } from "../base/errors.ts";
import { identityOf, lstat, namesIn, stat } from "./byte-paths.ts";
import { pacer } from "./disk.ts";
import { DETECTED, STAGING_PREFIX } from "./names.ts";
import type { Output, Plan } from "./plan.ts";

/** Between the times of two outputs. Node.js sets a time only to within a microsecond. */
const STEP_US = 4;
/** The precisions to which file systems cut times. */
const COARSE_US = [1000, 10_000, 1_000_000, 2_000_000];

export class Receipt {
  /** `counts` has the number of files of each output that was staged, in the order of `Plan.outputs`. */
  private constructor(
    private firstUs: number | undefined,
    private readonly counts: (number | undefined)[],
  ) {}

  /** Without a text, nothing is known to be staged. */
  static of(text = ""): Receipt {
    const [firstUs, ...counts] = text.split(",").map((field) => (/^\d+$/.test(field) ? Number(field) : undefined));
    return new Receipt(firstUs, counts);
  }

  toText(): string | undefined {
    return this.counts.length > 0 ? [this.firstUs, ...this.counts].join() : undefined;
  }

  countOf(output: Output): number | undefined {
    return this.counts[output.index];
  }

  addFolder({ index }: Output): void {
    this.counts[index] ??= 0;
  }

  addFile(output: Output, file: number): void {
    this.counts[output.index] = (this.countOf(output) ?? 0) + 1;
    this.mark(output, file);
  }

  /** False if the file takes no time of our choosing. */
  mark({ index }: Output, file: number): boolean {
    // By the file system's clock, since tools such as make compare it with that of other files.
    this.firstUs ??= 1000 * Math.floor(fstatSync(file).mtimeMs) + randomInt(1, 1000);
    const seconds = (this.firstUs + STEP_US * index) / 1e6;
    try {
      futimesSync(file, seconds, seconds);
      return true;
    } catch (error) {
      if (systemCodeOf(error) === undefined) throw error;
      return false;
    }
  }

  /** Whether all the files of an output are at their destinations. It may search whole folders, so ask it seldom. */
  async isInPlace(plan: Plan, output: Output): Promise<boolean> {
    const found = new Set<string>();
    const pace = pacer();
    const isFlat = output.source === DETECTED;
    const places = [output.destination, ...plan.remapTargetsIn(output)].map((path) => ({ path, depth: 0 }));
    for (const { path, depth } of places) {
      if (found.size >= (this.countOf(output) ?? 0)) break;
      await pace();
      try {
        const stats = depth === 0 || isFlat ? stat(path) : lstat(path);
        // A terminal keeps no trace.
        if (path === output.destination && stats.isCharacterDevice()) return true;
        if (stats.isFile() && this.isMarked(output, stats)) found.add(identityOf(stats));
        if (!stats.isDirectory() || (isFlat && depth > 0)) continue;
        for (const name of namesIn(path)) {
          if (!name.startsWith(STAGING_PREFIX)) places.push({ path: `${path}/${name}`, depth: depth + 1 });
        }
      } catch (error) {
        if (systemCodeOf(error) === undefined) throw error;
      }
    }
    return found.size >= (this.countOf(output) ?? 0);
  }

  private isMarked({ index }: Output, { mtimeMs }: Stats): boolean {
    const markUs = (this.firstUs ?? 0) + STEP_US * index;
    const timeUs = 1000 * mtimeMs;
    return Math.abs(timeUs - markUs) < STEP_US / 2 || COARSE_US.some((unit) => timeUs === markUs - (markUs % unit));
  }
}
