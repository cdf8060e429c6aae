import { constants } from "node:os";
import { resolve } from "node:path";
import { HoldCode } from "../../core/queue/outcome.ts";
import { type ClassAd, evaluate, toNumber } from "../../languages/classad/index.ts";
import { argumentsOf } from "../../languages/submit/job-arguments.ts";
import { jobOpenFilesLimit } from "../../os/open-files.ts";
import type { Inputs } from "../../transfer/sandbox-files.ts";
import { accessTo } from "../linux/cgroups/cgroup.ts";
import type { ContainerChoice } from "../linux/containers/choice.ts";
import { contain } from "../linux/containers/contain.ts";
import type { Launch } from "../linux/shim/launch.ts";
import { holdFor, holdingMistakes } from "./early-end.ts";
import { buildEnvironment, wrapperErrorFileIn } from "./environment.ts";
import type { Identity } from "./identity.ts";
import { privateFoldersOf } from "./private-folders.ts";
import type { JobNames, KillSignals, RunHeader } from "./run-record.ts";
import type { Settings } from "./settings.ts";

const NOTHING = "/dev/null";
const JOB_UMASK = 0o022;
const NICEST = 19;
const HIGHEST_SIGNAL = 64;
const SIGNALS = new Map(Object.entries(constants.signals));

/** A job, with its `$$()` filled in, and the circumstances in which it is to run. */
export interface Placement {
  readonly job: ClassAd;
  readonly slot: ClassAd;
  readonly settings: Settings;
  readonly identity: Identity;
  readonly container?: ContainerChoice;
}

/** Whether the job runs on copies of its files in its scratch folder, or on the files themselves. */
export function needsSandbox(job: ClassAd, settings: Settings): boolean {
  if (settings.isLocal) return false;
  const wish = job.string("ShouldTransferFiles")?.toUpperCase();
  if (wish !== "IF_NEEDED") return wish === "YES";
  // URLs are on no shared file system.
  if (job.has("WantTransferPluginMethods") || job.has("TransferPlugins")) return true;
  return job.string("FileSystemDomain")?.toLowerCase() !== settings.fileSystemDomain;
}

export function namesOf(job: ClassAd, container: ContainerChoice | undefined): JobNames {
  return {
    folder: job.string("Iwd") ?? "",
    executable: job.string("Cmd") ?? "",
    input: job.string("In") || NOTHING,
    output: job.string("Out") || NOTHING,
    error: job.string("Err") || NOTHING,
    container: container && { runtime: container.runtime.kind, image: container.image },
  };
}

export function killSignalsOf(job: ClassAd): KillSignals {
  const other = signalOf(job, "KillSig") ?? constants.signals.SIGTERM;
  return { remove: signalOf(job, "RemoveKillSig") ?? other, hold: signalOf(job, "HoldKillSig") ?? other, other };
}

/** A signal is given as a number, or as a name with or without its `SIG`. */
function signalOf(job: ClassAd, attribute: string): number | undefined {
  const value = job.evaluate(attribute);
  const name = typeof value === "string" ? value.toUpperCase().replace(/^(SIG)?/, "SIG") : "";
  const signal = SIGNALS.get(name) ?? (typeof value === "string" ? Number(value) : (toNumber(value) ?? 0));
  return Number.isInteger(signal) && signal > 0 && signal <= HIGHEST_SIGNAL ? signal : undefined;
}

/** `inputs` is what arrived in the sandbox, if the job has one. A container's image may have to be pulled first. */
export async function planLaunch(
  placement: Placement,
  header: RunHeader,
  inputs: Inputs | undefined,
  unwanted: { readonly signal: AbortSignal },
): Promise<Launch> {
  if (!inputs) refuseOverwrites(placement.job, header.names);
  const bare = planBareLaunch(placement, header, inputs);
  const { container } = placement;
  const launch = container
    ? await contain(bare, { ...placement, container, header, inputs, signal: unwanted.signal })
    : {
        ...bare,
        arguments: bare.wrapper ? [bare.wrapper.program, ...bare.arguments] : bare.arguments,
        privateFolders: privateFoldersOf(placement, bare, header.scratch.path),
      };
  const files = [launch.folder, launch.input, launch.output, launch.error, ...(launch.privateFolders?.folders ?? [])];
  refuseNuls(files, launch.arguments, launch.environment, launch.container?.command ?? []);
  return launch;
}

function planBareLaunch(placement: Placement, header: RunHeader, inputs: Inputs | undefined): Launch {
  const { job, slot, settings, identity } = placement;
  const scratch = header.scratch.path;
  const { names } = header;
  const folder = inputs ? scratch : names.folder;
  const executable = resolve("/", folder, inputs?.executable ?? names.executable);
  // A container has no home folder but the job's own.
  const home = placement.container ? scratch : identity.account.home;
  const guestName = identity.isUnlisted ? identity.account.name : undefined;
  const surroundings = { slot, settings, home, scratch, workingFolder: folder, guestName };
  return holdingMistakes(HoldCode.failedToCreateProcess, () => ({
    leaseSeconds: header.leaseSeconds,
    mark: header.mark,
    credentials: identity.credentials,
    niceness: nicenessOf(placement),
    umask: JOB_UMASK,
    coreBytes: job.number("CoreSize") ?? 0,
    openFiles: jobOpenFilesLimit(),
    streams: inputs ? "sandbox" : "shared",
    keepsOutput: inputs ? inputs.restored !== undefined : job.has("JobLastCheckpointTime"),
    stackBytes: job.number("StackSize") ?? 0,
    folder,
    input: inputs?.stdin ?? names.input,
    output: inputs?.stdout ?? names.output,
    error: inputs?.stderr ?? names.error,
    executable,
    arguments: [executable, ...argumentsOf(job)],
    environment: buildEnvironment(job, surroundings),
    cgroup: header.cgroup && accessTo(header.cgroup),
    wrapper: settings.wrapper ? { program: settings.wrapper, errorFile: wrapperErrorFileIn(scratch) } : undefined,
  }));
}

function nicenessOf({ job, slot, settings }: Placement): number {
  const wanted = settings.niceness && toNumber(evaluate(settings.niceness, job, slot));
  return Math.min(NICEST, Math.max(0, Math.trunc(wanted || 0)));
}

/** On a shared file system, opening a stream empties the user's own file. The shim guards the input and the executable. */
function refuseOverwrites(job: ClassAd, { folder, output, error }: JobNames): void {
  const streams = [output, error].filter((name) => name !== NOTHING).map((name) => resolve(folder, name));
  if (streams.length === 0) return;
  const logs = ["UserLog", "DAGManNodesLog"].flatMap((name) => job.string(name) || []);
  const others = [...logs, ...(job.string("TransferInput")?.split(",") ?? [])];
  const shared = others.find((name) => streams.includes(resolve(folder, name.trim())));
  if (shared === undefined) return;
  const role = logs.includes(shared) ? "the job's log" : "one of the job's input files";
  const reason = `Standard output or error would overwrite '${shared.trim()}', which is ${role}. To fix: give it a file of its own`;
  throw holdFor(HoldCode.unableToOpenOutput, constants.errno.EINVAL, reason);
}

function refuseNuls(...lists: (readonly string[])[]): void {
  if (!lists.some((texts) => texts.some((text) => text.includes("\0")))) return;
  const reason = "A file name, argument or environment variable of the job holds a NUL, which Linux cannot pass on";
  throw holdFor(HoldCode.failedToCreateProcess, constants.errno.EINVAL, reason);
}
