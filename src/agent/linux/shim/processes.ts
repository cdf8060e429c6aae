import { readdirSync } from "node:fs";
import { setImmediate as yieldTurn } from "node:timers/promises";
import { readKernelFile } from "../../../os/kernel-files.ts";

/** Linux reports CPU time in these units on every architecture that Node runs on. */
const TICKS_PER_SECOND = 100;
const PROCESSES_PER_TURN = 200;

export interface ProcessStatus {
  readonly pid: number;
  readonly parent: number;
  readonly group: number;
  readonly isZombie: boolean;
  /** Both include the children that the process has reaped. */
  readonly userSeconds: number;
  readonly systemSeconds: number;
}

export interface ProcessTree {
  readonly userSeconds: number;
  readonly systemSeconds: number;
  /** Without the shim. */
  readonly pids: readonly number[];
}

/** Calls `visit` with every pid on the machine, and lets other work run in between. */
export async function forEachProcess(visit: (pid: number) => void): Promise<void> {
  const pids = readdirSync("/proc").map(Number).filter(Number.isInteger);
  // The newest come first, since they are the likeliest to be gone in a moment.
  for (const [index, pid] of pids.reverse().entries()) {
    visit(pid);
    if ((index + 1) % PROCESSES_PER_TURN === 0) await yieldTurn();
  }
}

/** Empty if the process has gone. */
export function readProcessFile(pid: number, name: string): string {
  return readKernelFile(`/proc/${pid}/${name}`);
}

export function statusOf(pid: number): ProcessStatus | undefined {
  const text = readProcessFile(pid, "stat");
  if (text === "") return undefined;
  // The command's name, in parentheses, may itself hold any character. Fields are numbered as in proc(5).
  const fields = text.slice(text.lastIndexOf(")") + 2).split(" ", 15);
  const field = (number: number): number => Number(fields[number - 3]);
  return {
    pid,
    parent: field(4),
    group: field(5),
    isZombie: fields[0] === "Z",
    userSeconds: (field(14) + field(16)) / TICKS_PER_SECOND,
    systemSeconds: (field(15) + field(17)) / TICKS_PER_SECOND,
  };
}

/** Reads the process table once, and returns a function that adds up what descends from a shim. */
export async function surveyProcesses(): Promise<(shimPid: number) => ProcessTree | undefined> {
  const byPid = new Map<number, ProcessStatus>();
  const byParent = new Map<number, ProcessStatus[]>();
  await forEachProcess((pid) => {
    const status = statusOf(pid);
    if (!status) return;
    byPid.set(pid, status);
    const siblings = byParent.get(status.parent);
    if (siblings) siblings.push(status);
    else byParent.set(status.parent, [status]);
  });
  return (shimPid) => {
    const shim = byPid.get(shimPid);
    if (!shim) return undefined;
    const tree = new Set([shim]);
    const usage = { userSeconds: 0, systemSeconds: 0 };
    for (const member of tree) {
      for (const child of byParent.get(member.pid) ?? []) tree.add(child);
      usage.userSeconds += member.userSeconds;
      usage.systemSeconds += member.systemSeconds;
    }
    return { ...usage, pids: Array.from(tree, ({ pid }) => pid).slice(1) };
  };
}

/** Does nothing if the process has gone or is not ours to signal. */
export function signalProcess(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {
    return;
  }
}
