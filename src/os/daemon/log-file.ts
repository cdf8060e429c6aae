import { closeSync, fstatSync, ftruncateSync, openSync, statSync, writeSync } from "node:fs";
import { messageOf } from "../../base/errors.ts";
import type { LogRules } from "../../languages/config/log-rules.ts";
import { sendOutputTo } from "../system.ts";
import { isDue, rotate } from "./log-rotation.ts";

export interface LogFileOptions {
  /** Is asked at each line, and so follows a reconfig. Without an answer the file is not rotated. */
  rules(): LogRules | undefined;
  /** Is told of lines that were dropped, or of a rotation that failed, once the file takes lines again. */
  complain(fields: object, message: string): void;
  readonly mode?: number;
  /** Standard output and error follow the file, so that the stack of a crash is never in one that has gone. */
  readonly takesOutput?: boolean;
}

const MOST_WAITING_BYTES = 2 ** 20;
const RETRY_MS = 1000;

/**
 * Appends lines to whichever file has the name now, so other processes may write, move or empty it too. Writing never
 * throws: while the disk is full, lines wait in memory.
 */
export class LogFile {
  private descriptor: number;
  private readonly waiting: Buffer[] = [];
  private waitingBytes = 0;
  private dropped = 0;
  private retry: NodeJS.Timeout | undefined;
  private rotation: { problem: string; isTold: boolean } | undefined;

  constructor(
    readonly path: string,
    private readonly options: LogFileOptions,
  ) {
    this.descriptor = this.open();
  }

  write(line: string): void {
    if (this.waitingBytes >= MOST_WAITING_BYTES) this.flush();
    if (this.waitingBytes >= MOST_WAITING_BYTES) {
      this.dropped++;
      return;
    }
    const bytes = Buffer.from(line);
    this.waiting.push(bytes);
    this.waitingBytes += bytes.length;
    this.flush();
  }

  empty(): void {
    if (fstatSync(this.descriptor).isFile()) ftruncateSync(this.descriptor);
  }

  private flush(): void {
    for (let line = this.waiting[0]; line; line = this.waiting[0]) {
      this.followName();
      this.rotateIfDue();
      if (!this.append(line)) {
        if (this.retry) return;
        this.retry = setTimeout(() => {
          this.retry = undefined;
          this.flush();
        }, RETRY_MS).unref();
        return;
      }
      this.waiting.shift();
      this.waitingBytes -= line.length;
    }
    this.tellTroubles();
  }

  /** In one call, which keeps two writers' lines apart. The part of a line that a full disk took is taken back. */
  private append(line: Buffer): boolean {
    try {
      const { size } = fstatSync(this.descriptor);
      const written = writeSync(this.descriptor, line);
      if (written === line.length) return true;
      if (fstatSync(this.descriptor).size === size + written) ftruncateSync(this.descriptor, size);
      return false;
    } catch {
      return false;
    }
  }

  private followName(): void {
    try {
      const [named, held] = [statSync(this.path, { throwIfNoEntry: false }), fstatSync(this.descriptor)];
      if (named?.ino === held.ino && named.dev === held.dev) return;
      const former = this.descriptor;
      this.descriptor = this.open();
      closeSync(former);
    } catch {
      // The file that is open still takes lines.
    }
  }

  private rotateIfDue(): void {
    try {
      const rules = this.options.rules();
      if (!rules || !isDue(fstatSync(this.descriptor), rules.limit, Date.now())) return;
      rotate(this.path, rules, Date.now());
      this.rotation = undefined;
      this.followName();
    } catch (error) {
      this.rotation ??= { problem: messageOf(error), isTold: false };
    }
  }

  private tellTroubles(): void {
    const { dropped, rotation } = this;
    this.dropped = 0;
    if (dropped > 0) this.options.complain({ dropped }, "lines were dropped while this log could not be written");
    if (!rotation || rotation.isTold) return;
    rotation.isTold = true;
    this.options.complain({ problem: rotation.problem }, "this log cannot be rotated, and goes on growing");
  }

  private open(): number {
    const descriptor = openSync(this.path, "a", this.options.mode);
    if (this.options.takesOutput) sendOutputTo(descriptor);
    return descriptor;
  }
}
