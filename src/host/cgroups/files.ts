import { readFileSync } from "node:fs";

/** Empty if the kernel has no such file, or no longer has. */
export function readKernelFile(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

/** The number after `name` in lines such as `anon 4096` or `VmRSS:  4 kB`. */
export function figureIn(text: string, name: string): number | undefined {
  const digits = new RegExp(`^${name}:?\\s+(\\d+)`, "m").exec(text)?.[1];
  return digits === undefined ? undefined : Number(digits);
}
