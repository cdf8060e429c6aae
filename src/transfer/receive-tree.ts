import { closeSync, constants, fchmodSync } from "node:fs";
import { dirname, join } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import { chmod, lstatIfThere, makeFolders, open, realpath, symlink, unlink } from "./byte-paths.ts";
import type { Entry } from "./conversation.ts";
import { writeAll } from "./disk.ts";
import type { Link } from "./messages.ts";
import { refusal, staysInside } from "./names.ts";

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
