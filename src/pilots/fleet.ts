import { join, resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import { type Arguments, usageError } from "../client/command.ts";
import type { Config } from "../languages/config/index.ts";
import { parseSize } from "../languages/submit/job.ts";
import { kunturCommand } from "../os/node-program.ts";
import { ownAccount, ownUid, standsAlone } from "../os/pool-account.ts";
import { type Account, accountByName } from "../os/system.ts";
import { secondsOption, USUAL_IDLE_SECONDS } from "./options.ts";
import { type SiteOptions, siteOptionsOf } from "./sbatch-options.ts";

/** Pilots of one size, as the command line describes them. */
export interface Fleet extends Limits {
  readonly name: string;
  readonly managers: string;
  /** It is for a personal pool, whose address comes with each pilot's token. */
  readonly isPersonal: boolean;
  readonly cpus: number;
  readonly memoryMiB: number;
  readonly gpus: number;
  readonly gpuProperties: string;
  readonly diskMiB: number;
  readonly seconds: number;
  readonly idleSeconds: number;
  readonly drainSeconds: number | undefined;
  readonly scratch: string | undefined;
  readonly configFile: string | undefined;
  readonly partition: string | undefined;
  readonly sbatch: SiteOptions;
  /** Absent if it is the caller's own. */
  readonly account: Account | undefined;
  readonly program: readonly string[];
  readonly logFolder: string;
  readonly intervalMs: number;
}

const USUAL = { seconds: 4 * 3600, waitSeconds: 86_400, intervalSeconds: 30, memoryMiBPerCpu: 2048, diskMiB: 10_240 };

export function fleetOf(args: Arguments, config: Config): Fleet {
  const maxPilots = args.integer("max", 0);
  if (maxPilots === undefined) throw usageError("--max is missing", "say how many pilots there may be, as in --max 20");
  const [cpus, account] = [args.integer("cpus", 1) ?? 1, accountOf(args.value("user"))];
  const [seconds, drainSeconds] = [secondsOption(args, "time") ?? USUAL.seconds, secondsOption(args, "drain")];
  if ((drainSeconds ?? 0) >= seconds)
    throw usageError("--drain leaves no time for jobs", "make it shorter than --time");
  const intervalMs = 1000 * (secondsOption(args, "interval") ?? USUAL.intervalSeconds);
  const [program, configFile] = [args.value("program"), args.value("config")];
  const [gpus, sbatch] = [args.integer("gpus", 0) ?? 0, siteOptionsOf(args.operands, process.env)];
  return {
    name: nameOf(args.value("name") ?? "slurm"),
    managers: args.value("pool") ?? config.list("COLLECTOR_HOST").join(","),
    isPersonal: !args.has("pool") && standsAlone(config),
    cpus,
    memoryMiB: memoryOf(args, sbatch, { cpu: cpus, gpu: gpus }),
    gpus,
    gpuProperties: args.value("gpu-properties") ?? "[]",
    diskMiB: mebibytesOf(args, "disk") ?? USUAL.diskMiB,
    seconds,
    idleSeconds: secondsOption(args, "idle") ?? USUAL_IDLE_SECONDS,
    drainSeconds,
    scratch: args.value("scratch"),
    configFile: configFile && resolve(configFile),
    partition: args.value("partition"),
    sbatch,
    account,
    program: program ? [program] : kunturCommand(),
    logFolder: resolve(args.value("logs") ?? join((account ?? ownAccount()).home, "kuntur-pilots")),
    maxPilots,
    longestWaitMs: 1000 * (secondsOption(args, "wait") ?? USUAL.waitSeconds),
    intervalMs,
    firstPauseMs: 2 * intervalMs,
  };
}

function nameOf(name: string): string {
  if (/^[a-z\d][a-z\d-]{0,39}$/.test(name)) return name;
  throw usageError(
    `--name cannot be "${name}"`,
    "it goes into host names: use up to 40 small letters, digits and dashes",
  );
}

function mebibytesOf(args: Arguments, option: string): number | undefined {
  const text = args.value(option);
  if (text === undefined) return undefined;
  const mebibytes = parseSize(text, 2 ** 20) ?? 0;
  if (mebibytes >= 1) return mebibytes;
  throw usageError(`--${option} cannot be "${text}"`, "give a size, such as 512M or 64G");
}

function memoryOf(args: Arguments, { memory }: SiteOptions, counts: { cpu: number; gpu: number }): number {
  if (!memory) return mebibytesOf(args, "memory") ?? counts.cpu * USUAL.memoryMiBPerCpu;
  if (args.has("memory")) throw usageError(`--memory and --mem-per-${memory.per} exclude each other`, "leave one out");
  if (counts[memory.per] === 0) throw usageError("--mem-per-gpu gives a pilot without GPUs no memory", "add --gpus");
  return counts[memory.per] * memory.mebibytes;
}

function accountOf(name: string | undefined): Account | undefined {
  const account = name === undefined ? ownAccount() : accountByName(name);
  const refusal = (problem: string, cure: string): UserError => new UserError({ code: "bad-account", problem, cure });
  if (!account) throw refusal(`there is no account named "${name}"`, "give --user one that may submit to Slurm");
  if (account.uid === 0) throw refusal("pilots do not run as root", "name an ordinary account with --user");
  if (account.uid === ownUid()) return undefined;
  if (ownUid() !== 0) throw refusal(`only root can submit pilots as ${name}`, "leave out --user");
  return account;
}

/** A pilot as the batch system and the pool see it. */
export interface Sighting {
  readonly name: string;
  /** The batch system's. */
  readonly id: string;
  readonly submittedAtMs: number;
  /** `starting` has its allocation, but no slots in the pool. `failed` has ended without having been of use. */
  readonly phase: "pending" | "starting" | "joined" | "ended" | "failed";
}

interface Limits {
  readonly maxPilots: number;
  /** A pilot that has been pending for this long is replaced, since its token would not outlast it. */
  readonly longestWaitMs: number;
  readonly firstPauseMs: number;
}

/** Failures since a pilot last joined. */
export interface Trouble {
  readonly failures: number;
  /** On the monotonic clock. */
  readonly lastAtMs: number;
  /** Of the last one. */
  readonly stage: "submitting" | "running";
}

export interface Situation {
  readonly pilots: readonly Sighting[];
  /** How many pilots the waiting jobs would fill. */
  readonly wanted: number;
  /** False if an access point did not answer, so that more may be wanted. */
  readonly sawAllJobs: boolean;
  readonly trouble: Trouble | undefined;
  /** The time of day, in which the batch system says when a pilot was submitted. */
  readonly nowMs: number;
  readonly monotonicMs: number;
}

export interface Plan {
  readonly submit: number;
  readonly cancel: readonly Sighting[];
}

const MAX_PAUSE_MS = 1_800_000;

export function planPilots(
  { pilots, wanted, sawAllJobs, trouble, nowMs, monotonicMs }: Situation,
  limits: Limits,
): Plan {
  const inPhase = (phase: Sighting["phase"]): Sighting[] => pilots.filter((pilot) => pilot.phase === phase);
  const isStale = ({ submittedAtMs }: Sighting): boolean => nowMs - submittedAtMs >= limits.longestWaitMs;
  // The oldest are the nearest to their start, so the newest are cancelled first.
  const queued = inPhase("pending").sort((a, b) => a.submittedAtMs - b.submittedAtMs);
  const pending = queued.filter((pilot) => !isStale(pilot));
  const starting = inPhase("starting").length;
  const room = Math.max(0, limits.maxPilots - inPhase("joined").length - starting);
  const needed = Math.max(0, Math.min(room, wanted - starting));
  const cancel = [...queued.filter(isStale), ...pending.slice(sawAllJobs ? needed : room)];
  const missing = Math.max(0, needed - pending.length);
  if (!trouble) return { submit: missing, cancel };
  // One pilot at a time finds out whether the trouble is over.
  const mayTry = monotonicMs >= retryAtMs(trouble, limits) && pending.length + starting === 0;
  return { submit: mayTry ? Math.min(1, missing) : 0, cancel };
}

export function afterFailure(trouble: Trouble | undefined, stage: Trouble["stage"], monotonicMs: number): Trouble {
  return { failures: (trouble?.failures ?? 0) + 1, lastAtMs: monotonicMs, stage };
}

export function retryAtMs({ failures, lastAtMs }: Trouble, { firstPauseMs }: Limits): number {
  return lastAtMs + Math.min(MAX_PAUSE_MS, firstPauseMs * 2 ** (failures - 1));
}
