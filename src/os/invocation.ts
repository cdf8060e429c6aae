// How this process was started, with every byte kept. Node.js turns a byte that is not UTF-8 into U+FFFD.
import { isUtf8 } from "node:buffer";
import { closeSync, openSync, readFileSync, readlinkSync } from "node:fs";
import { decodeBytes, systemPath } from "../languages/classad/bytes.ts";

const LOST_BYTE = "\ufffd";

let oddVariables: [string, string][] | undefined;

/** The words after the program's name. */
export function commandWords(): string[] {
  const words = process.argv.slice(2);
  if (!words.some((word) => word.includes(LOST_BYTE))) return words;
  return decodeBytes(readFileSync("/proc/self/cmdline"))
    .split("\0")
    .slice(-1 - words.length, -1);
}

export function currentFolder(): string {
  const folder = process.cwd();
  return folder.includes(LOST_BYTE) ? decodeBytes(readlinkSync("/proc/self/cwd", "buffer")) : folder;
}

/** `process.chdir` takes only UTF-8, so another folder is named by a descriptor. */
export function enterFolder(folder: string): void {
  const path = systemPath(folder);
  if (typeof path === "string") return process.chdir(path);
  const descriptor = openSync(path, "r");
  try {
    process.chdir(`/proc/self/fd/${descriptor}`);
  } finally {
    closeSync(descriptor);
  }
}

export function currentEnvironment(): Readonly<Record<string, string | undefined>> {
  oddVariables ??= variablesNotInUtf8();
  if (oddVariables.length === 0) return process.env;
  const mangled = new Set(oddVariables.map(([name]) => systemPath(name).toString()));
  return Object.fromEntries([...Object.entries(process.env).filter(([name]) => !mangled.has(name)), ...oddVariables]);
}

/**
 * What to spawn so that a program gets these words and this process's variables as they are. Node.js passes only UTF-8,
 * so where that would lose a byte, a shell restores it. Its script travels in a variable, which other users cannot read.
 */
export function keepingBytes(
  program: string,
  words: readonly string[],
): { program: string; words: readonly string[]; env?: NodeJS.ProcessEnv } {
  oddVariables ??= variablesNotInUtf8();
  const isOdd = (text: string): boolean => systemPath(text) !== text;
  if (oddVariables.length === 0 && ![program, ...words].some(isOdd)) return { program, words };
  const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;
  const entries = oddVariables.map((entry) => entry.join("="));
  const fitsShell = (entry: string): boolean => /^[a-z_]\w*=/i.test(entry);
  const others = entries.filter((entry) => !fitsShell(entry));
  const script = [
    "unset KUNTUR_SCRIPT",
    ...entries.filter(fitsShell).map((entry) => `export ${quoted(entry)}`),
    `exec ${[...(others.length > 0 ? ["/usr/bin/env", ...others] : []), program, ...words].map(quoted).join(" ")}`,
  ].join("\n");
  const escaped = script.replace(/[\\\udc80-\udcff]/gu, (odd) => `\\0${(odd.charCodeAt(0) & 0xff).toString(8)}`);
  const plain = Object.entries(currentEnvironment()).filter((entry) => !isOdd(entry.join("=")));
  return {
    program: "/bin/sh",
    words: ["-c", 'eval "$(printf %b "$KUNTUR_SCRIPT")"'],
    env: { ...Object.fromEntries(plain), KUNTUR_SCRIPT: escaped },
  };
}

function variablesNotInUtf8(): [string, string][] {
  const bytes = readFileSync("/proc/self/environ");
  if (isUtf8(bytes)) return [];
  return decodeBytes(bytes)
    .split("\0")
    .flatMap((entry): [string, string][] => {
      const [, name, value = ""] = /^([^=]+)=(.*)$/s.exec(entry) ?? [];
      return name === undefined || systemPath(entry) === entry ? [] : [[name, value]];
    });
}
