import { closeSync, constants, fstatSync, openSync, readSync, statSync, watch } from "node:fs";
import { attempt, messageOf, UserError } from "../base/errors.ts";
import { systemPath } from "../languages/classad/bytes.ts";
import { LogReader, type ReadEvent } from "../languages/joblog/reader.ts";

const PIECE_BYTES = 256 * 1024;
/** Catches what a watch misses: writes from another machine on NFS, or all of them once the kernel's watches run out. */
const POLL_MS = 500;
/** A busy log is read in batches, and not at each write. */
const MIN_GAP_MS = 10;

export interface LogBatch {
  readonly events: readonly ReadEvent[];
  /** Nothing more was in the file. */
  readonly caughtUp: boolean;
}

export interface FollowOptions {
  /** Ends the iteration, once what the file holds by then has been given. */
  readonly signal?: AbortSignal;
  /** For a reader to whom a short wait matters more than batches do. */
  readonly minGapMs?: number;
}

/**
 * Gives a log's events as it grows, and a batch, perhaps empty, each time it has caught up. A log that is cut or
 * replaced is read from its start. Throws the system's error if the file cannot be read.
 */
export async function* followLog(path: string, options: FollowOptions = {}): AsyncGenerator<LogBatch> {
  const { minGapMs = MIN_GAP_MS } = options;
  let log = new OpenLog(path);
  try {
    for (;;) {
      const isLast = options.signal?.aborted;
      const readAtMs = performance.now();
      yield* log.batches();
      if (isLast) return;
      if (log.isSuperseded()) {
        const old = log;
        log = new OpenLog(path);
        old.close();
        continue;
      }
      const earlyMs = Math.min(readAtMs + minGapMs - performance.now(), minGapMs);
      if (earlyMs > 0) await new Promise((resolve) => setTimeout(resolve, earlyMs));
      await log.change(options.signal);
    }
  } finally {
    log.close();
  }
}

class OpenLog {
  private readonly descriptor: number;
  private readonly reader = new LogReader();
  private readonly piece = Buffer.allocUnsafe(PIECE_BYTES);
  private position = 0;

  constructor(private readonly path: string) {
    this.descriptor = openSync(systemPath(path), constants.O_RDONLY | constants.O_NONBLOCK);
  }

  *batches(): Generator<LogBatch> {
    for (let caughtUp = false; !caughtUp; ) {
      const length = readSync(this.descriptor, this.piece, 0, PIECE_BYTES, this.position);
      this.position += length;
      caughtUp = this.position >= fstatSync(this.descriptor).size || length === 0;
      yield { events: this.reader.push(this.piece.subarray(0, length)), caughtUp };
    }
  }

  isSuperseded(): boolean {
    const named = statSync(systemPath(this.path), { throwIfNoEntry: false });
    const open = fstatSync(this.descriptor);
    if (!named?.isFile() || open.size > this.position) return false;
    return named.ino !== open.ino || open.size < this.position;
  }

  /** Resolves when there may be more to read. */
  change(signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(poll);
        watcher?.close();
        signal?.removeEventListener("abort", wake);
        resolve();
      };
      const poll = setTimeout(wake, POLL_MS);
      const watcher = attempt(() => watch(systemPath(this.path), wake).on("error", wake));
      signal?.addEventListener("abort", wake);
      if (signal?.aborted || fstatSync(this.descriptor).size > this.position) wake();
    });
  }

  close(): void {
    closeSync(this.descriptor);
  }
}

export function unreadableLog(path: string, error: unknown): UserError {
  const cause = /^\w+: (.*?),/.exec(messageOf(error))?.[1] ?? messageOf(error);
  return new UserError({
    code: "log-unreadable",
    problem: `Couldn't open ${path}: ${cause.charAt(0).toUpperCase()}${cause.slice(1)}`,
    cure: "submit the jobs first, and give the file that `log =` names in the submit file",
  });
}
