/**
 * What a command and a session's process (native/shim/session.c) say to each other. A frame is a letter, the length of its
 * body in four bytes, and the body. The command speaks first, and hangs up first.
 */
import type { Readable } from "node:stream";

const HEAD_BYTES = 5;

/** The most input that may be on its way or unread, and the longest body. */
export const WINDOW_BYTES = 2 ** 20;

export const TO_JOB = {
  /** NAME=VALUE. */
  variable: "V",
  /** The same, unless the job has that variable. */
  defaultVariable: "D",
  /** A shell's path. The first one that exists is used. */
  shell: "S",
  word: "A",
  /** Runs the words. The body is empty, or a terminal's size as in `resize`. */
  run: "X",
  /** The same, with the words as the shell's arguments. */
  runShell: "L",
  /** A port's number. */
  connect: "P",
  /** A signal's number, negative for the job's whole process group. */
  signalJob: "J",
  /** An empty one ends the input. */
  input: "I",
  /** ROWS COLUMNS. */
  resize: "W",
  signal: "K",
} as const;

export const FROM_JOB = {
  /** The job's pid or 0, and its `TMOUT`. */
  ready: "R",
  /** Why nothing was started. */
  failure: "F",
  /** An empty one ends the stream. */
  output: "O",
  error: "E",
  /** So many more bytes of input have been taken. */
  credit: "C",
  /** The wait status. It comes last. */
  exit: "Q",
} as const;

export interface Frame {
  readonly kind: string;
  readonly body: Buffer;
}

export function frame(kind: keyof typeof TO_JOB, body: string | Buffer = ""): Buffer {
  const bytes = Buffer.concat([Buffer.alloc(HEAD_BYTES, TO_JOB[kind]), Buffer.from(body)]);
  bytes.writeUInt32BE(bytes.length - HEAD_BYTES, 1);
  return bytes;
}

/** Ends when the stream ends or breaks, or has a frame that no session sends. */
export async function* framesOf(stream: Readable): AsyncGenerator<Frame> {
  let bytes: Buffer = Buffer.alloc(0);
  try {
    for await (const chunk of stream as AsyncIterable<Buffer>) {
      bytes = bytes.length > 0 ? Buffer.concat([bytes, chunk]) : chunk;
      while (bytes.length >= HEAD_BYTES) {
        const end = HEAD_BYTES + bytes.readUInt32BE(1);
        if (end > HEAD_BYTES + WINDOW_BYTES) return;
        if (bytes.length < end) break;
        yield { kind: bytes.toString("latin1", 0, 1), body: bytes.subarray(HEAD_BYTES, end) };
        bytes = bytes.subarray(end);
      }
    }
  } catch {
    // The reader takes a missing exit for a lost connection.
  }
}
