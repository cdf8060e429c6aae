// Folders such as /tmp of which each job has its own. native/shim/mounts.c makes them.
import { spawnSync } from "node:child_process";
import { isAbsolute, resolve } from "node:path";
import { getSystemErrorName } from "node:util";
import { HoldCode } from "../../core/queue/outcome.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { ownUid } from "../../os/pool-account.ts";
import { distFile } from "../../os/system.ts";
import { textFor } from "../linux/containers/runtime.ts";
import type { Launch, PrivateFolders } from "../linux/shim/shims.ts";
import { holdFor } from "./failures.ts";
import type { Placement } from "./launch-plan.ts";

const BACKING_FOLDER = ".kuntur-mounts";
const NAMES_OF_FILES = ["Iwd", "UserLog", "DAGManNodesLog", "x509userproxy", "ScitokensFile"];
/** Each costs the job a look at the file system, and a list may have thousands. */
const MAX_RELATIVE_NAMES = 32;
const WORD = /[^\s"'`=:,;<>|&()]+/g;

let tested: { readonly problem: string | undefined } | undefined;

/** Why this process cannot give jobs mounts of their own, if it cannot. */
export function mountsProblem(): string | undefined {
  tested ??= { problem: ownUid() === 0 ? testMounts() : "the agent is not root" };
  return tested.problem;
}

function testMounts(): string | undefined {
  const { status, signal, error } = spawnSync(distFile("kuntur-shim"), ["prepare-mounts"], { env: {} });
  if (status === 0) return undefined;
  return `the kernel refuses a mount namespace (${status ? getSystemErrorName(-status) : (error?.message ?? signal)})`;
}

/** Those that `mount_under_scratch` names. */
export function requestedFolders(job: ClassAd): string[] {
  const folders = job.string("MountUnderScratch")?.match(/[^\s,]+/g) ?? [];
  const bad = folders.find((folder) => !isAbsolute(folder) || resolve(folder) === "/");
  if (bad === undefined) return folders.map((folder) => resolve(folder));
  const reason = `mount_under_scratch has "${bad}". To fix: give the full path of a folder other than /`;
  throw holdFor(HoldCode.failedToCreateProcess, 0, reason);
}

/** Those that `MOUNT_UNDER_SCRATCH` names. */
export function siteFolders(placement: Placement): string[] {
  const folders = textFor(placement.settings.privateFolders, placement).match(/[^\s,]+/g) ?? [];
  return folders.filter((folder) => isAbsolute(folder) && resolve(folder) !== "/").map((folder) => resolve(folder));
}

/** For a job without a container. Holds one that asks for folders and cannot have them. */
export function privateFoldersOf(placement: Placement, launch: Launch, scratch: string): PrivateFolders | undefined {
  const { job, settings } = placement;
  const required = requestedFolders(job);
  const problem = settings.isLocal ? "the job runs on its access point" : mountsProblem();
  if (problem && required.length > 0) {
    const reason = `The folders of mount_under_scratch cannot be mounted, since ${problem}. To fix: remove that command`;
    throw holdFor(HoldCode.failedToCreateProcess, 0, reason);
  }
  if (problem) return undefined;
  const usual = [...siteFolders(placement), ...(settings.hasPrivateSharedMemory ? ["/dev/shm"] : [])];
  return {
    backing: `${scratch}/${BACKING_FOLDER}`,
    folders: [...new Set([...usual, ...required])].sort(),
    required,
    forbidsSetuid: required.some((folder) => !usual.includes(folder)),
    kept: [...new Set([scratch, ...pathsOf(job, launch, usual)])],
    mentioned: pathsMentionedIn(launch, usual, scratch),
  };
}

/** Such as the script that an interpreter is given, a folder for results, or a Python environment on the `PATH`. */
function pathsMentionedIn(launch: Launch, usual: readonly string[], scratch: string): string[] {
  const words = (texts: readonly string[]): string[] => texts.flatMap((text) => text.match(WORD) ?? []);
  const args = launch.arguments.slice(1);
  const variables = launch.environment.filter((text) => usual.some((folder) => text.includes(`${folder}/`)));
  const absolute = [...args, ...words([...args, ...variables])].filter((word) =>
    usual.some((folder) => word.startsWith(`${folder}/`)),
  );
  // These may lead there by a link. A sandbox has none.
  const relative = launch.folder === scratch ? [] : words(args).filter((word) => !/^[/-]/.test(word));
  const names = new Set([...absolute, ...relative.slice(0, MAX_RELATIVE_NAMES)]);
  return Array.from(names, (name) => resolve(launch.folder, name)).filter((path) => !path.startsWith(scratch));
}

/** The job's own files. */
function pathsOf(
  job: ClassAd,
  { folder, executable, input, output, error, wrapper, streams }: Launch,
  usual: readonly string[],
): string[] {
  const listed = ["TransferInput", "TransferOutput"]
    .flatMap((name) => job.string(name)?.split(",") ?? [])
    .map((name) => name.trim())
    .filter((name, index) => /^(\.\.)?\//.test(name) || (streams === "shared" && index < MAX_RELATIVE_NAMES));
  const named = [...NAMES_OF_FILES.flatMap((name) => job.string(name) ?? []), ...listed];
  const iwd = job.string("Iwd") ?? folder;
  const used = [folder, executable, input, output, error, wrapper?.program ?? folder];
  return [
    ...used.map((name) => resolve(folder, name)),
    // A job in a sandbox that was submitted from /tmp itself has no need of the machine's.
    ...named.map((name) => resolve(iwd, name)).filter((path) => !usual.includes(path) && !path.includes("\0")),
  ];
}
