import { dirname, isAbsolute } from "node:path";
import { HoldCode } from "../../../core/queue/outcome.ts";
import { splitArguments } from "../../../languages/submit/quoting.ts";
import { holdFor } from "../../run/failures.ts";
import type { ContainerLaunch } from "../shim/shims.ts";
import {
  type Apptainer,
  agentVariables,
  type ContainerSettings,
  type Enclosure,
  HOST_INSIDE,
  type Match,
  mountOptions,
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
    ...networkOptions(match.job.string("DockerNetworkType")),
    ...splitArguments(textFor(settings.apptainerOptions, match)),
  ];
}

function networkOptions(wanted: string | undefined): string[] {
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
