import { createHash } from "node:crypto";
import { existsSync, readdirSync, statSync } from "node:fs";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { type ClassAd, type Expr, evaluate, toNumber } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { holderOf } from "../../os/pid-file.ts";
import { supervisorPidFile } from "../../os/pool-account.ts";
import { figureIn, readKernelFile } from "../../os/system.ts";
import { childOf, type Limits } from "../linux/cgroups/cgroup.ts";
import { JobCgroups } from "../linux/cgroups/job-cgroups.ts";
import { prepareParent } from "../linux/cgroups/parent.ts";

/** The most that the kernel takes as a limit on processes. */
const MAX_PROCESSES = 2 ** 22;
const MAX_MEMORY_MIB = 2 ** 32;

/** What the configuration says about jobs' limits. */
export interface LimitSettings {
  readonly memory: "none" | "slot" | Expr;
  readonly deniesSwap: boolean;
  readonly holdsVictims: boolean;
  readonly processes: number | undefined;
  readonly hidesGpus: boolean;
}

/** One run's terms, which a reconfig does not change. */
export interface MemoryTerms {
  readonly requestMiB?: number;
  readonly slotMiB?: number;
  /** Absent for no limit. */
  readonly limitMiB?: number;
  readonly chargesSwap: boolean;
  /** Whether to hold a job that the kernel kills because the whole machine is out of memory. */
  readonly holdsVictims: boolean;
}

export function limitSettingsOf(config: Config): LimitSettings {
  const processes = config.integer("KUNTUR_JOB_MAX_PROCESSES", 20_000);
  return {
    memory: memoryPolicyOf(config),
    deniesSwap: config.boolean("DISABLE_SWAP_FOR_JOB", true),
    holdsVictims: config.boolean("STARTER_ALWAYS_HOLD_ON_OOM", true),
    processes: processes > 0 ? Math.min(processes, MAX_PROCESSES) : undefined,
    hidesGpus: config.boolean("STARTER_HIDE_GPU_DEVICES", true) && process.geteuid?.() === 0,
  };
}

function memoryPolicyOf(config: Config): LimitSettings["memory"] {
  const knob = "CGROUP_MEMORY_LIMIT_POLICY";
  const policy = config.string(knob).trim().toLowerCase() || "hard";
  if (policy === "hard") return "slot";
  if (policy === "none") return "none";
  const limit = policy === "custom" ? config.expr("CGROUP_HARD_MEMORY_LIMIT_EXPR") : undefined;
  if (limit) return limit;
  throw new UserError({
    code: "bad-knob",
    problem: `${knob} is "${policy}", ${policy === "custom" ? "but no limit is given" : "which is not a policy"}`,
    cure: "set it to hard or none, or to custom with a limit in MiB in CGROUP_HARD_MEMORY_LIMIT_EXPR",
    at: config.originOf(knob),
  });
}

export function memoryTermsOf(job: ClassAd, slot: ClassAd, settings: LimitSettings): MemoryTerms {
  const { memory, deniesSwap, holdsVictims } = settings;
  const slotMiB = sizeOf(slot.number("Memory"));
  const customMiB = typeof memory === "string" ? undefined : sizeOf(toNumber(evaluate(memory, slot, job)));
  const limitMiB = memory === "none" ? undefined : (customMiB ?? slotMiB);
  const requestMiB = sizeOf(job.number("RequestMemory", slot));
  return { requestMiB, slotMiB, limitMiB, chargesSwap: deniesSwap, holdsVictims };
}

function sizeOf(mebibytes: number | undefined): number | undefined {
  return mebibytes !== undefined && mebibytes > 0 ? Math.min(Math.ceil(mebibytes), MAX_MEMORY_MIB) : undefined;
}

export function cgroupLimitsOf({ limitMiB }: MemoryTerms, slot: ClassAd, settings: LimitSettings): Limits {
  const { deniesSwap, processes, hidesGpus } = settings;
  const assigned = hidesGpus ? assignedGpusOf(slot) : undefined;
  const hiddenGpus = assigned ? minorsToHide(assigned, installedGpus()) : [];
  return { memoryKiB: limitMiB && 1024 * limitMiB, deniesSwap, cpus: slot.number("Cpus") || 1, processes, hiddenGpus };
}

/** Finds out whether jobs can have cgroups, and says so in the log. */
export function openCgroups(config: Config, recordFolder: string, log: Log): JobCgroups | undefined {
  try {
    const name = baseNameOf(config, recordFolder);
    const parent = prepareParent(holderOf(supervisorPidFile(config)) ?? process.pid, hasNvidiaDriver());
    const cgroups = new JobCgroups(childOf(parent, name), log);
    const { version, folders } = cgroups.base;
    log.info({ version, ...folders }, "each job is measured and limited by a cgroup");
    return cgroups;
  } catch (error) {
    log.info({ why: messageOf(error) }, "jobs get no cgroups, so their memory is measured and limited by sampling");
    return undefined;
  }
}

/** Agents that share a cgroup each have a base of their own in it, which the next agent with those records finds. */
function baseNameOf(config: Config, recordFolder: string): string {
  const words = config.string("BASE_CGROUP").match(/[\w-]+/g);
  if (!words) throw new Error("BASE_CGROUP is empty");
  const { dev, ino } = statSync(recordFolder);
  const digest = createHash("sha256").update(`${recordFolder} ${dev} ${ino}`).digest("hex");
  return [...words, digest.slice(0, 12)].join("-");
}

const DRIVER_FOLDER = "/proc/driver/nvidia/gpus";

export interface Gpu {
  readonly uuid: string;
  /** The N of `/dev/nvidiaN`. */
  readonly minor: number;
}

/** Undefined if the pool does not hand out this machine's GPUs. */
export function assignedGpusOf(slot: ClassAd): string[] | undefined {
  // A dynamic slot without GPUs can inherit the list of the slot that it was carved from.
  const assigned = slot.number("GPUs") === 0 ? [] : (slot.string("AssignedGPUs")?.match(/[^\s,]+/g) ?? []);
  return assigned.length > 0 || slot.number("TotalGPUs") ? assigned : undefined;
}

function hasNvidiaDriver(): boolean {
  return existsSync(DRIVER_FOLDER);
}

export function installedGpus(): Gpu[] {
  return (hasNvidiaDriver() ? readdirSync(DRIVER_FOLDER) : []).flatMap((address) => {
    const text = readKernelFile(`${DRIVER_FOLDER}/${address}/information`);
    const [uuid, minor] = [/^GPU UUID:\s*(\S+)/m.exec(text)?.[1], figureIn(text, "Device Minor")];
    return uuid === undefined || minor === undefined ? [] : { uuid, minor };
  });
}

/** None, if an assigned id is not the beginning of a GPU's UUID: `CUDA0` or a MIG instance could be any of them. */
export function minorsToHide(assigned: readonly string[], installed: readonly Gpu[]): number[] {
  const isNamed = (id: string, { uuid }: Gpu): boolean => uuid.toLowerCase().startsWith(id.toLowerCase());
  if (!assigned.every((id) => installed.some((gpu) => isNamed(id, gpu)))) return [];
  return installed.filter((gpu) => !assigned.some((id) => isNamed(id, gpu))).map(({ minor }) => minor);
}
