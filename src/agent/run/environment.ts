import type { ClassAd } from "../../languages/classad/index.ts";
import { environmentOf } from "../../languages/submit/job-environment.ts";
import { assignedGpusOf } from "./gpus.ts";
import { JOB_AD_FILE, MACHINE_AD_FILE } from "./scratch.ts";
import type { Settings } from "./settings.ts";

const SCRATCH_VARIABLES = [
  "_CONDOR_SCRATCH_DIR",
  "TMPDIR",
  "TMP",
  "TEMP",
  "APPTAINER_CACHEDIR",
  "SINGULARITY_CACHEDIR",
];
/** Some runtimes take an empty list to mean all devices, so this names one that no machine has. */
const NO_SUCH_GPU = "10000";

interface Surroundings {
  readonly slot: ClassAd;
  readonly settings: Settings;
  readonly home: string;
  readonly scratch: string;
  readonly workingFolder: string;
  /** The name of an account that the machine's user database lacks. */
  readonly guestName?: string;
}

const clusterVariables = new WeakMap<ClassAd, ReadonlyMap<string, string>>();

/** Each layer overrides those before it: defaults, the site's variables, the job's, and facts about the run. */
export function buildEnvironment(job: ClassAd, surroundings: Surroundings): string[] {
  const { slot, settings, home, scratch, workingFolder, guestName } = surroundings;
  const variables = new Map<string, string>();

  const cpus = String(Math.max(1, Math.floor(slot.number("Cpus") ?? 1)));
  for (const name of settings.threadVariables) variables.set(name, cpus);
  if (settings.setsHome) variables.set("HOME", home);
  if (guestName) for (const name of ["USER", "LOGNAME"]) variables.set(name, guestName);

  for (const [name, value] of settings.environment) variables.set(name, value);
  for (const [name, value] of requestedVariables(job)) variables.set(name, value);

  for (const name of SCRATCH_VARIABLES) variables.set(name, scratch);
  if (settings.isLocal) variables.set("CONDOR_ID", `${job.number("ClusterId")}.${job.number("ProcId")}`);
  variables.set("BATCH_SYSTEM", "HTCondor");
  variables.set("_CONDOR_SLOT", slotNameOf(slot));
  variables.set("_CONDOR_JOB_IWD", workingFolder);
  variables.set("_CONDOR_JOB_AD", `${scratch}/${JOB_AD_FILE}`);
  variables.set("_CONDOR_MACHINE_AD", `${scratch}/${MACHINE_AD_FILE}`);
  if (settings.wrapper) variables.set("_CONDOR_WRAPPER_ERROR_FILE", wrapperErrorFileIn(scratch));
  for (const [name, value] of [...assetVariables(slot), ...gpuVariables(slot)]) variables.set(name, value);

  return Array.from(variables, ([name, value]) => `${name}=${value}`);
}

export function wrapperErrorFileIn(scratch: string): string {
  return `${scratch}/.job_wrapper_failure`;
}

/** With `getenv` there are kilobytes of these, and a cluster's jobs nearly always share them. */
function requestedVariables(job: ClassAd): ReadonlyMap<string, string> {
  const { parent } = job;
  const isShared = (name: string): boolean => !job.hasOwn(name) && (job.get(name)?.kind ?? "literal") === "literal";
  if (!parent || !["Environment", "Env", "EnvDelim"].every(isShared)) return environmentOf(job);
  const variables = clusterVariables.get(parent) ?? environmentOf(job);
  clusterVariables.set(parent, variables);
  return variables;
}

function slotNameOf(slot: ClassAd): string {
  return /^[^@]+(?=@)/.exec(slot.string("Name") ?? "")?.[0] ?? `slot${slot.number("SlotID") ?? 1}`;
}

/** Tells the job which ones it has of each resource that is handed out by id. */
function assetVariables(slot: ClassAd): [string, string][] {
  return (slot.string("MachineResources")?.split(" ") ?? []).flatMap((name): [string, string][] => {
    const ids = slot.string(`Assigned${name}`);
    return ids && slot.number(name) !== 0 ? [[`_CONDOR_Assigned${name}`, ids]] : [];
  });
}

/** Where the pool hands out GPUs, a job sees only its own. */
function gpuVariables(slot: ClassAd): [string, string][] {
  const assigned = assignedGpusOf(slot);
  if (!assigned) return [];
  const devices = assigned.map((id) => id.replace(/^(CUDA|OCL)(?=\d+$)/, "")).join(",");
  return [
    ["_CONDOR_AssignedGPUs", assigned.join(",") || NO_SUCH_GPU],
    ["CUDA_VISIBLE_DEVICES", devices || NO_SUCH_GPU],
    ["GPU_DEVICE_ORDINAL", devices || NO_SUCH_GPU],
    ["NVIDIA_VISIBLE_DEVICES", devices || "none"],
  ];
}
