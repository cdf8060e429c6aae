import { dirname, isAbsolute } from "node:path";
import { HoldCode } from "../../../core/queue/outcome.ts";
import { splitArguments } from "../../../languages/submit/quoting.ts";
import { installedGpus } from "../../run/confinement.ts";
import { holdFor } from "../../run/failures.ts";
import type { Limits } from "../cgroups/cgroup.ts";
import type { ContainerLaunch, Credentials } from "../shim/shims.ts";
import {
  type Apptainer,
  agentVariables,
  type ContainerSettings,
  csvField,
  type Enclosure,
  type Engine,
  HOST_INSIDE,
  type Match,
  mountOptions,
  numberFor,
  textFor,
} from "./runtime.ts";

/** What `apptainer run` starts. */
export const RUN_SCRIPT = "/.singularity.d/runscript";

const PREFIXES = ["APPTAINER", "SINGULARITY"];
const FOR_PULLS = /^((https?|no)_proxy|SSL_CERT_(FILE|DIR))$/i;
const PULL_OPTION = /^--(no-?https$|authfile=|docker-host=)/;
const FROM_JOB = /^(_CONDOR_.*|(APPTAINER|SINGULARITY)(ENV_.*|_DOCKER_(USERNAME|PASSWORD)))$/;

export function apptainerCommand(runtime: Apptainer, enclosure: Enclosure, settings: ContainerSettings): string[] {
  const { image, mounts, meetingPlace, gpus, options } = enclosure;
  return [
    runtime.program,
    ...settings.verbosity,
    "exec",
    "--contain",
    "--ipc",
    "--cleanenv",
    "--no-home",
    "--pwd=/",
    `--workdir=${meetingPlace}`,
    ...(runtime.hidesProcesses ? ["--pid"] : []),
    ...(runtime.sif === "unpacked" ? ["--unsquash"] : []),
    ...(gpus.length > 0 ? [settings.addsRocm ? "--rocm" : "--nv"] : []),
    ...mountOptions(runtime, mounts),
    ...options,
    image,
    HOST_INSIDE,
    "host",
    meetingPlace,
  ];
}

export function apptainerOptions(match: Match, settings: ContainerSettings): string[] {
  const binds = textFor(settings.binds, match).match(/[^\s,]+/g) ?? [];
  return [
    ...binds.map((bind) => `--bind=${bind}`),
    ...apptainerNetworkOptions(match.job.string("DockerNetworkType")),
    ...splitArguments(textFor(settings.apptainerOptions, match)),
  ];
}

function apptainerNetworkOptions(wanted: string | undefined): string[] {
  if (!wanted || wanted === "host" || wanted === "bridge") return [];
  if (wanted === "none") return ["--net", "--network=none"];
  const reason = `Apptainer has no network "${wanted}". To fix: set docker_network_type to host or none, or use universe = docker`;
  throw holdFor(HoldCode.singularityFailed, 0, reason);
}

/**
 * Apptainer hands its proxy variables on to the container, and a wrapper would see them too. So where the agent has
 * any, a process of its own fetches the image, and the job's container starts from the file.
 */
export function separatePull(
  { program }: Apptainer,
  { image, meetingPlace, options }: Enclosure,
  environment: readonly string[],
): { readonly file: string; readonly pull: ContainerLaunch["pull"] } | undefined {
  const variables = agentVariables(FOR_PULLS);
  if (isAbsolute(image) || variables.length === 0) return undefined;
  const file = `${meetingPlace}/image.sif`;
  const passed = options.filter((option) => PULL_OPTION.test(option));
  const command = [program, "--silent", "pull", "--force", ...passed, file, image];
  return { file, pull: { command, environment: [...environment, ...variables] } };
}

/** Apptainer takes options from its environment too, so it gets only a few of the job's variables. */
export function apptainerEnvironment(
  { program }: Pick<Apptainer, "program">,
  meetingPlace: string,
  jobVariables: readonly string[],
  { runtimeVariables }: ContainerSettings,
): string[] {
  const isPassed = (name: string): boolean => FROM_JOB.test(name) || runtimeVariables.includes(name);
  return [
    `PATH=${helperPathOf(program)}`,
    ...PREFIXES.flatMap((prefix) => [`${prefix}_CACHEDIR=${meetingPlace}`, `${prefix}_TMPDIR=${meetingPlace}`]),
    ...jobVariables.filter((variable) => isPassed(variable.slice(0, variable.indexOf("=")))),
  ];
}

/** An installation outside /usr has mksquashfs and its kin beside it. */
export function helperPathOf(program: string): string {
  return `${dirname(program)}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin`;
}

// Docker and Podman, whose command lines are nearly the same.

const SHARES_PER_CPU = 100;
/** Docker refuses a lower limit. */
const MIN_MEMORY_KIB = 6 * 1024;
/** The variables by which a client finds its programs, its settings, its store and its daemon. */
const FOR_CLIENT =
  /^(PATH|LD_LIBRARY_PATH|HOME|USER|LOGNAME|TMPDIR|DBUS_SESSION_BUS_ADDRESS|(XDG|DOCKER|PODMAN|_?CONTAINERS?|STORAGE)_.*)$/;

export interface ClaimedRun {
  /** The container's. */
  readonly name: string;
  /** Absent if the job runs as the agent does. */
  readonly credentials: Credentials | undefined;
  readonly limits: Pick<Limits, "memoryKiB" | "deniesSwap" | "cpus" | "processes">;
}

export function engineCommand(engine: Engine, enclosure: Enclosure, claimed: ClaimedRun): string[] {
  return [
    engine.program,
    "run",
    "--rm",
    "--pull=never",
    `--name=${claimed.name}`,
    `--label=${engine.label}`,
    "--log-driver=none",
    "--no-healthcheck",
    "--workdir=/",
    `--entrypoint=${HOST_INSIDE}`,
    // SELinux would deny the container the job's folder and streams.
    "--security-opt=no-new-privileges",
    "--security-opt=label=disable",
    ...(engine.kind === "podman" ? ["--env-host=false", "--http-proxy=false"] : []),
    ...identityOptions(engine, claimed.credentials),
    ...(engine.makesCgroups ? limitOptions(claimed.limits) : ["--cgroups=disabled"]),
    ...gpuOptions(engine, enclosure.gpus),
    ...mountOptions(engine, enclosure.mounts),
    ...enclosure.options,
    enclosure.image,
    "host",
    enclosure.meetingPlace,
  ];
}

export function removalCommand({ program }: Engine, name: string): string[] {
  return [program, "rm", "--force", "--volumes", name];
}

/** The image has been pulled by then, so the client needs no proxy. */
export function engineEnvironment(): string[] {
  return agentVariables(FOR_CLIENT);
}

export function engineOptions(match: Match, settings: ContainerSettings): string[] {
  const volumes = settings.volumes.filter(({ condition }) => condition === true || numberFor(condition, match));
  const sharedBytes = numberFor(settings.sharedMemoryBytes, match) ?? 0;
  return [
    ...(numberFor(settings.dropsCapabilities, match) === 0 ? [] : ["--cap-drop=all"]),
    ...volumes.map(({ spec }) => `--volume=${spec}`),
    ...(sharedBytes > 0 ? [`--shm-size=${Math.ceil(sharedBytes)}`] : []),
    ...engineNetworkOptions(match.job.string("DockerNetworkType"), settings.networks),
    ...settings.engineOptions,
  ];
}

function engineNetworkOptions(wanted: string | undefined, offered: readonly string[]): string[] {
  if (!wanted || wanted === "bridge") return [];
  const known = ["host", "none", ...offered];
  if (known.includes(wanted)) return [`--network=${wanted}`];
  const reason = `This machine has no network "${wanted}". To fix: set docker_network_type to ${known.join(" or ")}`;
  throw holdFor(HoldCode.invalidDockerImage, 0, reason);
}

function identityOptions({ kind }: Engine, credentials: Credentials | undefined): string[] {
  if (credentials) {
    return [`--user=${credentials.uid}:${credentials.gid}`, ...credentials.groups.map((id) => `--group-add=${id}`)];
  }
  return [`--user=${process.geteuid?.()}:${process.getegid?.()}`, ...(kind === "podman" ? ["--userns=keep-id"] : [])];
}

function limitOptions({ memoryKiB, deniesSwap, cpus, processes }: ClaimedRun["limits"]): string[] {
  const memory = memoryKiB && `${Math.max(MIN_MEMORY_KIB, memoryKiB)}k`;
  return [
    `--cpu-shares=${Math.ceil(SHARES_PER_CPU * cpus)}`,
    ...(memory ? [`--memory=${memory}`, `--memory-swap=${deniesSwap ? memory : -1}`] : []),
    ...(processes ? [`--pids-limit=${processes}`] : []),
  ];
}

function gpuOptions({ kind }: Engine, assigned: readonly string[]): string[] {
  // Where NVIDIA's runtime is the default, an image could ask for every GPU with this variable.
  if (assigned.length === 0) return ["--env=NVIDIA_VISIBLE_DEVICES=void"];
  const installed = installedGpus();
  const ids = assigned.map((id) => installed.find(({ uuid }) => uuid.startsWith(id))?.uuid ?? id.replace(/^CUDA/, ""));
  if (kind === "docker") return [`--gpus=${csvField(`device=${ids.join(",")}`)}`];
  return ["--env=NVIDIA_VISIBLE_DEVICES=void", ...ids.map((id) => `--device=nvidia.com/gpu=${id}`)];
}
