import { totalmem } from "node:os";
import { UserError } from "../../base/errors.ts";
import { Slurm } from "./slurm.ts";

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
