// What a simulated process gets for `node:fs` and `node:fs/promises`.
import { promisify } from "node:util";
import {
  type Files,
  type Inode,
  O_APPEND,
  O_CREAT,
  O_EXCL,
  O_RDONLY,
  O_TRUNC,
  O_WRONLY,
  S_IFDIR,
  S_IFREG,
} from "./file-system.ts";

type Path = string | Buffer;
type Options = Readonly<
  Partial<{ encoding: string; flag: string; mode: number }> &
    Partial<Record<"recursive" | "withFileTypes" | "throwIfNoEntry" | "force" | "bigint", boolean>>
>;

const { constants } = process.getBuiltinModule("node:fs");
const FLAGS: Readonly<Record<string, number>> = {
  r: O_RDONLY,
  w: O_WRONLY | O_CREAT | O_TRUNC,
  wx: O_WRONLY | O_CREAT | O_EXCL,
  a: O_WRONLY | O_CREAT | O_APPEND,
};

export interface Caller {
  /** Comes before each call, and may strike the process or its files. Throws if the process is dead. */
  readonly enter: (isChange: boolean) => Files;
  /** Runs the rest of an asynchronous call. */
  readonly later: (action: () => void) => void;
}

export function nodeFs({ enter, later }: Caller): { fs: object; promises: object } {
  const look = (): Files => enter(false);
  const change = (): Files => enter(true);
  const statSync = (path: Path, options?: Options): Stats | undefined => {
    const inode = options?.throwIfNoEntry === false ? look().find(String(path)) : look().get(String(path));
    return inode && new Stats(inode);
  };
  const setTimes = (inode: Inode, seconds: number): void => {
    inode.touch();
    inode.mtimeMs = Math.floor(1e6 * seconds) / 1000;
  };
  const chownSync = (path: Path, uid: number, gid: number): void => {
    const inode = change().get(String(path));
    Object.assign(inode, { uid: uid < 0 ? inode.uid : uid, gid });
  };
  const withCallback =
    <Value>(call: (value: Value) => void) =>
    (value: Value, done: (error: unknown) => void): void =>
      later(() => done(errorOf(() => call(value))));
  const unlinkSync = (path: Path): void => change().remove(String(path), "file");
  const sync = withCallback((descriptor: number) => change().fileOf(descriptor));
  const fs = {
    constants,
    statSync,
    lstatSync: statSync,
    fstatSync: (descriptor: number) => new Stats(look().fileOf(descriptor).inode),
    existsSync: (path: Path) => !errorOf(() => look().get(String(path))),
    accessSync: (path: Path, rights: number) => void look().get(String(path), rights),
    statfsSync(path: Path) {
      const blocks = look().get(String(path)).volume.freeKiB;
      return { type: 0, bsize: 1024, bavail: blocks, files: 0, ffree: 0 };
    },
    readdirSync: (path: Path, { encoding, withFileTypes }: Options = {}) =>
      look()
        .list(String(path))
        .map(([text, inode]) => {
          const name = encoding === "buffer" ? Buffer.from(text) : text;
          return withFileTypes ? Object.assign(new Stats(inode), { name }) : name;
        }),
    openSync: (path: Path, flags: string | number, mode?: number) =>
      enter(flags !== "r").open(String(path), FLAGS[flags] ?? Number(flags), mode),
    closeSync: (descriptor: number) => look().close(descriptor),
    readSync: (descriptor: number, into: Buffer, offset = 0, length = into.length, at?: number) =>
      look().read(descriptor, into.subarray(offset, offset + length), at),
    readFileSync(path: Path, encoding?: BufferEncoding) {
      const { bytes } = look().get(String(path), constants.R_OK);
      return encoding ? bytes.toString(encoding) : Buffer.from(bytes);
    },
    writeSync: (descriptor: number, data: Path, offset = 0, length?: number, at?: number) =>
      change().write(descriptor, Buffer.from(data).subarray(offset).subarray(0, length), at),
    writeFileSync(file: Path | number, data: Path, { flag = "w", mode }: Options = {}) {
      if (typeof file === "number") change().writeAll(file, Buffer.from(data));
      else change().writeFile(String(file), Buffer.from(data), FLAGS[flag], mode);
    },
    ftruncateSync: (descriptor: number, size = 0) => change().fileOf(descriptor).inode.resize(size),
    mkdirSync(path: Path, options: Options | number = {}) {
      const { recursive, mode }: Options = typeof options === "number" ? { mode: options } : options;
      return recursive ? change().makeFolders(String(path), mode) : void change().create(String(path), "folder", mode);
    },
    renameSync: (from: Path, to: Path) => change().rename(String(from), String(to)),
    unlinkSync,
    rmdirSync: (path: Path) => change().remove(String(path), "folder"),
    rmSync(path: Path, { force }: Options = {}) {
      if (!force) look().get(String(path));
      change().removeTree(String(path));
    },
    chmodSync: (path: Path, mode: number) => void Object.assign(change().get(String(path)), { mode }),
    fchmodSync: (descriptor: number, mode: number) => void Object.assign(change().fileOf(descriptor).inode, { mode }),
    chownSync,
    lchownSync: chownSync,
    utimesSync: (path: Path, _: number, seconds: number) => setTimes(look().get(String(path)), seconds),
    futimesSync: (descriptor: number, _: number, seconds: number) =>
      setTimes(change().fileOf(descriptor).inode, seconds),
    unlink: withCallback(unlinkSync),
    fsync: sync,
    fdatasync: sync,
  };
  const pause = promisify((done: () => void) => later(done));
  const promises = {
    readdir: (path: Path) => pause().then(() => fs.readdirSync(path)),
    async open(path: Path) {
      const descriptor = fs.openSync(path, "r");
      return {
        stat: async () => fs.fstatSync(descriptor),
        read: async (into: Buffer, offset: number, length: number, at: number) => ({
          bytesRead: fs.readSync(descriptor, into, offset, length, at),
        }),
        close: async () => fs.closeSync(descriptor),
      };
    },
  };
  return { fs, promises };
}

function errorOf(call: () => unknown): unknown {
  try {
    call();
    return undefined;
  } catch (error) {
    return error;
  }
}

/** It serves as a folder's entry too. */
class Stats {
  readonly dev: number;
  readonly ino: number;
  readonly mode: number;
  readonly nlink: number;
  readonly uid: number;
  readonly gid: number;
  readonly size: number;
  readonly blocks: number;
  readonly mtimeMs: number;
  readonly ctimeMs: number;

  constructor(inode: Inode) {
    this.dev = inode.volume.device;
    this.ino = inode.number;
    this.mode = (inode.entries ? S_IFDIR : S_IFREG) | inode.mode;
    this.nlink = Number(inode.isLinked);
    this.uid = inode.uid;
    this.gid = inode.gid;
    this.size = inode.bytes.length;
    this.blocks = Math.ceil(this.size / 512);
    this.mtimeMs = inode.mtimeMs;
    this.ctimeMs = inode.ctimeMs;
  }

  isDirectory(): boolean {
    return (this.mode & S_IFDIR) !== 0;
  }

  isFile(): boolean {
    return !this.isDirectory();
  }

  isSymbolicLink(): boolean {
    return false;
  }

  isCharacterDevice(): boolean {
    return false;
  }
}
