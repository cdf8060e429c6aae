/**
 * What Kuntur needs of Linux beyond Node.js: the addon's system calls, accounts, the kernel's files, the real clock, and
 * command lines with every byte kept. Commands load this file at start-up, so it imports nothing that is slow to load.
 */

import { isUtf8 } from "node:buffer";
import { accessSync, closeSync, constants, openSync, readFileSync, readlinkSync, readSync, writeSync } from "node:fs";
import type { Socket } from "node:net";
import { basename, join } from "node:path";
import type { Clock } from "../base/clock.ts";
import { messageOf, UserError } from "../base/errors.ts";
import { decodeBytes, systemPath } from "../languages/classad/bytes.ts";
import { type DaemonHealth } from "../protocol/records.ts";

export interface Account {
  readonly name: string;
  readonly uid: number;
  readonly gid: number;
  readonly home: string;
}

/** What native/system.c exports. */
interface Addon {
  peerUid(fd: number): number;
  connect(path: string): number;
  sendDatagram(path: string, text: string): void;
  poll(fd: number, events: number, timeoutMs: number): number;
  account(nameOrUid: string | number): Account | undefined;
  groups(account: Account): number[];
  tryLock(fd: number): boolean;
  lockRecords(fd: number): number | undefined;
  copyAcl(from: Uint8Array, to: Uint8Array): boolean;
  sendOutputTo(fd: number): void;
  becomeSubreaper(): void;
  dieWithParent(): void;
  reapOrphans(spared: readonly number[]): void;
}

const [POLLIN, POLLOUT] = [1, 4];

const loaded: { exports?: Addon } = {};

function addon(): Addon {
  if (loaded.exports) return loaded.exports;
  const path = distFile("system.node");
  try {
    const module = { exports: Object.create(null) };
    process.dlopen(module, path);
    loaded.exports = module.exports;
    return module.exports;
  } catch (error) {
    throw new UserError({
      code: "addon-unusable",
      problem: `cannot load ${path}: ${messageOf(error)}`,
      cure: "build Kuntur on this kind of machine with `npm run build`",
    });
  }
}

/** Asks the kernel who is at the other end of a connected Unix socket. Throws for any other socket. */
export function peerUid(socket: Socket): number {
  const handle: unknown = Reflect.get(socket, "_handle");
  const fd = typeof handle === "object" && handle !== null && "fd" in handle ? handle.fd : undefined;
  if (typeof fd !== "number") throw new Error("the socket is closed");
  return peerUidOf(fd);
}

export function peerUidOf(fd: number): number {
  return addon().peerUid(fd);
}

/** Connects to an abstract Unix socket. Gives a descriptor that does not block, or the name of the error. */
export function connectTo(path: string): number | string {
  const outcome = addon().connect(path);
  return outcome >= 0 ? outcome : process.getBuiltinModule("node:util").getSystemErrorName(outcome);
}

/** To a Unix socket, whose path begins with `@` if it is abstract. Throws rather than wait for room. */
export function sendDatagram(path: string, text: string): void {
  addon().sendDatagram(path, text);
}

/** Blocks until there is something to read, which may be the end or an error, or room to write if that is wanted. */
export function awaitDescriptor(fd: number, wantsRoom: boolean, maxMs: number): "readable" | "writable" | undefined {
  const events = addon().poll(fd, wantsRoom ? POLLIN | POLLOUT : POLLIN, maxMs);
  if (events === 0) return undefined;
  return events === POLLOUT ? "writable" : "readable";
}

export function accountById(uid: number): Account | undefined {
  return addon().account(uid);
}

export function accountByName(name: string): Account | undefined {
  return addon().account(name);
}

/** The ids of every group that an account is in, its own included. */
export function groupsOf(account: Account): number[] {
  return addon().groups(account);
}

/** Root's group opens too much to be handed to a job, even if its owner is in it. */
export function unprivilegedGroupsOf(account: Account): number[] {
  return groupsOf(account).filter((gid) => gid !== 0);
}

/** Has the kernel kill this process when its parent goes. Changing identity afterwards undoes that. */
export function dieWithParent(): void {
  addon().dieWithParent();
}

/** Takes an exclusive `flock`, which lasts until the file is closed, or says that another has it. */
export function tryLock(fd: number): boolean {
  return addon().tryLock(fd);
}

/**
 * Takes a lock that excludes those of `fcntl`, which HTCondor uses, until the file is closed. If a process has one of those,
 * it gives that process's id instead, which is 0 for a process of another namespace.
 */
export function lockRecords(fd: number): number | undefined {
  return addon().lockRecords(fd);
}

/** Gives `to` the access control list of `from`, or none if that has none. False if it cannot. It may change the mode. */
export function copyAcl(from: Uint8Array, to: Uint8Array): boolean {
  return addon().copyAcl(from, to);
}

/** Makes an open file this process's standard output and error. */
export function sendOutputTo(fd: number): void {
  addon().sendOutputTo(fd);
}

/** Makes this process the parent of every descendant whose own parent dies. */
export function becomeSubreaper(): void {
  addon().becomeSubreaper();
}

/** Collects the children that have exited, except those listed: Node must collect the ones that it started. */
export function reapOrphans(spared: readonly number[]): void {
  addon().reapOrphans(spared);
}

/** The path of a product of the build, whether this code runs from a bundle in dist/ or from the sources. */
export function distFile(name: string): string {
  const here = import.meta.dirname;
  return basename(here) === "dist" ? join(here, name) : join(here, "../../dist", name);
}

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

const MAX_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  nowMs: () => Date.now(),
  monotonicMs: () => performance.now(),
  soon: (action) => void setImmediate(action),
  after(delayMs, action) {
    const timer = setTimeout(action, Math.min(delayMs, MAX_TIMER_MS));
    return () => clearTimeout(timer);
  },
};

/** HTCondor's "recent" statistics cover 20 minutes, in steps of 4. */
const RECENT_STEP_MS = 240_000;
const RECENT_STEPS = 5;

/** Measures the daemon that this process is, for its ad. */
export class HealthMeter {
  private configuredAtMs = Date.now();
  private detected: Pick<DaemonHealth, "cpus" | "memoryMiB"> | undefined;
  private readonly marks = [{ atMs: 0, idleMs: 0, cpuMs: 0 }];

  constructor(private readonly config: () => { integer(knob: string): number }) {
    setInterval(() => {
      if (this.marks.push(spentSoFar()) > RECENT_STEPS) this.marks.shift();
    }, RECENT_STEP_MS).unref();
  }

  reconfigured(): void {
    this.configuredAtMs = Date.now();
    this.detected = undefined;
  }

  readonly measure = (): DaemonHealth => {
    this.detected ??= {
      cpus: this.config().integer("DETECTED_CPUS"),
      memoryMiB: this.config().integer("DETECTED_MEMORY"),
    };
    const now = spentSoFar();
    const [then = now] = this.marks;
    const recentMs = Math.max(1, now.atMs - then.atMs);
    const status = readKernelFile("/proc/self/status");
    return {
      atMs: Date.now(),
      startedAtMs: performance.timeOrigin,
      configuredAtMs: this.configuredAtMs,
      dutyCycle: Math.max(0, 1 - now.idleMs / now.atMs),
      recentDutyCycle: Math.max(0, 1 - (now.idleMs - then.idleMs) / recentMs),
      recentCpuPercent: (100 * (now.cpuMs - then.cpuMs)) / recentMs,
      residentKiB: figureIn(status, "VmRSS") ?? 0,
      imageKiB: figureIn(status, "VmSize") ?? 0,
      uid: figureIn(status, "Uid") ?? 0,
      capabilities: /^CapEff:\s+0*(\w+)/m.exec(status)?.[1] ?? "0",
      ...this.detected,
    };
  };
}

function spentSoFar(): { atMs: number; idleMs: number; cpuMs: number } {
  const { user, system } = process.cpuUsage();
  return { atMs: performance.now(), idleMs: performance.eventLoopUtilization().idle, cpuMs: (user + system) / 1000 };
}

// How this process was started, with every byte kept. Node.js turns a byte that is not UTF-8 into U+FFFD.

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

// Node.js raises its soft limit on open files to the hard one before any of our code runs. Jobs are to get the limit
// that the pool was started with, so its first process reads that from its parent and hands it down in a variable.

/** A hard limit that is not the parent's was set for the pool, as by systemd's `LimitNOFILE`, and jobs get that. */
export function noteOpenFilesLimit(): void {
  const [own, parents] = [process.pid, process.ppid].map((pid) =>
    /^Max open files +(?<soft>\d+) +(?<hard>\d+)/m.exec(readKernelFile(`/proc/${pid}/limits`)),
  );
  const limits = process.ppid > 1 && parents?.groups?.hard === own?.groups?.hard ? parents : own;
  process.env.KUNTUR_JOB_OPEN_FILES ??= limits?.groups?.soft ?? "0";
}

/** 0 if it is not known. */
export function jobOpenFilesLimit(): number {
  return Number(process.env.KUNTUR_JOB_OPEN_FILES) || 0;
}
