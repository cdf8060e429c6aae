import { isAbsolute, join, normalize, relative, resolve } from "node:path";
import { z } from "zod";
import { HoldCode } from "../../../core/queue/outcome.ts";
import { ClassAd } from "../../../languages/classad/index.ts";
import type { Inputs } from "../../../transfer/sandbox-files.ts";
import { assignedGpusOf, cgroupLimitsOf, requestedFolders, siteFolders } from "../../run/confinement.ts";
import { EarlyEnd, holdFor, oneLine } from "../../run/failures.ts";
import type { RunHeader } from "../../run/run-record.ts";
import type { Placement } from "../../run/settings.ts";
import type { ContainerLaunch, Launch } from "../shim/shims.ts";
import { type Answer, ask } from "./ask.ts";
import {
  apptainerCommand,
  apptainerEnvironment,
  apptainerOptions,
  engineCommand,
  engineEnvironment,
  engineOptions,
  RUN_SCRIPT,
  removalCommand,
  separatePull,
} from "./commands.ts";
import {
  type Apptainer,
  type ContainerChoice,
  type Enclosure,
  type Engine,
  locateImage,
  type Mount,
} from "./runtime.ts";

const MEETING_PLACE = ".kuntur-container";
const ALWAYS_PRIVATE = ["/tmp", "/var/tmp", "/dev/shm"];

/** A job that is ready to run but for its container. */
export interface Containing extends Placement {
  readonly container: ContainerChoice;
  readonly header: RunHeader;
  readonly inputs: Inputs | undefined;
  /** Aborts when the run is no longer wanted. */
  readonly signal: AbortSignal;
}

interface Layout extends Omit<Enclosure, "image" | "options"> {
  /** The working folder, as the job sees it. */
  readonly ownFolder: string;
  /** Where the job starts. `remote_initialdir` is a path inside the container, and mounts nothing. */
  readonly folder: string;
  /** The job's executable, if it names one, and its arguments. */
  readonly executable: string;
  readonly args: readonly string[];
}

/** Makes the launch of a bare job into one that runs it in its container. */
export async function contain(launch: Launch, given: Containing): Promise<Launch> {
  const { hidesProcesses, deniesNetwork } = given.header.restrictions ?? {};
  const containing = deniesNetwork
    ? { ...given, job: ClassAd.fromRecord({ DockerNetworkType: "none" }, given.job) }
    : given;
  if (containing.identity.account.uid === 0) {
    const reason = "Containers do not run as root. To fix: submit as an ordinary user";
    throw holdFor(HoldCode.failedToAccessUserAccount, 0, reason);
  }
  const { runtime } = containing.container;
  const layout = layOut(launch, containing);
  const moved = { ...launch, environment: [...launch.environment, ...movedVariables(launch, layout, containing)] };
  return runtime.kind === "apptainer"
    ? inApptainer(hidesProcesses ? { ...runtime, hidesProcesses } : runtime, moved, layout, containing)
    : inEngine(runtime, moved, layout, containing);
}

/** Each folder keeps its own path too, so that a path in the job's arguments or variables holds inside. */
function layOut(launch: Launch, containing: Containing): Layout {
  const { job, slot, header, inputs } = containing;
  const scratch = header.scratch.path;
  const target = targetFolderOf(containing);
  const isOwnProgram = inputs ? inputs.executable !== undefined : job.boolean("TransferExecutable") !== false;
  const executable = isOwnProgram && header.names.executable ? launch.executable : header.names.executable;
  const meetingPlace = join(scratch, MEETING_PLACE);
  const mounts: Mount[] = [
    ...privateFoldersIn(containing).map((inside, index) => ({ outside: `${meetingPlace}/folder-${index}`, inside })),
    ...[...new Set([scratch, launch.folder])].map((path) => ({ outside: path, inside: path })),
  ];
  if (target && target !== launch.folder) mounts.push({ outside: launch.folder, inside: target });
  if (isOwnProgram && executable && relative(launch.folder, executable).startsWith("../")) {
    mounts.push({ outside: executable, inside: executable, isReadOnly: true });
  }
  const ownFolder = target ?? launch.folder;
  return {
    mounts,
    meetingPlace,
    gpus: assignedGpusOf(slot) ?? [],
    ownFolder,
    folder: launch.remoteFolder ? resolve(ownFolder, job.string("RemoteIwd") ?? "") : ownFolder,
    executable,
    args: launch.arguments.slice(1),
  };
}

function privateFoldersIn(placement: Placement): string[] {
  const folders = new Set([...siteFolders(placement), ...requestedFolders(placement.job)]);
  return [...folders].filter((folder) => !ALWAYS_PRIVATE.includes(folder)).sort();
}

function targetFolderOf({ job, settings, container }: Containing): string | undefined {
  const sites = container.runtime.kind === "apptainer" && settings.containers.targetFolder;
  const written = sites || job.string("ContainerTargetDir");
  if (!written) return undefined;
  const folder = normalize(written).replace(/\/$/, "");
  if (isAbsolute(folder)) return folder;
  const reason = `The job's folder cannot be mounted at "${written}". To fix: set container_target_dir to a path such as /srv`;
  throw holdFor(HoldCode.failedToCreateProcess, 0, reason);
}

/** These override the job's, and tell it of its folder under the name that it asked for. */
function movedVariables(launch: Launch, { folder, ownFolder }: Layout, { inputs }: Containing): string[] {
  if (ownFolder === launch.folder) return [];
  return [`_CONDOR_JOB_IWD=${folder}`, ...(inputs ? [`_CONDOR_SCRATCH_DIR=${ownFolder}`] : [])];
}

function inApptainer(runtime: Apptainer, launch: Launch, layout: Layout, containing: Containing): Launch {
  const { job, inputs, settings, container } = containing;
  const image = locateImage(container.image, job, launch.folder, inputs !== undefined);
  const options = apptainerOptions(containing, settings.containers);
  const variables = apptainerEnvironment(runtime, layout.meetingPlace, launch.environment, settings.containers);
  const { file = image, pull } = separatePull(runtime, { ...layout, image, options }, variables) ?? {};
  const command = apptainerCommand(runtime, { ...layout, image: file, options }, settings.containers);
  const { wrapper } = launch;
  // The run script of an image that came from a registry would otherwise hand its arguments to the shell's eval.
  const environment = layout.executable ? launch.environment : [...launch.environment, "SINGULARITY_NO_EVAL=1"];
  return enclosed({ ...launch, environment }, [layout.executable || RUN_SCRIPT, ...layout.args], {
    ...layout,
    command: wrapper ? [wrapper.program, ...command] : command,
    environment: variables,
    pull,
  });
}

async function inEngine(engine: Engine, launch: Launch, layout: Layout, containing: Containing): Promise<Launch> {
  const { job, slot, settings, header, container, signal } = containing;
  const options = engineOptions(containing, settings.containers);
  const alwaysPulls = job.string("DockerPullPolicy")?.toLowerCase() === "always";
  const image = await obtainImage(engine, container.image, alwaysPulls, signal);
  const name = `kuntur-${job.number("ClusterId") ?? 0}.${job.number("ProcId") ?? 0}-${header.mark}`;
  const claimed = {
    name,
    credentials: launch.credentials,
    limits: cgroupLimitsOf(header.memory, slot, settings.limits),
  };
  const environment = [...launch.environment, ...renumberedGpus(layout.gpus)];
  return enclosed({ ...launch, environment, wrapper: undefined }, commandIn(image, layout, job), {
    ...layout,
    command: engineCommand(engine, { ...layout, image: image.id, options }, claimed),
    removal: removalCommand(engine, name),
    environment: engineEnvironment(),
    runsAsAgent: true,
    limitsMemory: engine.makesCgroups && header.memory.limitMiB !== undefined,
  });
}

/** An engine's container has only the job's GPUs, and counts them from 0. */
function renumberedGpus(gpus: readonly string[]): string[] {
  return gpus.some((id) => /^(CUDA)?\d+$/.test(id)) ? [`CUDA_VISIBLE_DEVICES=${[...gpus.keys()].join(",")}`] : [];
}

/** As `docker run IMAGE EXECUTABLE ARGUMENTS` would put it together. */
function commandIn(image: StoredImage, { executable, args }: Layout, job: ClassAd): string[] {
  const own = executable ? [executable, ...args] : [...args];
  if (executable && job.boolean("DockerOverrideEntrypoint")) return own;
  const words = [...image.entryPoint, ...(own.length > 0 ? own : image.defaultArguments)];
  if (words.length > 0) return words;
  throw holdFor(HoldCode.invalidDockerImage, 0, "The image has no entry point. To fix: give the job an executable");
}

function enclosed(launch: Launch, words: readonly string[], container: ContainerLaunch): Launch {
  return { ...launch, executable: words[0] ?? "", arguments: words, container };
}

const REFERENCE = /^[a-z\d][\w.:/@-]{0,511}$/i;
const ANSWER_MS = 120_000;

const words = z.array(z.string()).nullish();
const inspection = z.tuple([
  z.object({
    Id: z.string().regex(/^(sha256:)?[\da-f]+$/),
    Config: z.object({ Entrypoint: words, Cmd: words }).nullish(),
  }),
]);

interface StoredImage {
  readonly id: string;
  readonly entryPoint: readonly string[];
  readonly defaultArguments: readonly string[];
}

/** Pulls an image that the engine lacks. Throws an `EarlyEnd` if it cannot be had. */
async function obtainImage(
  engine: Engine,
  url: string,
  alwaysPulls: boolean,
  signal: AbortSignal,
): Promise<StoredImage> {
  const name = url.replace("docker://", "");
  const hold = (why: string): EarlyEnd =>
    holdFor(HoldCode.invalidDockerImage, 0, oneLine(`Cannot get the image ${name}: ${why}`));
  if (!REFERENCE.test(name)) throw hold("that is no image's name. To fix: write it as [REGISTRY/]NAME[:TAG]");
  const askBriefly = (...args: string[]): Promise<Answer> =>
    ask([engine.program, ...args], AbortSignal.any([signal, AbortSignal.timeout(ANSWER_MS)]));

  const stored = alwaysPulls ? undefined : await askBriefly("image", "inspect", name);
  if (stored?.isOk) return imageIn(stored.output);
  // Without the scheme Podman would take a name such as oci:/path for a file, and read it with the agent's rights.
  const pulled = await ask([engine.program, "pull", "--quiet", engine.kind === "podman" ? url : name], signal);
  const fresh = pulled.isOk ? await askBriefly("image", "inspect", name) : pulled;
  if (fresh.isOk) return imageIn(fresh.output);
  const health = await askBriefly("version");
  if (health.isOk) throw hold(fresh.problem);
  throw new EarlyEnd({ kind: "refused", reason: oneLine(`${engine.program} does not work: ${health.problem}`) });
}

function imageIn(output: string): StoredImage {
  const [{ Id, Config }] = inspection.parse(JSON.parse(output));
  return { id: Id, entryPoint: Config?.Entrypoint ?? [], defaultArguments: Config?.Cmd ?? [] };
}
