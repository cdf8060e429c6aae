import { execFile } from "node:child_process";
import { totalmem } from "node:os";
import { systemCodeOf, UserError } from "../base/errors.ts";
import type { Account } from "../os/system.ts";

export interface SlurmJob {
  readonly id: string;
  readonly name: string;
  /** Absent for the local one. Each cluster counts its own ids. */
  readonly cluster: string | undefined;
  /** Such as `PENDING`. */
  readonly state: string;
  readonly reason: string;
  readonly submittedAtMs: number;
  readonly usedSeconds: number;
}

const TIME_LIMIT_MS = 120_000;
const LOG_LINES = 5;
/**
 * All that Slurm's commands get of this process's environment. sbatch copies its own into the job, where the pool's users
 * could read it. `--export=NONE` would not do: it has Slurm log in as the account, which may have no shell.
 */
const PASSED = /^(PATH|LD_LIBRARY_PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|SLURM_(CONF|CONF_SERVER|JWT)|SBATCH_\w+)$/;
/** These have no option that undoes them, and the factory needs sbatch to queue one job and return. */
const WITHHELD = /^SBATCH_(ARRAY_INX|WAIT)$/;

/** Slurm's commands and the pilots' logs, as one account has them. Each failure is a `UserError`. */
export class Slurm {
  /** Only root can name another account. */
  constructor(
    private readonly account?: Account,
    private readonly clusters: readonly string[] = [],
  ) {}

  /** The account's jobs. Slurm lists those that have ended for `MinJobAge`, by default five minutes. */
  async jobs(): Promise<SlurmJob[]> {
    const clusters = this.clusters.length > 0 ? this.clusters : [undefined];
    return (await Promise.all(clusters.map((cluster) => this.jobsOf(cluster)))).flat();
  }

  /** A cluster that is part of a federation may pass a job on to any other member. */
  private async jobsOf(cluster: string | undefined): Promise<SlurmJob[]> {
    const where = cluster === undefined ? "--federation" : `--clusters=${cluster}`;
    const options = ["--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%V|%M|%j|%r"];
    return (await this.run("squeue", [where, ...options])).split("\n").flatMap((line) => {
      const [id = "", state = "", submitted, used = "", name = "", ...reason] = line.split("|");
      const times = { submittedAtMs: 1000 * Number(submitted), usedSeconds: slurmSecondsIn(used) ?? 0 };
      return /^\d+$/.test(id) ? { id, name, cluster, state, reason: reason.join("|"), ...times } : [];
    });
  }

  /** Infinite if the job has no time limit. */
  async secondsLeft(id: string): Promise<number> {
    const text = (await this.run("squeue", ["--noheader", `--jobs=${id}`, "--format=%L"])).trim();
    const seconds = text === "UNLIMITED" ? Number.POSITIVE_INFINITY : slurmSecondsIn(text);
    if (seconds !== undefined) return seconds;
    throw new UserError({ code: "slurm-failed", problem: `squeue gives "${text}" as the time left to job ${id}` });
  }

  /** The script goes by standard input, so that it is in no file of ours. Returns the job's id. */
  async submit(options: readonly string[], script: string): Promise<string> {
    const named = options.flatMap((option, index) => {
      const list = options[index - 1] === "--export" ? option : /^--export=(.*)/s.exec(option)?.[1];
      return list?.split(",") ?? [];
    });
    // That is sbatch's own credential, so only a list of the others keeps it from the job.
    const limit = process.env.SLURM_JWT === undefined ? [] : ["--export=PATH,HOME,USER,LOGNAME"];
    return (await this.run("sbatch", [...limit, ...options, "--parsable"], script, named)).trim().replace(/;.*/, "");
  }

  /** Spares a job that has started in the meantime. */
  async cancelIfPending(jobs: readonly SlurmJob[]): Promise<void> {
    for (const cluster of new Set(jobs.map((job) => job.cluster))) {
      const ids = jobs.flatMap((job) => (job.cluster === cluster ? job.id : []));
      await this.run("scancel", [...(cluster ? [`--clusters=${cluster}`] : []), "--state=PENDING", ...ids]);
    }
  }

  async makeFolder(path: string): Promise<void> {
    await this.run("mkdir", ["-p", "--", path]);
  }

  async endOfLog(path: string): Promise<string> {
    return (await this.run("tail", ["-n", String(LOG_LINES), "--", path])).trim().slice(-2000);
  }

  /** `named` are further variables, which the site has asked to pass on. */
  private run(program: string, words: readonly string[], input = "", named: readonly string[] = []): Promise<string> {
    const { name, uid, gid, home } = this.account ?? {};
    const inherited = Object.entries(process.env).filter(
      ([variable]) => (PASSED.test(variable) || named.includes(variable)) && !WITHHELD.test(variable),
    );
    const identity = this.account && { HOME: home, USER: name, LOGNAME: name };
    const env = { ...Object.fromEntries(inherited), ...identity, SLURM_TIME_FORMAT: "%s" };
    const options = { env, uid, gid, cwd: "/", timeout: TIME_LIMIT_MS, maxBuffer: 2 ** 28 };
    return new Promise((resolve, reject) => {
      const child = execFile(program, words, options, (error, stdout, stderr) => {
        if (!error) return resolve(stdout);
        const isAbsent = systemCodeOf(error) === "ENOENT";
        const how = error.killed ? `took over ${TIME_LIMIT_MS / 1000} s` : `failed with ${error.signal ?? error.code}`;
        const problem = isAbsent ? `${program} is not on PATH` : stderr.trim() || `${program} ${how}`;
        const cure = isAbsent ? "run this on a machine that has Slurm's commands" : undefined;
        reject(new UserError({ code: "slurm-failed", problem, cure }));
      });
      child.stdin?.on("error", () => {}).end(input);
    });
  }
}

/** Reads `[[DAYS-]HOURS:]MINUTES:SECONDS`. */
export function slurmSecondsIn(text: string): number | undefined {
  const [, days = 0, hours = 0, minutes, seconds] = /^(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)$/.exec(text) ?? [];
  if (minutes === undefined) return undefined;
  return ((Number(days) * 24 + Number(hours)) * 60 + Number(minutes)) * 60 + Number(seconds);
}

/** What Slurm has given this job on this node. */
export interface Allocation {
  readonly jobId: string;
  readonly cpus: number;
  readonly memoryMiB: number;
  /** As CUDA names them: by index or by UUID. */
  readonly gpus: readonly string[];
}

export function allocationOf(env: NodeJS.ProcessEnv): Allocation {
  const [jobId, cpus] = [env.SLURM_JOB_ID, Number(env.SLURM_CPUS_ON_NODE)];
  if (!jobId || !(cpus >= 1)) {
    throw new UserError({
      code: "no-allocation",
      problem: "this is not inside a Slurm job: SLURM_JOB_ID or SLURM_CPUS_ON_NODE is missing",
      cure: "start it with sbatch, or let `kuntur pilots` do so",
    });
  }
  // A job without GPUs inherits whatever CUDA_VISIBLE_DEVICES its submitter had.
  const hasGpus = Number(env.SLURM_GPUS_ON_NODE) > 0 || env.SLURM_JOB_GPUS !== undefined;
  const gpus = (hasGpus && (env.CUDA_VISIBLE_DEVICES ?? env.SLURM_JOB_GPUS)?.match(/[\w/-]+/g)) || [];
  // Slurm names no amount where the job may have all the node's memory.
  const memoryMiB =
    Number(env.SLURM_MEM_PER_NODE) ||
    Number(env.SLURM_MEM_PER_CPU) * cpus ||
    Number(env.SLURM_MEM_PER_GPU) * gpus.length ||
    Math.floor(totalmem() / 2 ** 20);
  return { jobId, cpus, memoryMiB, gpus };
}

/** Infinite if there is no limit. Before Slurm 23.02 only the controller knows. */
export async function secondsLeftOf({ jobId }: Allocation, env: NodeJS.ProcessEnv): Promise<number> {
  const endSeconds = Number(env.SLURM_JOB_END_TIME);
  return endSeconds > 0 ? endSeconds - Date.now() / 1000 : new Slurm().secondsLeft(jobId);
}
