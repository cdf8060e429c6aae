// Moves a run's staged output into place, once the manager has committed that run as the one that counts.
import { constants, fchmodSync, fstatSync, futimesSync, type Stats } from "node:fs";
import { dirname } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import type { Hold, RunId } from "../core/queue/outcome.ts";
import {
  entriesOf,
  identityAt,
  identityOf,
  lstat,
  lstatIfThere,
  makeFolders,
  open,
  pacer,
  piecesOf,
  readlink,
  rename,
  rmdir,
  symlink,
  syncFile,
  syncFolder,
  unlink,
  withFile,
  writeAll,
} from "./disk.ts";
import type { Output, Plan } from "./plan.ts";
import { below, DETECTED, FileProblem, isStream, NOWHERE, Problems, STDOUT_NAME } from "./problems.ts";
import {
  beginsWith,
  clashWith,
  findStaged,
  followLinks,
  inheritAccess,
  isWritable,
  Receipt,
  removeOtherRuns,
  requireWritable,
} from "./staging.ts";

const OVERWRITE =
  constants.O_WRONLY | constants.O_CREAT | constants.O_TRUNC | constants.O_NONBLOCK | constants.O_NOCTTY;
/** Another file system, a mounted file, or a folder in which the file may be written but not replaced. */
const CANNOT_RENAME = ["EXDEV", "EBUSY", "EACCES", "EPERM"];

interface Move {
  readonly output: Output;
  readonly staged: string;
  readonly name: string;
  readonly destination: string;
  /** Links are followed where the job chose the name. Inside a returned folder the agent chose it. */
  readonly followsLink: boolean;
}

/**
 * A staged file is gone only once it is in place, so a second call finishes what a crash cut short. What the receipt
 * counts and this call did not move must be found at its destination.
 */
export async function publish(run: RunId, plan: Plan, receipt?: string): Promise<Hold | undefined> {
  if (plan.hasRunBefore) await removeOtherRuns(run, plan);
  const publisher = new Publisher(plan, Receipt.of(receipt));
  const outputs = plan.outputs();
  for (const output of outputs) await publisher.publishOutput(run, output);
  for (const output of outputs) await publisher.confirm(output);
  return publisher.finish();
}

class Publisher {
  private readonly problems = new Problems("writeOutput");
  private readonly changedFolders = new Set<string>();
  private readonly pace = pacer();
  /** The files that this call has put in place, by their identities. */
  private readonly placed = new Map<string, Move>();
  /** How many files of each output it has dealt with. */
  private readonly counts = new Map<Output, number>();

  constructor(
    private readonly plan: Plan,
    private readonly receipt: Receipt,
  ) {}

  publishOutput(run: RunId, output: Output): Promise<void> {
    const { name, destination } = output;
    return this.problems.attempt(destination, async () => {
      for (const { path, stats } of findStaged(run, this.plan, output)) {
        const move = { output, staged: path, name, destination, followsLink: true };
        await (stats.isDirectory() ? this.moveFolder(move, output.source === DETECTED) : this.moveFile(move));
      }
    });
  }

  async confirm(output: Output): Promise<void> {
    const count = this.receipt.countOf(output);
    if (count === undefined || this.problems.first) return;
    await this.problems.attempt(output.destination, async () => {
      if (count === 0) return this.makeFolder(output.destination);
      if ((this.counts.get(output) ?? 0) >= count || (await this.receipt.isInPlace(this.plan, output))) return;
      const problem = "The job's output was moved, removed or replaced while it was being delivered";
      throw new FileProblem("ENOENT", problem, "release the job");
    });
  }

  async finish(): Promise<Hold | undefined> {
    for (const folder of this.changedFolders) await this.problems.attempt(folder, () => syncFolder(folder));
    return this.problems.first;
  }

  /** Merges file by file, since the destination may exist and any name inside may have a remap of its own. */
  private async moveFolder(move: Move, areDetected: boolean): Promise<void> {
    this.checkPlace(move);
    const { path, stats } = inspect(move);
    if (stats?.isSymbolicLink()) {
      const cure = "remove the link, or name it in transfer_output_remaps";
      throw new FileProblem("ELOOP", "It is a link, and output inside a returned folder does not follow links", cure);
    }
    if (!stats?.isDirectory()) {
      this.makeFolder(dirname(path));
      this.makeFolder(path, move.name === "" ? undefined : lstat(move.staged).mode & 0o777);
    }
    for (const child of entriesOf(move.staged)) {
      const name = below(move.name, child.name);
      const destination = this.plan.destinationOf(name);
      const followsLink = areDetected || this.plan.routes.isRemapped(name);
      const inner = { ...move, staged: `${move.staged}/${child.name}`, name, destination, followsLink };
      await this.problems.attempt(destination, () => {
        if (child.isSymbolicLink()) return this.moveLink(inner);
        return child.isDirectory() ? this.moveFolder(inner, false) : this.moveFile(inner);
      });
    }
    rmdir(move.staged);
  }

  private checkPlace({ destination, name }: Move): void {
    this.plan.guard?.check(destination, this.plan.routes.isRemapped(name));
  }

  /** A link takes the place of nothing but another link. */
  private moveLink({ staged, destination, followsLink }: Move): void {
    if (followsLink) throw new FileProblem("EINVAL", "A link cannot be remapped", "remove its remap");
    const target = readlink(staged);
    const stats = lstatIfThere(destination);
    const isLink = stats?.isSymbolicLink();
    if (!isLink || readlink(destination) !== target) {
      if (stats && (!isLink || this.plan.keepsExisting)) {
        throw new FileProblem("EEXIST", "It exists, and the job's output has a link of that name", "move it away");
      }
      if (stats) unlink(destination);
      symlink(target, destination);
      this.changedFolders.add(dirname(destination));
    }
    unlink(staged);
  }

  private async moveFile(move: Move): Promise<void> {
    await this.pace();
    this.checkPlace(move);
    const { path, stats } = inspect(move);
    if (stats?.isDirectory()) throw new FileProblem("EISDIR", "Is a directory", "move it away, or choose another name");
    if (stats?.isSymbolicLink() && this.plan.keepsExisting) throw keptExisting();
    if (stats?.isFile() && (await this.isRedundant(move, path, stats))) {
      unlink(move.staged);
      if (!this.placed.has(identityOf(stats))) this.placed.set(identityOf(stats), move);
    } else if (!stats || stats.isFile() || stats.isSymbolicLink()) {
      if (!stats && this.plan.logs().includes(path)) throw clashWith("the job's log");
      await this.replace(move.staged, path, stats);
      this.placed.set(identityOf(lstat(path)), move);
      this.changedFolders.add(dirname(path));
    } else {
      await copyInto(move.staged, path);
      unlink(move.staged);
    }
    if (move.destination !== NOWHERE) this.counts.set(move.output, (this.counts.get(move.output) ?? 0) + 1);
  }

  /**
   * False if the file at `path` may be replaced. If it may not, the staged one must add nothing to it, as when a run is
   * delivered again, or else this throws.
   */
  private async isRedundant(move: Move, path: string, stats: Stats): Promise<boolean> {
    const { plan } = this;
    const identity = identityOf(stats);
    const isThere = (other: string): boolean => identityAt(other) === identity;
    const isStreamed = !isStream(move.output.source) && plan.streamed().some(({ destination }) => isThere(destination));
    const isLog = plan.logs().some(isThere);
    // A folder that went to the job and returns has an earlier state of these.
    if (isLog || (isStreamed && stats.size > 0)) {
      if (await beginsWith(path, move.staged)) return true;
      throw clashWith(isLog ? "the job's log" : "the file of the job's streamed output");
    }
    const rival = this.placed.get(identity);
    if (!rival && !plan.keepsExisting && isWritable(path, stats)) {
      if (isStreamed) this.excuseStreamsAt(isThere);
      return false;
    }
    const { size } = lstat(move.staged);
    // A program that writes its own `output` file prints nothing, and an empty file is no loss either.
    if (rival && isStream(move.output.source) && (size === 0 || stats.size === 0)) return size === 0;
    if (size === stats.size && (await beginsWith(path, move.staged))) return true;
    if (rival) throw sameName(rival, move);
    if (!plan.keepsExisting) requireWritable(path, stats);
    throw keptExisting();
  }

  /** An empty copy of a stream gives way to a file of its name. */
  private excuseStreamsAt(isThere: (path: string) => boolean): void {
    for (const stream of this.plan.streamed()) if (isThere(stream.destination)) this.counts.set(stream, 1);
  }

  private async replace(staged: string, path: string, old: Stats | undefined): Promise<void> {
    if (old?.isFile()) inheritAccess(staged, path, old);
    // Only by writing to another user's file does it stay theirs.
    const isForeign = old?.isFile() && old.uid !== lstat(staged).uid;
    if (!isForeign && this.tryRename(staged, path)) return;
    if (old?.isSymbolicLink()) unlink(path);
    await copyInto(staged, path, undefined, true);
    unlink(staged);
  }

  private tryRename(from: string, to: string, mayLackFolder = true): boolean {
    try {
      rename(from, to);
      return true;
    } catch (error) {
      const code = systemCodeOf(error) ?? "";
      if (CANNOT_RENAME.includes(code)) return false;
      if (code !== "ENOENT" || !mayLackFolder) throw error;
      this.makeFolder(dirname(to));
      return this.tryRename(from, to, false);
    }
  }

  private makeFolder(path: string, mode?: number): void {
    for (const changed of makeFolders(path, mode)) this.changedFolders.add(changed);
  }
}

function inspect({ destination, followsLink }: Move): { path: string; stats: Stats | undefined } {
  return followsLink ? followLinks(destination) : { path: destination, stats: lstatIfThere(destination) };
}

function sameName(first: Move, second: Move): FileProblem {
  const problem = `The job's ${describe(first)} and its ${describe(second)} would both be this file`;
  const cure = "rename or remap one of them, or set preserve_relative_paths = true";
  return new FileProblem("EEXIST", problem, cure);
}

function describe({ output: { source, name: top }, name }: Move): string {
  if (isStream(source)) return source === STDOUT_NAME ? "standard output" : "standard error";
  return `output ${below(source.replace(/\/$/, ""), name.slice(top.length).replace(/^\//, ""))}`;
}

function keptExisting(): FileProblem {
  return new FileProblem("EEXIST", "Another file has that name", "move it away, or give --into or --force");
}

/** With `keepsStatus`, the copy gets the time and the mode of the original, if it is this user's. */
export function copyInto(from: string, to: string, signal?: AbortSignal, keepsStatus = false): Promise<void> {
  const pace = pacer();
  return withFile(open(from, constants.O_RDONLY | constants.O_NONBLOCK), (source) => {
    const { size, mode, uid, mtimeMs } = fstatSync(source);
    return withFile(open(to, OVERWRITE, mode & 0o777), async (target) => {
      const stats = fstatSync(target);
      const setsStatus = keepsStatus && stats.uid === uid;
      if (setsStatus) fchmodSync(target, mode & 0o777);
      for (const piece of piecesOf(source, 0, size)) {
        signal?.throwIfAborted();
        await writeAll(target, piece);
        await pace();
      }
      // Half a microsecond keeps the time from being rounded down once more.
      if (setsStatus) futimesSync(target, mtimeMs / 1000 + 5e-7, mtimeMs / 1000 + 5e-7);
      if (stats.isFile()) await syncFile(target);
    });
  });
}
