// The Chirp requests by which a job with `want_io_proxy` uses files at its access point, with its owner's rights.
import { constants, type Stats, type StatsFs } from "node:fs";
import * as fs from "node:fs/promises";
import { isAbsolute, resolve } from "node:path";
import { messageOf, systemCodeOf } from "../base/errors.ts";
import { ClassAd, encodeBytes, systemPath } from "../languages/classad/index.ts";
import { ChirpError, FAILURES, integerIn } from "../protocol/chirp.ts";
import { type Conversation, untilBroken } from "./conversation.ts";
import { entriesOf } from "./disk.ts";
import { FolderGuard } from "./folder-limits.ts";
import type { Message } from "./messages.ts";
import { outputBytesIn } from "./spool-folder.ts";
import type { RunFiles } from "./user-files.ts";

type Request = Extract<Message, { kind: "chirp" }>;
/** A number, with or without data. Data alone is answered with its length. */
type Result = number | Buffer | { readonly status: number; readonly data: Buffer } | void;

interface OpenFile {
  readonly path: string | Buffer;
  readonly handle: fs.FileHandle;
  readonly appends: boolean;
  position: number;
}

const MAX_OPEN_FILES = 16;
/** In base 64 this fits into one frame. A read may return less than was asked for. */
const MAX_DATA_BYTES = 8 * 2 ** 20;
const OPEN_FLAGS = { c: constants.O_CREAT, t: constants.O_TRUNC, x: constants.O_EXCL, a: constants.O_APPEND };

/** Answers one connection's requests until the channel closes. */
export async function serveChirpFiles(peer: Conversation, first: Request, files: RunFiles): Promise<void> {
  const session = new FileSession(files);
  try {
    await untilBroken(async () => {
      for (let request = first; ; request = await peer.expect("chirp"))
        await peer.send({ kind: "chirped", ...(await session.answer(request)) });
    });
  } finally {
    await session.close();
  }
}

class FileSession {
  private readonly job: ClassAd;
  private readonly guard: FolderGuard | undefined;
  private readonly openFiles = new Map<number, OpenFile>();
  private lastDescriptor = 2;
  private readonly spoolRoomMiB: number | undefined;
  /** Of a spooled job's output. It is measured at the first write, and again before one is refused, since room may have been freed. */
  private spooledBytes: number | undefined;

  constructor({ job, folderLimits, spoolRoomMiB }: RunFiles) {
    this.spoolRoomMiB = spoolRoomMiB;
    this.job = ClassAd.fromRecord(job);
    this.guard = folderLimits && new FolderGuard(folderLimits);
  }

  async answer({ words, data = "" }: Request): Promise<{ status: number; data?: string; problem?: string }> {
    try {
      if (!this.job.boolean("WantIOProxy")) throw new ChirpError("notAuthorized", "the job has no want_io_proxy");
      const result = (await this.perform(words, Buffer.from(data, "base64"))) ?? 0;
      if (typeof result === "number") return { status: result };
      const whole = Buffer.isBuffer(result) ? { status: result.length, data: result } : result;
      if (whole.data.length > MAX_DATA_BYTES) throw new ChirpError("tooBig");
      return { status: whole.status, data: whole.data.toString("base64") };
    } catch (error) {
      if (error instanceof ChirpError) return { status: error.status, problem: error.message };
      const code = systemCodeOf(error);
      const failure = Object.values(FAILURES).find(({ errors }) => errors.some((known) => known === code));
      return { status: (failure ?? FAILURES.unknown).status, problem: failure?.text ?? messageOf(error) };
    }
  }

  async close(): Promise<void> {
    await Promise.allSettled(Array.from(this.openFiles.values(), ({ handle }) => handle.close()));
  }

  private async perform([request, ...args]: readonly string[], data: Buffer): Promise<Result> {
    const path = (at = 0): string | Buffer => systemPath(this.pathOf(args[at]));
    const number = (at: number, least = 0): number => integerIn(args[at], least);
    const file = (): OpenFile => this.openFiles.get(number(0)) ?? fail(new ChirpError("badDescriptor"));
    if (request?.endsWith("write")) await this.charge(file(), data.length);
    switch (request) {
      case "open":
        return this.open(path(), args[1] ?? "", number(2));
      case "close": {
        const { handle } = file();
        this.openFiles.delete(number(0));
        return handle.close();
      }
      case "read": {
        const bytes = await read(file(), number(1), file().position);
        file().position += bytes.length;
        return bytes;
      }
      case "pread":
        return read(file(), number(1), number(2));
      case "sread":
        return readStrided(file(), Math.min(number(1), MAX_DATA_BYTES), number(2), number(3, 1), number(4));
      case "write":
        await write(file(), data, file().position);
        file().position += data.length;
        return;
      // The last word is how much of the request's data came in earlier pieces.
      case "pwrite":
        return write(file(), data, number(2) + number(3));
      case "swrite":
        return writeStrided(file(), data, number(2), number(3, 1), number(4), number(5));
      case "lseek": {
        const from = [0, file().position, (await file().handle.stat()).size][number(2)] ?? Number.NaN;
        file().position = integerIn(String(from + number(1, Number.MIN_SAFE_INTEGER)));
        return file().position;
      }
      case "fsync":
        return file().handle.sync();
      case "fstat":
        return { status: 0, data: statLine(await file().handle.stat()) };
      case "fstatfs":
        return { status: 0, data: fileSystemLine(await fs.statfs(file().path)) };
      case "fchown":
        return file().handle.chown(number(1, -1), number(2, -1));
      case "fchmod":
        return file().handle.chmod(number(1));
      case "ftruncate":
        return file().handle.truncate(number(1));
      case "unlink":
        return fs.unlink(path());
      case "rename":
        return fs.rename(path(), path(1));
      case "mkdir":
        return fs.mkdir(path(), number(1));
      case "rmdir":
        return fs.rmdir(path());
      case "rmall":
        return fs.rm(path(), { recursive: true });
      case "getdir":
      case "getlongdir":
        return listing(this.pathOf(args[0]), request === "getlongdir");
      // HTCondor gives these to everyone.
      case "whoami":
        return Buffer.from("CONDOR");
      case "whoareyou":
        return Buffer.from("UNKNOWN");
      case "link":
        return fs.link(path(), path(1));
      case "symlink":
        return fs.symlink(systemPath(args[0] ?? ""), path(1));
      case "readlink":
        return (await fs.readlink(path(), "buffer")).subarray(0, number(1));
      case "stat":
      case "lstat":
        return { status: 0, data: statLine(await fs[request](path())) };
      case "statfs":
        return { status: 0, data: fileSystemLine(await fs.statfs(path())) };
      case "access":
        return fs.access(path(), number(1));
      case "chmod":
        return fs.chmod(path(), number(1));
      case "chown":
      case "lchown":
        return fs[request](path(), number(1, -1), number(2, -1));
      case "truncate":
        return fs.truncate(path(), number(1));
      case "utime":
        return fs.utimes(path(), number(1), number(2));
      default:
        throw new ChirpError("invalid");
    }
  }

  private async charge({ path }: OpenFile, bytes: number): Promise<void> {
    const { spoolRoomMiB } = this;
    const folder = this.job.string("Iwd") ?? "";
    if (spoolRoomMiB === undefined || !resolve(path.toString()).startsWith(`${folder}/`)) return;
    const fits = (usedBytes: number): boolean => usedBytes + bytes <= spoolRoomMiB * 2 ** 20;
    if (this.spooledBytes === undefined || !fits(this.spooledBytes)) this.spooledBytes = await outputBytesIn(folder);
    if (!fits(this.spooledBytes))
      throw new ChirpError(
        "noSpace",
        `the job's output would exceed the ${spoolRoomMiB} MiB that the access point's spool has for it`,
      );
    this.spooledBytes += bytes;
  }

  private pathOf(name: string | undefined): string {
    if (!name) throw new ChirpError("invalid", "a file's name is missing");
    const path = isAbsolute(name) ? name : `${this.job.string("Iwd")}/${name}`;
    if (this.guard?.allows(path) ?? true) return path;
    throw new ChirpError("notAuthorized", "it lies outside the folders that LIMIT_DIRECTORY_ACCESS allows");
  }

  private async open(path: string | Buffer, letters: string, mode: number): Promise<Result> {
    if (this.openFiles.size >= MAX_OPEN_FILES) throw new ChirpError("tooManyOpen");
    const writing = letters.includes("r") ? constants.O_RDWR : constants.O_WRONLY;
    // A pipe would otherwise hold up one of the few threads that all file work shares.
    let flags = (letters.includes("w") ? writing : constants.O_RDONLY) | constants.O_NONBLOCK | constants.O_NOCTTY;
    for (const [letter, flag] of Object.entries(OPEN_FLAGS)) if (letters.includes(letter)) flags |= flag;
    const handle = await fs.open(path, flags, mode & 0o777);
    this.openFiles.set(++this.lastDescriptor, { path, handle, appends: letters.includes("a"), position: 0 });
    return { status: this.lastDescriptor, data: statLine(await handle.stat()) };
  }
}

function fail(error: Error): never {
  throw error;
}

async function read({ handle }: OpenFile, length: number, position: number): Promise<Buffer> {
  const { buffer, bytesRead } = await handle.read({ buffer: Buffer.alloc(Math.min(length, MAX_DATA_BYTES)), position });
  return buffer.subarray(0, bytesRead);
}

async function write({ handle, appends }: OpenFile, data: Buffer, position: number): Promise<void> {
  for (let done = 0; done < data.length; )
    done += (await handle.write(data, done, data.length - done, appends ? null : position + done)).bytesWritten;
}

/** Takes `size` bytes at every `step` bytes from `offset` on. */
async function readStrided(
  file: OpenFile,
  length: number,
  offset: number,
  size: number,
  step: number,
): Promise<Buffer> {
  const parts: Buffer[] = [];
  for (let left = length; left > 0; left -= size) {
    const part = await read(file, Math.min(size, left), offset + parts.length * step);
    parts.push(part);
    if (part.length < size) break;
  }
  return Buffer.concat(parts);
}

async function writeStrided(
  file: OpenFile,
  data: Buffer,
  offset: number,
  size: number,
  step: number,
  earlierBytes: number,
): Promise<void> {
  for (let at = 0; at < data.length; ) {
    const [stride, within] = [Math.floor((earlierBytes + at) / size), (earlierBytes + at) % size];
    await write(file, data.subarray(at, at + size - within), offset + stride * step + within);
    at += size - within;
  }
}

async function listing(folder: string, isLong: boolean): Promise<Buffer> {
  const lines: Buffer[] = [];
  for (const { name } of entriesOf(folder)) {
    lines.push(encodeBytes(`${name}\n`));
    if (isLong) lines.push(statLine(await fs.lstat(systemPath(`${folder}/${name}`))));
  }
  return Buffer.concat([...lines, Buffer.from("\n")]);
}

function statLine({ dev, ino, mode, nlink, uid, gid, rdev, size, blksize, blocks, ...times }: Stats): Buffer {
  const seconds = [times.atimeMs, times.mtimeMs, times.ctimeMs].map((ms) => Math.floor(ms / 1000));
  return Buffer.from(`${[dev, ino, mode, nlink, uid, gid, rdev, size, blksize, blocks, ...seconds].join(" ")}\n`);
}

function fileSystemLine({ type, bsize, blocks, bfree, bavail, files, ffree }: StatsFs): Buffer {
  return Buffer.from(`${[type, bsize, blocks, bfree, bavail, files, ffree].join(" ")}\n`);
}
