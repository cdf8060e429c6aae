import { accessSync, closeSync, constants, openSync, readSync, writeSync } from "node:fs";

/** The files are small and thousands are read at a time, so they share a buffer. */
const buffer = Buffer.allocUnsafeSlow(16_384);
const figurePatterns = new Map<string, RegExp>();

/** A file of /proc or /sys. Empty if the kernel has no such file, or no longer has. */
export function readKernelFile(path: string): string {
  let fd: number | undefined;
  try {
    fd = openSync(path, "r");
    let text = "";
    for (let bytes = readSync(fd, buffer); bytes > 0; bytes = readSync(fd, buffer)) {
      text += buffer.toString("latin1", 0, bytes);
    }
    return text;
  } catch {
    return "";
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** Changes whenever the machine starts. */
export function bootId(): string {
  return readKernelFile("/proc/sys/kernel/random/boot_id").trim();
}

/** Throws `ENOENT` if the kernel has no such file. */
export function writeKernelFile(path: string, value: string | number): void {
  const fd = openSync(path, constants.O_WRONLY);
  try {
    writeSync(fd, String(value));
  } finally {
    closeSync(fd);
  }
}

export function isWritable(path: string): boolean {
  try {
    accessSync(path, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** The number after `name` in lines such as `anon 4096` or `VmRSS:  4 kB`. */
export function figureIn(text: string, name: string): number | undefined {
  const pattern = figurePatterns.get(name) ?? new RegExp(`^${name}:?\\s+(\\d+)`, "m");
  figurePatterns.set(name, pattern);
  const digits = pattern.exec(text)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

/** The pids or controllers that a file lists. */
export function wordsIn(path: string): string[] {
  return readKernelFile(path).match(/\S+/g) ?? [];
}
