import { constants, fstatSync, lstatSync, openSync, readdirSync, readlinkSync, type Stats, statSync } from "node:fs";
import type { Conversation } from "./conversation.ts";
import { piecesOf, withFile } from "./disk.ts";
import type { FileHeader } from "./messages.ts";
import { below, STAGING_PREFIX } from "./names.ts";
import { FileProblem, type Problems } from "./problems.ts";

/** Decides whether a file or folder is sent under a name. It may throw a `FileProblem`. */
export type Admit = (path: string, name: string, stats: Stats) => boolean;

/** Decides how an open file gets across. `send` sends its contents. */
export type Deliver = (file: number, header: FileHeader, send: () => Promise<void>) => Promise<void>;

/** Sends files and folders by HTCondor's rules: a link to a file is sent as that file, and one to a folder is refused. */
export class TreeSender {
  bytes = 0;

  constructor(
    private readonly peer: Conversation,
    private readonly problems: Problems,
    private readonly admit: Admit = () => true,
    private readonly deliver: Deliver = (_file, _header, send) => send(),
  ) {}

  /** `mode` is given for what must be a file. */
  send(path: string, name: string, mode?: number): Promise<void> {
    return this.problems.attempt(path, () => this.sendEntry(path, name, mode));
  }

  private async sendEntry(path: string, name: string, mode?: number): Promise<void> {
    const { stats, isLink } = inspect(path);
    if (stats.isDirectory()) {
      if (mode !== undefined) throw new FileProblem("EISDIR", "Is a directory", "name a file");
      if (isLink) throw linkedFolder();
      if (this.admit(path, name, stats)) await this.sendFolder(path, name, stats);
    } else if (!stats.isFile() && !stats.isCharacterDevice()) {
      throw new FileProblem("EINVAL", "It is a pipe, a socket or a disk", "name a regular file or a folder");
    } else if (this.admit(path, name, stats)) {
      await this.sendFile(path, name, mode);
    }
  }

  private async sendFolder(path: string, name: string, stats: Stats): Promise<void> {
    const children = readdirSync(path, { withFileTypes: true });
    await this.peer.sendFolder(name, stats.mode & 0o777);
    for (const child of children) {
      if (child.name.startsWith(STAGING_PREFIX) || child.isSocket() || child.isFIFO()) continue;
      await this.send(`${path.replace(/\/$/, "")}/${child.name}`, below(name, child.name));
    }
  }

  private sendFile(path: string, name: string, givenMode?: number): Promise<void> {
    return withFile(openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY), async (file) => {
      const { size, mode } = fstatSync(file);
      const header = { name, size, mode: givenMode ?? mode & 0o777 };
      await this.deliver(file, header, () => this.peer.sendFile(header, exactPieces(file, 0, size)));
      this.bytes += size;
    });
  }
}

export function* exactPieces(file: number, start: number, end: number): Generator<Buffer> {
  let position = start;
  for (const piece of piecesOf(file, start, end)) {
    position += piece.length;
    yield piece;
  }
  if (position < end) throw new FileProblem("EIO", "It shrank while it was sent", "leave it alone while jobs use it");
}

function inspect(path: string): { stats: Stats; isLink: boolean } {
  if (path.includes("\uFFFD") && !lstatSync(path, { throwIfNoEntry: false })) {
    throw new FileProblem("EILSEQ", "Its name is not valid UTF-8", "rename it, or pack it in an archive");
  }
  const own = lstatSync(path);
  if (!own.isSymbolicLink()) return { stats: own, isLink: false };
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats) return { stats, isLink: true };
  throw new FileProblem(
    "ENOENT",
    `It is a link to ${readlinkSync(path)}, which does not exist`,
    "mend or remove the link",
  );
}

export function linkedFolder(): FileProblem {
  const cure = "name the folder itself, or end the link's name with / to transfer the contents";
  return new FileProblem("EISDIR", "Transfer of symlinks to directories is not supported", cure);
}
