// A host's files, in memory: folders and plain files, with owners, modes, locks and disks that fill up.
import { constants } from "node:os";

export const { O_RDONLY, O_WRONLY, O_RDWR, O_CREAT, O_EXCL, O_TRUNC, O_APPEND, S_IFDIR, S_IFREG, W_OK } =
  process.getBuiltinModule("node:fs").constants;
const [READ, SEARCH] = [4, 1];
/** Small, so that a full disk cuts small files short. */
const BLOCK_BYTES = 256;
const NO_BYTES = Buffer.alloc(0);

export function systemError(code: keyof typeof constants.errno, path = ""): Error {
  return Object.assign(new Error(`${code}: '${path}'`), { code, errno: -constants.errno[code], syscall: "call", path });
}

export class Volume {
  /** No file gets another block, and no folder is made. */
  isFull = false;
  /** It reports no room. That begins before writes fail, and ends after. */
  isShort = false;
  private lastInode = 0;

  constructor(
    readonly device: number,
    readonly nowMs: () => number,
  ) {}

  get freeKiB(): number {
    return this.isShort ? 0 : 2 ** 30;
  }

  nextInode(): number {
    return ++this.lastInode;
  }
}

export class Inode {
  readonly number: number;
  /** Absent for a file. */
  readonly entries: Map<string, Inode> | undefined;
  bytes: Buffer = NO_BYTES;
  gid: number;
  mtimeMs: number;
  ctimeMs: number;
  isLinked = true;
  lock: OpenFile | undefined;

  constructor(
    readonly volume: Volume,
    kind: "file" | "folder",
    public mode = 0o755,
    public uid = 0,
  ) {
    this.number = volume.nextInode();
    this.entries = kind === "folder" ? new Map() : undefined;
    this.gid = uid;
    this.mtimeMs = this.ctimeMs = volume.nowMs();
  }

  touch(): void {
    this.mtimeMs = this.ctimeMs = this.volume.nowMs();
  }

  resize(size: number): void {
    this.bytes = Buffer.concat([this.bytes], size);
    this.touch();
  }

  /** Gives the number of bytes that fitted. */
  write(bytes: Uint8Array, at: number): number {
    const room = this.volume.isFull ? BLOCK_BYTES * Math.ceil(this.bytes.length / BLOCK_BYTES) - at : bytes.length;
    if (room <= 0 && bytes.length > 0) throw systemError("ENOSPC");
    const fitting = bytes.subarray(0, room);
    this.resize(Math.max(this.bytes.length, at + fitting.length));
    this.bytes.set(fitting, at);
    return fitting.length;
  }

  /** All that lies below it, by path. */
  *walk(path: string): Generator<[path: string, inode: Inode]> {
    for (const [name, child] of this.entries ?? []) {
      yield [`${path}/${name}`, child];
      yield* child.walk(`${path}/${name}`);
    }
  }
}

export interface OpenFile {
  readonly inode: Inode;
  readonly flags: number;
  position: number;
}

/** One process's view of a host's files. Each method throws what Linux would answer. */
export class Files {
  private readonly descriptors = new Map<number, OpenFile>();
  private lastDescriptor = 2;
  folder: Inode;

  constructor(
    readonly root: Inode,
    public uid: number,
  ) {
    this.folder = root;
  }

  get openCount(): number {
    return this.descriptors.size;
  }

  find(path: string): Inode | undefined {
    const descriptor = /^\/proc\/self\/fd\/(\d+)(.*)/.exec(path);
    const start = path.startsWith("/") ? this.root : this.folder;
    let inode: Inode | undefined = descriptor ? this.descriptors.get(Number(descriptor[1]))?.inode : start;
    for (const name of (descriptor?.[2] ?? path).split("/")) {
      if (!inode || name === "" || name === ".") continue;
      inode = this.entriesOf(inode, SEARCH, path).get(name);
    }
    return inode;
  }

  get(path: string, rights = 0): Inode {
    const inode = this.find(path);
    if (!inode) throw systemError("ENOENT", path);
    this.require(inode, rights, path);
    return inode;
  }

  list(path: string): [name: string, inode: Inode][] {
    return [...this.entriesOf(this.get(path), READ, path)];
  }

  open(path: string, flags: number, mode = 0o666): number {
    let inode = this.find(path);
    const writes = (flags & (O_WRONLY | O_RDWR)) !== 0;
    if (inode && flags & O_EXCL) throw systemError("EEXIST", path);
    if (inode?.entries && writes) throw systemError("EISDIR", path);
    if (inode) this.require(inode, writes ? W_OK : READ, path);
    else if (flags & O_CREAT) inode = this.create(path, "file", mode);
    else throw systemError("ENOENT", path);
    if (flags & O_TRUNC) inode.resize(0);
    this.descriptors.set(++this.lastDescriptor, { inode, flags, position: 0 });
    return this.lastDescriptor;
  }

  fileOf(descriptor: number): OpenFile {
    const file = this.descriptors.get(descriptor);
    if (!file) throw systemError("EBADF");
    return file;
  }

  close(descriptor: number): void {
    const file = this.fileOf(descriptor);
    if (file.inode.lock === file) file.inode.lock = undefined;
    this.descriptors.delete(descriptor);
  }

  closeAll(): void {
    for (const descriptor of this.descriptors.keys()) this.close(descriptor);
  }

  tryLock(descriptor: number): boolean {
    const file = this.fileOf(descriptor);
    file.inode.lock ??= file;
    return file.inode.lock === file;
  }

  read(descriptor: number, into: Uint8Array, at?: number | null): number {
    const file = this.fileOf(descriptor);
    if (file.inode.entries) throw systemError("EISDIR");
    const count = file.inode.bytes.subarray(at ?? file.position).copy(into);
    if (typeof at !== "number") file.position += count;
    return count;
  }

  write(descriptor: number, bytes: Uint8Array, at?: number | null): number {
    const file = this.fileOf(descriptor);
    const count = file.inode.write(bytes, file.flags & O_APPEND ? file.inode.bytes.length : (at ?? file.position));
    if (typeof at !== "number") file.position += count;
    return count;
  }

  writeAll(descriptor: number, bytes: Uint8Array): void {
    for (let done = 0; done < bytes.length; ) done += this.write(descriptor, bytes.subarray(done));
  }

  writeFile(path: string, bytes: Uint8Array, flags = O_WRONLY | O_CREAT | O_TRUNC, mode?: number): void {
    const descriptor = this.open(path, flags, mode);
    try {
      this.writeAll(descriptor, bytes);
    } finally {
      this.close(descriptor);
    }
  }

  create(path: string, kind: "file" | "folder", mode = 0o777): Inode {
    if (this.find(path)) throw systemError("EEXIST", path);
    const { parent, entries, name } = this.placeOf(path);
    if (kind === "folder" && parent.volume.isFull) throw systemError("ENOSPC", path);
    const inode = new Inode(parent.volume, kind, mode & ~0o022, this.uid);
    entries.set(name, inode);
    return inode;
  }

  /** Gives the first folder that it made. */
  makeFolders(path: string, mode?: number): string | undefined {
    if (this.find(path)?.entries) return undefined;
    const first = this.makeFolders(path.replace(/\/*[^/]+\/*$/, "") || "/", mode);
    this.create(path, "folder", mode);
    return first ?? path;
  }

  remove(path: string, kind: "file" | "folder"): void {
    const inode = this.get(path);
    const { entries, name } = this.placeOf(path);
    requireRemovable(inode, kind === "folder", path);
    entries.delete(name);
    inode.isLinked = false;
  }

  removeTree(path: string): void {
    const inode = this.find(path);
    for (const name of inode?.entries?.keys() ?? []) this.removeTree(`${path}/${name}`);
    if (inode) this.remove(path, inode.entries ? "folder" : "file");
  }

  rename(from: string, to: string): void {
    const inode = this.get(from);
    const [source, target] = [this.placeOf(from), this.placeOf(to)];
    if (source.parent.volume !== target.parent.volume) throw systemError("EXDEV", from);
    const old = target.entries.get(target.name);
    if (old === inode) return;
    if (old) requireRemovable(old, inode.entries !== undefined, to);
    if (old) old.isLinked = false;
    source.entries.delete(source.name);
    target.entries.set(target.name, inode);
  }

  private placeOf(path: string): { parent: Inode; entries: Map<string, Inode>; name: string } {
    const [, folder = "", name = ""] = /^(.*?)([^/]*)\/*$/.exec(path) ?? [];
    const parent = this.get(folder);
    if (!parent.isLinked) throw systemError("ENOENT", path);
    return { parent, entries: this.entriesOf(parent, W_OK | SEARCH, path), name };
  }

  private entriesOf(folder: Inode, rights: number, path: string): Map<string, Inode> {
    if (!folder.entries) throw systemError("ENOTDIR", path);
    this.require(folder, rights, path);
    return folder.entries;
  }

  private require({ mode, uid }: Inode, rights: number, path: string): void {
    if (this.uid !== 0 && ((uid === this.uid ? mode >> 6 : mode) & rights) !== rights)
      throw systemError("EACCES", path);
  }
}

function requireRemovable({ entries }: Inode, asFolder: boolean, path: string): void {
  if (asFolder !== (entries !== undefined)) throw systemError(asFolder ? "ENOTDIR" : "EISDIR", path);
  if (entries?.size) throw systemError("ENOTEMPTY", path);
}
