import { existsSync } from "node:fs";
import { basename, dirname } from "node:path";
import { attempt } from "../../../base/errors.ts";
import { isWritable, wordsIn, writeKernelFile } from "../../../os/system.ts";
import { statusOf } from "../shim/processes.ts";
import { type Cgroup, CONTROLLERS, type Controller, childNamesOf, childOf, create } from "./cgroup.ts";
import { ownCgroup } from "./membership.ts";

/** In v2, a cgroup whose children have limits may hold no process, so the pool's own move to a child of this name. */
const DAEMONS = "kuntur-daemons";
const MAX_SWEEPS = 10;

/**
 * The cgroup that the pool was started in, ready to have children with limits. Throws, saying why, if it cannot be.
 * `poolPid` is the process from which all of the pool's descend.
 * In v1 each controller costs a cgroup of its own, so that of devices is used only on a machine that `hasGpus`.
 */
export function prepareParent(poolPid: number, hasGpus: boolean): Cgroup {
  const v1 = ownCgroup("memory");
  if (v1) return v1Parent(requireWritable(v1.folder), hasGpus ? [...CONTROLLERS, "devices"] : CONTROLLERS);
  const v2 = ownCgroup("unified");
  if (!v2) throw new Error("no cgroup file system is mounted");
  const folder = requireWritable(basename(v2.folder) === DAEMONS ? dirname(v2.folder) : v2.folder);
  requireWritable(`${folder}/cgroup.procs`);
  if (!enabledIn(folder).includes("memory")) takeOver(folder, poolPid);
  const usable = CONTROLLERS.filter((name) => enabledIn(folder).includes(name));
  return { version: 2, folders: { ...Object.fromEntries(usable.map((name) => [name, folder])), memory: folder } };
}

function v1Parent(memory: string, controllers: readonly Controller[]): Cgroup {
  const usable = controllers.flatMap((name) => {
    const folder = ownCgroup(name)?.folder;
    return folder && isWritable(folder) ? [[name, folder]] : [];
  });
  return { version: 1, folders: { ...Object.fromEntries(usable), memory } };
}

function requireWritable(path: string): string {
  if (!isWritable(path)) throw new Error(`${path} is not writable`);
  return path;
}

function enabledIn(folder: string): string[] {
  return wordsIn(`${folder}/cgroup.subtree_control`);
}

/** The one change ever made to a cgroup that the agent did not create, and only if the pool has it to itself. */
function takeOver(folder: string, poolPid: number): void {
  const offered = wordsIn(`${folder}/cgroup.controllers`);
  if (!offered.includes("memory")) throw new Error(`${folder} is not given the memory controller`);
  const own: Cgroup = { version: 2, folders: { memory: folder } };
  const neighbour = childNamesOf(own).find((name) => name !== DAEMONS && name !== ".control");
  if (neighbour) throw new Error(`${folder} is shared with the cgroup ${neighbour}`);

  const daemons = childOf(own, DAEMONS);
  // Whatever is forked during one sweep is caught by the next.
  for (let sweeps = 0; sweeps < MAX_SWEEPS; sweeps++) {
    const members = wordsIn(`${folder}/cgroup.procs`).map(Number);
    if (members.length === 0) break;
    const stranger = members.find((pid) => isStranger(pid, poolPid));
    if (stranger !== undefined) throw new Error(`${folder} is shared with process ${stranger}`);
    create(daemons);
    for (const pid of members) attempt(() => writeKernelFile(`${daemons.folders.memory}/cgroup.procs`, pid), "ESRCH");
  }
  const changes = CONTROLLERS.filter((name) => offered.includes(name)).map((name) => `+${name}`);
  writeKernelFile(`${folder}/cgroup.subtree_control`, changes.join(" "));
}

function isStranger(pid: number, poolPid: number): boolean {
  let ancestor = pid;
  while (ancestor > 0 && ancestor !== poolPid) ancestor = statusOf(ancestor)?.parent ?? 0;
  // A process of another pid namespace is listed as 0. Any other that cannot be found has just ended.
  return ancestor !== poolPid && (pid === 0 || existsSync(`/proc/${pid}`));
}
