// A probe is a program that the agent runs to learn about its machine: a cron job, or one that discovers a resource or fetches work.
import { type ChildProcess, spawn } from "node:child_process";
import type { Readable } from "node:stream";
import { attempt, messageOf } from "../../base/errors.ts";
import type { Program } from "../../core/slots/cron-job.ts";
import { encodeBytes } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { isPersonalPool, ownUid } from "../../os/pool-account.ts";
import { accountByName } from "../../os/system.ts";

export interface ProbeEnd {
  /** Absent if a signal ended it, or if it never started. */
  readonly status?: number;
  /** How it failed, to follow its name; absent for status 0. */
  readonly failure?: string;
  /** The last of its standard error. */
  readonly errors: string;
}

export interface ProbeListener {
  output(text: string): void;
  ended(end: ProbeEnd): void;
}

export interface Probe {
  hangUp(): void;
  /** Kills it with all its children, without waiting. The listener is not called again. */
  kill(): void;
}

export type StartProbe = (program: Program, listener: ProbeListener) => Probe;

export interface Ids {
  readonly uid: number;
  readonly gid: number;
}

const KEPT_ERROR_CHARACTERS = 2000;
/** A probe that floods its output then waits on its pipe, and the agent stays responsive. */
const CHARACTERS_PER_MS = 256;
/** A child that has left the process group could hold the pipes open for good. */
const LAST_OUTPUT_MS = 2000;

/** The listener is never called before this returns. */
export function startProbe(program: Program, listener: ProbeListener, account?: Ids): Probe {
  let child: ChildProcess | undefined;
  let killGroup = (): void => {};
  let isOver = false;
  let errors = "";
  const kill = (): void => {
    isOver = true;
    killGroup();
    child?.stdout?.destroy();
    child?.stderr?.destroy();
  };
  const end = (how: Omit<ProbeEnd, "errors">): void => {
    if (isOver) return;
    kill();
    listener.ended({ ...how, errors: errors.trim() });
  };
  const failToStart = (error: unknown): void => end({ failure: `could not be run: ${messageOf(error)}` });

  try {
    child = spawnInGroup(program, account).on("error", failToStart);
    if (child.pid !== undefined) killGroup = guardGroup(child.pid);
  } catch (error) {
    queueMicrotask(() => failToStart(error));
  }
  // It need not read its input.
  child?.stdin?.on("error", () => {}).end(encodeBytes(program.input ?? ""));
  readSlowly(child?.stdout, (text) => isOver || listener.output(text));
  readSlowly(child?.stderr, (text) => {
    errors = (errors + text).slice(-KEPT_ERROR_CHARACTERS);
  });
  child?.on("close", (status, signal) => end(endingOf(status, signal)));
  child?.on("exit", (status, signal) => {
    killGroup();
    setTimeout(() => end(endingOf(status, signal)), LAST_OUTPUT_MS).unref();
  });
  return { kill, hangUp: () => void child?.kill("SIGHUP") };
}

function spawnInGroup(
  { executable, args, environment, folder, input }: Program,
  account: Ids | undefined,
): ChildProcess {
  return spawn(executable, args, {
    cwd: folder,
    env: { ...process.env, ...environment },
    uid: account?.uid,
    gid: account?.gid,
    detached: true,
    stdio: [input === undefined ? "ignore" : "pipe", "pipe", "pipe"],
  });
}

/** The guard kills the group when its input closes, which the kernel sees to even if the agent is killed outright. */
function guardGroup(leader: number): () => void {
  const script = `read -r _; kill -s KILL -- -${leader}`;
  const guard = spawn("/bin/sh", ["-c", script], { detached: true, stdio: ["pipe", "ignore", "ignore"] });
  // It must not run unguarded, but may have ended already.
  guard.on("error", () => attempt(() => process.kill(-leader, "SIGKILL")));
  return () => void guard.stdin?.destroy();
}

function readSlowly(stream: Readable | null | undefined, take: (text: string) => unknown): void {
  stream?.setEncoding("utf8").on("data", (text: string) => {
    take(text);
    stream.pause();
    setTimeout(() => stream.resume(), text.length / CHARACTERS_PER_MS);
  });
}

function endingOf(status: number | null, signal: string | null): Omit<ProbeEnd, "errors"> {
  if (status === null) return { failure: `was ended by ${signal}` };
  return status === 0 ? { status } : { status, failure: `ended with status ${status}` };
}

/** An agent that is root runs cron jobs as the pool's account, as HTCondor does. Without one, they run as the agent. */
export function probeAccountOf(config: Config): Ids | undefined {
  if (ownUid() !== 0 || isPersonalPool(config)) return undefined;
  const [, uid, gid] = /^(\d+)\.(\d+)$/.exec(config.string("CONDOR_IDS")) ?? [];
  return uid === undefined ? accountByName("condor") : { uid: Number(uid), gid: Number(gid) };
}
