import {
  constants,
  fstatSync,
  lstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  renameSync,
  rmdirSync,
  type Stats,
  unlinkSync,
} from "node:fs";
import { dirname } from "node:path";
import { systemCodeOf } from "../../base/errors.ts";
import type { Hold, RunId } from "../../core/queue/outcome.ts";
import { pacer, piecesOf, syncFile, syncFolder, withFile, writeAll } from "./disk.ts";
import { below, DETECTED } from "./names.ts";
import type { Output, Plan } from "./plan.ts";
import { FileProblem, Problems } from "./problems.ts";
import { findStaged, followLinks, removeOtherRuns } from "./staging.ts";

const OVERWRITE =
  constants.O_WRONLY | constants.O_CREAT | constants.O_TRUNC | constants.O_NONBLOCK | constants.O_NOCTTY;
/** Another file system, a mounted file, or a folder in which the file may be written but not replaced. */
const CANNOT_RENAME = ["EXDEV", "EBUSY", "EACCES", "EPERM"];

interface Move {
  readonly staged: string;
  readonly name: string;
  readonly destination: string;
  /** Links are followed where the job chose the name. Inside a returned folder the agent chose it. */
  readonly followsLink: boolean;
}

/** A staged file is gone only once it is in place, so a second call finishes what a crash cut short. */
export async function publish(run: RunId, plan: Plan): Promise<Hold | undefined> {
  if (plan.hasRunBefore) await removeOtherRuns(run, plan);
  const publisher = new Publisher(plan);
  for (const output of plan.outputs()) await publisher.publishOutput(run, output);
  return publisher.finish();
}

class Publisher {
  private readonly problems = new Problems("writeOutput");
  private readonly changedFolders = new Set<string>();
  private readonly pace = pacer();

  constructor(private readonly plan: Plan) {}

  publishOutput(run: RunId, output: Output): Promise<void> {
    const { name, destination } = output;
    return this.problems.attempt(destination, async () => {
      for (const { path, stats } of findStaged(run, this.plan, output)) {
        const move = { staged: path, name, destination, followsLink: true };
        await (stats.isDirectory() ? this.moveFolder(move, output.source === DETECTED) : this.moveFile(move));
      }
    });
  }

  async finish(): Promise<Hold | undefined> {
    for (const folder of this.changedFolders) await this.problems.attempt(folder, () => syncFolder(folder));
    return this.problems.first;
  }

  /** Merges file by file, since the destination may exist and any name inside may have a remap of its own. */
  private async moveFolder(move: Move, areDetected: boolean): Promise<void> {
    const { stats } = inspect(move);
    if (stats?.isSymbolicLink()) {
      const cure = "remove the link, or name it in transfer_output_remaps";
      throw new FileProblem("ELOOP", "It is a link, and output inside a returned folder does not follow links", cure);
    }
    if (!stats?.isDirectory()) {
      this.makeFolder(dirname(move.destination));
      this.makeFolder(move.destination, move.name === "" ? undefined : lstatSync(move.staged).mode & 0o777);
    }
    for (const child of readdirSync(move.staged, { withFileTypes: true })) {
      const name = below(move.name, child.name);
      const destination = this.plan.destinationOf(name);
      const followsLink = areDetected || this.plan.routes.isRemapped(name);
      const inner = { staged: `${move.staged}/${child.name}`, name, destination, followsLink };
      await this.problems.attempt(destination, () =>
        child.isDirectory() ? this.moveFolder(inner, false) : this.moveFile(inner),
      );
    }
    rmdirSync(move.staged);
  }

  private async moveFile(move: Move): Promise<void> {
    await this.pace();
    const { path, stats } = inspect(move);
    if (stats?.isDirectory()) throw new FileProblem("EISDIR", "Is a directory", "move it away, or choose another name");
    const isReplaceable = !stats || stats.isFile() || stats.isSymbolicLink();
    if (!isReplaceable || !this.tryRename(move.staged, path)) {
      if (stats?.isSymbolicLink()) unlinkSync(path);
      await copyInto(move.staged, path);
      unlinkSync(move.staged);
    }
    if (isReplaceable) this.changedFolders.add(dirname(path));
  }

  private tryRename(from: string, to: string, mayLackFolder = true): boolean {
    try {
      renameSync(from, to);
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
    const first = mkdirSync(path, { recursive: true, mode });
    if (first !== undefined) this.changedFolders.add(dirname(first));
  }
}

function inspect({ destination, followsLink }: Move): { path: string; stats: Stats | undefined } {
  if (followsLink) return followLinks(destination);
  return { path: destination, stats: lstatSync(destination, { throwIfNoEntry: false }) };
}

export function copyInto(from: string, to: string, signal?: AbortSignal): Promise<void> {
  const pace = pacer();
  return withFile(openSync(from, constants.O_RDONLY | constants.O_NONBLOCK), (source) => {
    const { size, mode } = fstatSync(source);
    return withFile(openSync(to, OVERWRITE, mode & 0o777), async (target) => {
      for (const piece of piecesOf(source, 0, size)) {
        signal?.throwIfAborted();
        await writeAll(target, piece);
        await pace();
      }
      if (fstatSync(target).isFile()) await syncFile(target);
    });
  });
}
