// The standard input of `kuntur run -- COMMAND`, as the job's `input`.
//
// A file serves as it is. Anything else is copied to a file as it comes, so that a job that runs again reads it again.
// A pipe that is still open may be slow or may never end, and nobody knows whether the command reads it:
// - Where the job runs on this machine, it starts at once and reads a named pipe. But if a shell shares the pipe, as in
//   `... | while read`, nothing may be taken that the command does not read, so the job reads that pipe itself.
// - Elsewhere it waits for the end. If nothing comes and no program writes there, reading is made to fail.
import { execFileSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import {
  accessSync,
  closeSync,
  constants,
  createReadStream,
  fstatSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  readSync,
  renameSync,
  statfsSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { Socket } from "node:net";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { isatty } from "node:tty";
import { attempt, messageOf, UserError } from "../../base/errors.ts";
import { printError } from "../../client/command.ts";
import { decodeBytes, systemPath } from "../../languages/classad/index.ts";
import { currentFolder } from "../../os/system.ts";

export type Input =
  | { readonly kind: "none" }
  | { readonly kind: "file" | "pipe"; readonly path: string }
  | { readonly kind: "shared"; readonly path: string }
  | { readonly kind: "unreadable" };

/** Long enough for `echo` or `cat` to end. */
const SHORT_INPUT_MS = 100;
const NOTICE_AFTER_MS = 3000;
const SILENCE_LIMIT_MS = 10_000;
const READ_AHEAD_BYTES = 2 ** 20;
const PIECE_BYTES = 2 ** 18;
const INSTEAD = "save the input to a file, and give that with <";
const TAKEN_FROM_SHELL =
  "the command is given all that was left of your shell's input; add < /dev/null in a loop, or write cat | kuntur run if that is meant";

export class StandardInput {
  private readonly events = new EventEmitter().setMaxListeners(0);
  private source: Readable | undefined;
  private copy: number | undefined;
  private copiedBytes = 0;
  /** Nothing beyond this is taken from the writer, which may have no end, as `yes` has none. */
  private wantedBytes = READ_AHEAD_BYTES;
  private hasEnded = false;
  private failure: UserError | undefined;
  private isStreaming = false;
  /** To the job's latest run. */
  private feed: Socket | undefined;

  /** `folder` is private, and is removed by the caller. */
  constructor(private readonly folder: string) {}

  /** `runsHere` is asked only if it matters. */
  async prepare(runsHere: () => Promise<boolean>, signal: AbortSignal): Promise<Input> {
    const stats = fstatSync(0);
    if (isatty(0) || stats.isDirectory() || stats.rdev === statSync("/dev/null").rdev) return { kind: "none" };
    const start = Number(/^pos:\s*(\d+)/m.exec(readFileSync("/proc/self/fdinfo/0", "utf8"))?.[1]);
    const file = stats.isFile() && start === 0 ? pathOfInput() : undefined;
    // Other machines may see no more than the current folder.
    if (file !== undefined && (file.startsWith(`${currentFolder()}/`) || (await runsHere())))
      return { kind: "file", path: file };
    const isShared = stats.isFIFO() && isInputOfShell();
    // After sudo, the pipe is another user's, and the job may not open it.
    if (isShared && stats.uid === process.getuid?.() && (await runsHere()))
      return { kind: "shared", path: `/proc/${process.pid}/fd/0` };
    // A file's position stays, for a shell that reads its lines in a loop.
    this.source = stats.isFile() ? createReadStream("", { fd: 0, start, autoClose: false }) : process.stdin;
    void this.copyInput(this.source);
    await this.waitFor(() => this.hasEnded, SHORT_INPUT_MS, signal);
    if (!this.hasEnded && !stats.isFile() && (await runsHere())) {
      this.isStreaming = true;
      this.makePipe();
      return { kind: "pipe", path: `${this.folder}/in` };
    }
    if (!(await this.waitForEnd(signal))) return { kind: "unreadable" };
    if (isShared && this.copiedBytes > 0) printError(`WARNING: ${TAKEN_FROM_SHELL}\n`);
    return this.copiedBytes === 0 ? { kind: "none" } : { kind: "file", path: `${this.folder}/copy` };
  }

  /** Feeds a run that has opened the named pipe. Throws if input was lost, so that the job never sees a false end. */
  serve(): void {
    if (this.failure) throw this.failure;
    const fd = this.isStreaming ? this.openIfRead() : undefined;
    if (fd === undefined) return;
    // A later run must not find what this one left unread.
    this.makePipe();
    this.feed?.destroy();
    this.feed = new Socket({ fd, readable: false });
    // The command need not read all of it.
    pipeline(this.pieces(), this.feed).catch(() => {});
  }

  close(): void {
    this.feed?.destroy();
    this.source?.destroy();
  }

  private async copyInput(source: AsyncIterable<Buffer>): Promise<void> {
    try {
      this.copy = openSync(systemPath(`${this.folder}/copy`), "w+", 0o600);
      const { bavail, bsize } = statfsSync(systemPath(this.folder));
      for await (const piece of source) {
        if (this.copiedBytes > (bavail * bsize) / 2) throw new Error("it has taken half of the disk's free space");
        writeFileSync(this.copy, piece);
        this.copiedBytes += piece.length;
        this.events.emit("change");
        while (this.copiedBytes >= this.wantedBytes) await once(this.events, "change");
      }
      this.hasEnded = true;
    } catch (error) {
      const problem = `cannot keep standard input in ${this.folder}: ${messageOf(error)}`;
      this.failure = new UserError({ code: "lost-input", problem, cure: INSTEAD });
    }
    this.events.emit("change");
  }

  /** False if it gave up. */
  private async waitForEnd(signal: AbortSignal): Promise<boolean> {
    this.want(Number.POSITIVE_INFINITY);
    if (await this.waitFor(() => this.hasEnded, NOTICE_AFTER_MS, signal)) return true;
    if (signal.aborted) return false;
    printError("Waiting for the end of standard input; add < /dev/null if the command needs none.\n");
    for (;;) {
      const before = this.copiedBytes;
      if (await this.waitFor(() => this.hasEnded, SILENCE_LIMIT_MS, signal)) return true;
      if (signal.aborted) return false;
      if (this.copiedBytes === before && !isOutputOfProgram()) break;
    }
    this.want(0);
    printError("WARNING: standard input is silent and does not end, so the command will get an error if it reads it\n");
    return false;
  }

  private async waitFor(holds: () => boolean, limitMs: number, signal: AbortSignal): Promise<boolean> {
    const wake = (): unknown => this.events.emit("change");
    let isLate = false;
    const timer = setTimeout(() => {
      isLate = true;
      wake();
    }, limitMs);
    signal.addEventListener("abort", wake);
    while (!holds() && !isLate && !signal.aborted && !this.failure) await once(this.events, "change");
    clearTimeout(timer);
    signal.removeEventListener("abort", wake);
    if (this.failure) throw this.failure;
    return holds();
  }

  private want(bytes: number): void {
    this.wantedBytes = bytes;
    this.events.emit("change");
  }

  /** All of the input from its start. After a failure it never ends. */
  private async *pieces(): AsyncGenerator<Buffer> {
    for (let offset = 0; offset < this.copiedBytes || !this.hasEnded; ) {
      if (this.copy === undefined || offset === this.copiedBytes) {
        await once(this.events, "change");
        continue;
      }
      const buffer = Buffer.allocUnsafe(Math.min(PIECE_BYTES, this.copiedBytes - offset));
      const length = readSync(this.copy, buffer, 0, buffer.length, offset);
      offset += length;
      this.want(Math.max(this.wantedBytes, offset + READ_AHEAD_BYTES));
      yield buffer.subarray(0, length);
    }
  }

  /** Node.js cannot make one, and passes only UTF-8 to a program, so the folder is given as a descriptor. */
  private makePipe(): void {
    const folder = openSync(systemPath(this.folder), "r");
    try {
      execFileSync("/bin/sh", ["-c", "command -p mkfifo -m 600 /proc/self/fd/0/next"], { stdio: [folder] });
    } finally {
      closeSync(folder);
    }
    renameSync(systemPath(`${this.folder}/next`), systemPath(`${this.folder}/in`));
  }

  private openIfRead(): number | undefined {
    return attempt(() => openSync(systemPath(`${this.folder}/in`), constants.O_WRONLY | constants.O_NONBLOCK), "ENXIO");
  }
}

/** The path of the file on standard input, unless the job could not open it. */
function pathOfInput(): string | undefined {
  const path = readlinkSync("/proc/self/fd/0", "buffer");
  const given = fstatSync(0);
  const found = attempt(() => accessSync(path, constants.R_OK) ?? statSync(path));
  // The files of /proc have no size, and differ between machines.
  return found?.ino === given.ino && found.dev === given.dev && given.size > 0 ? decodeBytes(path) : undefined;
}

/** Whether the shell that started this command may want to read on from the same pipe. */
function isInputOfShell(): boolean {
  const linkOf = (name: string): string => attempt(() => readlinkSync(`/proc/${process.ppid}/${name}`)) ?? "";
  return linkOf("fd/0") === readlinkSync("/proc/self/fd/0") && /\/([a-z]{0,2}sh\d*|fish|busybox)$/.test(linkOf("exe"));
}

/** Whether standard input is some program's standard output, as in a pipeline, rather than a parent's spare pipe. */
function isOutputOfProgram(): boolean {
  const pipe = readlinkSync("/proc/self/fd/0");
  const writesThere = (pid: string): boolean => attempt(() => readlinkSync(`/proc/${pid}/fd/1`)) === pipe;
  return !fstatSync(0).isSocket() && readdirSync("/proc").some(writesThere);
}
