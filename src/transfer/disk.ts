/**
 * Transfers make synchronous calls on bounded pieces, since a trip through Node's thread pool costs several times what
 * most calls do. Whatever can take long is asynchronous: syncs, full pipes, and the pauses between pieces.
 */
import { createHash } from "node:crypto";
import { closeSync, fdatasync, fsync, readSync, writeSync } from "node:fs";
import { setImmediate, setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { systemCodeOf } from "../base/errors.ts";
import { open } from "./byte-paths.ts";

const PIECE_BYTES = 256 * 1024;
const TURN_MS = 5;
const FULL_PIPE_PAUSE_MS = 10;
const FULL_PIPE_PATIENCE_MS = 30_000;

const folderSyncs = new Map<string, { readonly current: Promise<void>; next?: Promise<void> }>();

export const syncData: (descriptor: number) => Promise<void> = promisify(fdatasync);
export const syncFile: (descriptor: number) => Promise<void> = promisify(fsync);

/** Gives a long piece of work a function to await between its steps, so that the process keeps answering. */
export function pacer(): () => Promise<void> | undefined {
  let turnEndsMs = performance.now() + TURN_MS;
  return () => {
    if (performance.now() < turnEndsMs) return undefined;
    return setImmediate().then(() => {
      turnEndsMs = performance.now() + TURN_MS;
    });
  };
}

/** The bytes from `start` to `end`, or to the end of the file if that comes first. */
export function* piecesOf(descriptor: number, start: number, end: number): Generator<Buffer> {
  for (let position = start; position < end; ) {
    const piece = Buffer.allocUnsafe(Math.min(PIECE_BYTES, end - position));
    const length = readSync(descriptor, piece, 0, piece.length, position);
    if (length === 0) return;
    position += length;
    yield piece.subarray(0, length);
  }
}

/** Of a file's first `size` bytes, or of all if it has fewer. */
export async function digestOfStart(descriptor: number, size: number): Promise<string> {
  const digest = createHash("sha256");
  const pace = pacer();
  for (const piece of piecesOf(descriptor, 0, size)) {
    digest.update(piece);
    await pace();
  }
  return digest.digest("hex");
}

/** Writes all of `bytes`. A pipe or device must be open with O_NONBLOCK, and its reader is waited for. */
export async function writeAll(descriptor: number, bytes: Uint8Array, position?: number): Promise<void> {
  for (let written = 0, stalledMs = 0; written < bytes.length; ) {
    try {
      const at = position === undefined ? null : position + written;
      written += writeSync(descriptor, bytes, written, bytes.length - written, at);
      stalledMs = 0;
    } catch (error) {
      if (systemCodeOf(error) !== "EAGAIN" || stalledMs >= FULL_PIPE_PATIENCE_MS) throw error;
      await setTimeout(FULL_PIPE_PAUSE_MS);
      stalledMs += FULL_PIPE_PAUSE_MS;
    }
  }
}

export async function withFile<Result>(
  descriptor: number,
  use: (descriptor: number) => Promise<Result>,
): Promise<Result> {
  try {
    return await use(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** Makes a folder's names durable. Folders that cannot be read, and some file systems, offer no way to. */
export function syncFolder(path: string): Promise<void> {
  const syncs = folderSyncs.get(path);
  if (syncs) {
    // The one under way may have missed the caller's change. All who come meanwhile share the next.
    const after = (): Promise<void> => syncFolder(path);
    return (syncs.next ??= syncs.current.then(after, after));
  }
  const current = syncNames(path).finally(() => folderSyncs.delete(path));
  folderSyncs.set(path, { current });
  return current;
}

async function syncNames(path: string): Promise<void> {
  try {
    await withFile(open(path, "r"), syncFile);
  } catch (error) {
    if (!["EACCES", "EINVAL", "ENOTSUP"].includes(systemCodeOf(error) ?? "")) throw error;
  }
}
