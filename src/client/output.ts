import { writeSync } from "node:fs";
import { systemCodeOf } from "../base/errors.ts";
import { systemPath } from "../languages/classad/bytes.ts";

const FULL_PIPE_PAUSE_MS = 2;
const BROKEN_PIPE_STATUS = 141;

let readerHasGone = (): void => process.exit(BROKEN_PIPE_STATUS);

/** For a command that has something to clean up. What it prints from then on is dropped. */
export function whenReaderHasGone(action: () => void): void {
  readerHasGone = action;
}

export function print(text: string | Uint8Array): void {
  writeAll(1, text);
}

export function printError(text: string | Uint8Array): void {
  writeAll(2, text);
}

/** Blocking writes keep the two streams in order and memory bounded, and spare loading Node's stream modules. */
function writeAll(descriptor: number, text: string | Uint8Array): void {
  const exact = typeof text === "string" ? systemPath(text) : text;
  const bytes = typeof exact === "string" ? Buffer.from(exact) : exact;
  for (let written = 0; written < bytes.length; ) {
    try {
      written += writeSync(descriptor, bytes, written);
    } catch (error) {
      const code = systemCodeOf(error);
      if (code === "EPIPE" || code === "EIO") return readerHasGone();
      if (code !== "EAGAIN") throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, FULL_PIPE_PAUSE_MS);
    }
  }
}
