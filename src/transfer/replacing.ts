/** What output must respect when a file stands at its destination. */
import { constants, fstatSync, type Stats } from "node:fs";
import { systemCodeOf } from "../base/errors.ts";
import { encodeBytes } from "../languages/classad/bytes.ts";
import { copyAcl } from "../os/system.ts";
import { access, chgrp, chmod, identityAt, identityOf, lstat, open, statIfThere } from "./byte-paths.ts";
import { pacer, piecesOf, withFile } from "./disk.ts";
import type { Plan } from "./plan.ts";
import { FileProblem, type Problems } from "./problems.ts";

const READ = constants.O_RDONLY | constants.O_NONBLOCK;
const GROUP = 0o070;
const OTHERS = 0o007;

/** A rename would replace it all the same, and root could write to it. */
export function requireWritable(path: string, stats: Stats): void {
  if (isWritable(path, stats)) return;
  throw new FileProblem("EACCES", "It is read-only, so it was not replaced", "move it away, or make it writable");
}

export function isWritable(path: string, { mode }: Stats): boolean {
  try {
    access(path, constants.W_OK);
    return (mode & 0o222) !== 0;
  } catch (error) {
    if (systemCodeOf(error) !== "EACCES") throw error;
    return false;
  }
}

/** The group and others keep the rights that they had to the old file, unless the job has shut them out of the new. */
function inheritedMode(newMode: number, oldMode: number): number {
  let mode = newMode & 0o700;
  for (const users of [GROUP, OTHERS]) {
    if ((newMode & users & 0o444) === 0) continue;
    mode |= oldMode & users & 0o666;
    if ((oldMode & users & 0o555) !== 0) mode |= newMode & users & 0o111;
  }
  return mode;
}

/** Gives `draft` the group, the access control list and the mode that it must have to replace `old`, at `path`. Returns the mode. */
export function inheritAccess(draft: string, path: string, old: Stats, wantedMode?: number): number {
  const own = lstat(draft);
  let mode = inheritedMode(wantedMode ?? own.mode, old.mode);
  try {
    if (own.gid !== old.gid) chgrp(draft, old.gid);
  } catch (error) {
    if (systemCodeOf(error) === undefined) throw error;
    // The members of another group count as others.
    mode &= ~GROUP | ((mode & OTHERS) << 3);
  }
  // Where there is a list, the group's bits only bound its entries, and an entry may shut out one of the others.
  if (!copyAcl(encodeBytes(path), encodeBytes(draft))) mode &= ~(GROUP | OTHERS);
  if (mode !== (lstat(draft).mode & 0o777)) chmod(draft, mode);
  return mode;
}

/** Whether the file `whole` begins with all that is in `part`. */
export async function beginsWith(whole: string, part: string): Promise<boolean> {
  const pace = pacer();
  return withFile(open(part, READ), (partFile) =>
    withFile(open(whole, READ), async (wholeFile) => {
      let position = 0;
      for (const piece of piecesOf(partFile, 0, fstatSync(partFile).size)) {
        if (!piece.equals(Buffer.concat([...piecesOf(wholeFile, position, position + piece.length)]))) return false;
        position += piece.length;
        await pace();
      }
      return true;
    }),
  );
}

export function clashWith(what: string): FileProblem {
  return new FileProblem("EEXIST", `It is also ${what}, which would be overwritten`, "give one of them another name");
}

/** Refuses a standard stream that would overwrite the job's log, one of its inputs, or the other stream. */
export async function checkStreams(plan: Plan, problems: Problems): Promise<void> {
  const streams = plan.distinctStreams();
  for (const stream of streams) {
    const { destination } = stream;
    await problems.attempt(destination, () => {
      const stats = statIfThere(destination);
      if (stats && !stats.isFile()) return;
      const isSame = (path: string): boolean =>
        path === destination || (stats !== undefined && identityAt(path) === identityOf(stats));
      if (plan.logs().some(isSame)) throw clashWith("the job's log");
      if (stats && plan.inputs().some(({ path }) => isSame(path))) throw clashWith("an input of the job");
      if (streams.some((other) => other !== stream && isSame(other.destination))) {
        throw new FileProblem("EEXIST", "Output and error go to it by two paths", "give both the same path");
      }
    });
  }
}
