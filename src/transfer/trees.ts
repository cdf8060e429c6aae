import { closeSync, constants, fchmodSync, fstatSync, type Stats } from "node:fs";
import { dirname, join } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import type { Conversation, Entry } from "./conversation.ts";
import {
  chmod,
  identityOf,
  lstat,
  lstatIfThere,
  makeFolders,
  namesIn,
  open,
  piecesOf,
  readlink,
  realpath,
  stat,
  statIfThere,
  symlink,
  unlink,
  withFile,
  writeAll,
} from "./disk.ts";
import type { FileHeader, Link } from "./messages.ts";
import { below, FileProblem, type Problems, refusal, STAGING_PREFIX, staysInside } from "./problems.ts";
import { withoutSecrets } from "./urls/url.ts";

const MAX_NOTES = 10;
const MAX_NOTED_PATH = 200;
/** Faults of one entry, and not of its disk. */
const STRAY_FAULTS: Readonly<Partial<Record<string, string>>> = {
  EACCES: "not readable",
  EPERM: "not readable",
  ENOENT: "removed meanwhile",
};

/** Decides whether a file, folder or link is sent under a name. It may throw a `FileProblem`. */
export type Admit = (path: string, name: string, stats: Stats) => boolean;

/** Decides how an open file gets across. `send` sends its contents. */
export type Deliver = (file: number, header: FileHeader, send: () => Promise<void>) => Promise<void>;

/** Where a tree is sent. */
export interface TreeSink extends Pick<Conversation, "sendFolder" | "sendFile"> {
  send(link: Link): Promise<void>;
}

interface Options {
  readonly admit?: Admit;
  readonly deliver?: Deliver;
  /** What the job has made unreadable below this folder is made readable again. */
  readonly sandbox?: string;
}

/** The entries that nobody named and that could not be transferred. */
export class Skipped {
  private readonly notes: string[] = [];
  private count = 0;

  constructor(private readonly sandbox?: string) {}

  add(path: string, why: string): void {
    const name = this.sandbox && path.startsWith(`${this.sandbox}/`) ? path.slice(this.sandbox.length + 1) : path;
    if (++this.count <= MAX_NOTES) this.notes.push(`${name.slice(-MAX_NOTED_PATH).replace(/\p{Cc}/gu, "?")} (${why})`);
  }

  /** Notes the failure of a stray entry, and throws any other on. */
  addFailure(path: string, error: unknown): void {
    const why = error instanceof FileProblem ? undefined : STRAY_FAULTS[systemCodeOf(error) ?? ""];
    if (why === undefined) throw error;
    this.add(path, why);
  }

  list(): string[] | undefined {
    if (this.count === 0) return undefined;
    return this.count > MAX_NOTES ? [...this.notes, `${this.count - MAX_NOTES} more`] : this.notes;
  }
}

/**
 * Sends files and folders. A link to a file is sent as that file. What the user named must be a file or a folder. Inside
 * a folder, any other link is sent as a link if it stays inside, and what cannot be sent is noted.
 */
export class TreeSender {
  bytes = 0;
  files = 0;
  readonly skipped: Skipped;

  constructor(
    private readonly peer: TreeSink,
    private readonly problems: Problems,
    private readonly options: Options = {},
  ) {
    this.skipped = new Skipped(options.sandbox);
  }

  /** `mode` is given for what must be a file. */
  send(path: string, name: string, mode?: number): Promise<void> {
    return this.problems.attempt(path, async () => {
      const { stats, isLink } = inspect(path);
      if (stats.isDirectory()) {
        if (mode !== undefined) throw new FileProblem("EISDIR", "Is a directory", "name a file");
        if (isLink) throw linkedFolder();
        return this.sendFolder(path, name, stats, 0);
      }
      if (isSendable(stats)) return this.sendFile(path, name, stats, mode);
      throw new FileProblem("EINVAL", "It is a pipe, a socket or a disk", "name a regular file or a folder");
    });
  }

  /** `depth` is the number of folders between the entry and the one that was named. */
  sendUnnamed(path: string, name: string, depth = 0): Promise<void> {
    return this.problems.attempt(path, () =>
      this.sendEntry(path, name, depth).catch((error: unknown) => {
        // The job's processes are gone, so whatever vanishes from its sandbox now is a part of its result.
        const { sandbox } = this.options;
        if (sandbox && path.startsWith(`${sandbox}/`) && systemCodeOf(error) === "ENOENT") throw error;
        this.skipped.addFailure(path, error);
      }),
    );
  }

  private async sendEntry(path: string, name: string, depth: number): Promise<void> {
    const own = lstat(path);
    if (own.isDirectory()) return this.sendFolder(path, name, own, depth + 1);
    const stats = own.isSymbolicLink() ? targetOf(path) : own;
    if (stats && isSendable(stats)) return this.sendFile(path, name, stats);
    if (!own.isSymbolicLink()) return this.skipped.add(path, "a pipe, a socket or a disk");
    const target = readlink(path);
    if (!staysInside(target, depth)) return this.skipped.add(path, "a link that leads outside, and to no file");
    if (this.admits(path, name, own)) await this.peer.send({ kind: "link", name, target });
  }

  private async sendFolder(path: string, name: string, stats: Stats, depth: number): Promise<void> {
    if (!this.admits(path, name, stats)) return;
    this.unlock(path, stats, 0o500);
    const children = namesIn(path).filter((child) => !child.startsWith(STAGING_PREFIX));
    await this.peer.sendFolder(name, stats.mode & 0o777);
    for (const child of children)
      await this.sendUnnamed(`${path.replace(/\/$/, "")}/${child}`, below(name, child), depth);
  }

  private async sendFile(path: string, name: string, stats: Stats, givenMode?: number): Promise<void> {
    if (!this.admits(path, name, stats)) return;
    this.unlock(path, stats, 0o400);
    await withFile(open(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY), async (file) => {
      const { size, mode } = fstatSync(file);
      const header = { name, size, mode: givenMode ?? mode & 0o777 };
      const send = (): Promise<void> => this.peer.sendFile(header, exactPieces(file, size));
      await (this.options.deliver?.(file, header, send) ?? send());
      this.bytes += size;
      this.files++;
    });
  }

  private admits(path: string, name: string, stats: Stats): boolean {
    return this.options.admit?.(path, name, stats) ?? true;
  }

  private unlock(path: string, { mode, uid }: Stats, rights: number): void {
    const { sandbox } = this.options;
    if (sandbox === undefined || (mode & rights) === rights || uid !== process.geteuid?.()) return;
    if (realpath(path).startsWith(`${realpath(sandbox)}/`)) chmod(path, mode | rights);
  }
}

/** Folders of one name merge, and a file that is named twice goes once. Nothing replaces another in silence. */
export class Names {
  private readonly taken = new Map<string, { readonly path: string; readonly identity: string }>();

  constructor(private readonly cure: string) {}

  /** False if the same thing has the name already. A URL has no `stats`. */
  take(path: string, name: string, stats?: Stats): boolean {
    const identity = stats ? (stats.isDirectory() ? "folder" : identityOf(stats)) : path;
    const earlier = this.taken.get(name);
    if (earlier && earlier.identity !== identity) {
      const problem = `It and ${withoutSecrets(earlier.path)} would both be named ${name} in the job's folder`;
      throw new FileProblem("EEXIST", problem, this.cure);
    }
    if (!earlier) this.taken.set(name, { path, identity });
    return !earlier;
  }
}

/** A fault in mid-file is never a stray entry's, since a part has been sent. */
function* exactPieces(file: number, size: number): Generator<Buffer> {
  let position = 0;
  try {
    for (const piece of piecesOf(file, 0, size)) {
      position += piece.length;
      yield piece;
    }
  } catch (error) {
    throw new FileProblem(
      "EIO",
      `It could not be read to its end (${systemCodeOf(error)})`,
      "check the file and its disk",
    );
  }
  if (position < size) throw new FileProblem("EIO", "It shrank while it was sent", "leave it alone while jobs use it");
}

function isSendable(stats: Stats): boolean {
  return stats.isFile() || stats.isCharacterDevice();
}

/** Undefined for a link that leads nowhere. */
export function targetOf(link: string): Stats | undefined {
  try {
    return stat(link);
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "ELOOP", "ENAMETOOLONG", "EACCES"].includes(systemCodeOf(error) ?? "")) return undefined;
    throw error;
  }
}

function inspect(path: string): { stats: Stats; isLink: boolean } {
  const own = lstat(path);
  if (!own.isSymbolicLink()) return { stats: own, isLink: false };
  const stats = statIfThere(path);
  if (stats) return { stats, isLink: true };
  throw new FileProblem("ENOENT", `It is a link to ${readlink(path)}, which does not exist`, "mend or remove the link");
}

export function linkedFolder(): FileProblem {
  const cure = "name the folder itself, or end the link's name with / to transfer the contents";
  return new FileProblem("EISDIR", "Transfer of symlinks to directories is not supported", cure);
}

/** O_EXCL also refuses a link in the file's place. */
const CREATE = constants.O_WRONLY | constants.O_CREAT | constants.O_EXCL;

export function receiveFolder(path: string, mode: number): void {
  makeFolders(path);
  chmod(path, mode | 0o700);
}

/** Every link stays below `top`, and so does whatever is written through one. Its name must have been checked. */
export function receiveLink(top: string, { name, target }: Link): void {
  const path = `${top}/${name}`;
  const isAsDeepAsNamed = realpath(dirname(path)) === join(realpath(top), dirname(name));
  if (!isAsDeepAsNamed || !staysInside(target, name.split("/").length - 1)) throw refusal(name);
  if (lstatIfThere(path)?.isSymbolicLink()) unlink(path);
  symlink(target, path);
}

export function createFile(path: string): number {
  return open(path, CREATE, 0o600);
}

/** Replaces what an earlier attempt left, and makes the folders that lead to the file. */
export function recreateFile(path: string): number {
  try {
    return createFile(path);
  } catch (error) {
    if (systemCodeOf(error) === "EEXIST") unlink(path);
    else if (systemCodeOf(error) === "ENOENT") makeFolders(dirname(path));
    else throw error;
    return createFile(path);
  }
}

/** Leaves the file open, unless it fails. */
export async function fillFile(file: number, entry: Extract<Entry, { kind: "file" }>): Promise<void> {
  try {
    for await (const piece of entry.pieces) await writeAll(file, piece);
    fchmodSync(file, entry.mode);
  } catch (error) {
    closeSync(file);
    throw error;
  }
}
