import { chmodSync, closeSync, constants, fchmodSync, mkdirSync, openSync, unlinkSync } from "node:fs";
import { dirname } from "node:path";
import { systemCodeOf } from "../../base/errors.ts";
import type { Entry } from "./conversation.ts";
import { writeAll } from "./disk.ts";

/** O_EXCL also refuses a link in the file's place. */
const CREATE = constants.O_WRONLY | constants.O_CREAT | constants.O_EXCL;

export function receiveFolder(path: string, mode: number): void {
  mkdirSync(path, { recursive: true });
  chmodSync(path, mode | 0o700);
}

export function createFile(path: string): number {
  return openSync(path, CREATE, 0o600);
}

/** Replaces what an earlier attempt left, and makes the folders that lead to the file. */
export function recreateFile(path: string): number {
  try {
    return createFile(path);
  } catch (error) {
    if (systemCodeOf(error) === "EEXIST") unlinkSync(path);
    else if (systemCodeOf(error) === "ENOENT") mkdirSync(dirname(path), { recursive: true });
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
