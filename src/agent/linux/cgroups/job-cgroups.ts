import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { basename, dirname } from "node:path";
import { attempt, messageOf } from "../../../base/errors.ts";
import type { Log } from "../../../base/log.ts";
import { isWritable, wordsIn, writeKernelFile } from "../../../os/system.ts";
import { statusOf } from "../shim/processes.ts";
import {
  type Cgroup,
  CONTROLLERS,
  type Controller,
  chargedKiBOf,
  childNamesOf,
  childOf,
  create,
  hideGpus,
  killMembers,
  type Limits,
  openToChildren,
  parentOf,
  remove,
  removeIfEmpty,
  setLimits,
} from "./cgroup.ts";
import { ownCgroup } from "./membership.ts";

const SPARE_LIFE_MS = 1000;
/** What a job leaves behind, in /dev/shm say, stays charged to its cgroup, and must not burden the next one. */
const MAX_LEFT_BEHIND_KIB = 2048;

interface Spare {
  readonly cgroup: Cgroup;
  readonly sinceMs: number;
}

/**
 * Gives each job a cgroup below `base`, which exists only while it has children. Making and removing one costs more
 * than a short job does, so one that has just been returned serves the next job with the same limits.
 */
export class JobCgroups {
  private readonly limitsOf = new WeakMap<Cgroup, string>();
  private readonly spares: Spare[] = [];
  private hasBase = false;
  private timer: NodeJS.Timeout | undefined;

  /** Throws if no cgroup can be made there. */
  constructor(
    readonly base: Cgroup,
    private readonly log: Log,
  ) {
    try {
      remove(this.make({ memoryKiB: 1024, deniesSwap: true, cpus: 1, processes: 1, hiddenGpus: [] }));
    } finally {
      this.removeSpares(0);
    }
  }

  /** Undefined if the kernel refuses. */
  take(limits: Limits): Cgroup | undefined {
    const wanted = JSON.stringify(limits);
    const index = this.spares.findLastIndex(({ cgroup }) => this.limitsOf.get(cgroup) === wanted);
    if (index >= 0) return this.spares.splice(index, 1)[0]?.cgroup;
    try {
      const cgroup = this.make(limits);
      this.limitsOf.set(cgroup, wanted);
      return cgroup;
    } catch (error) {
      this.log.warn({ error: messageOf(error) }, "cannot make a cgroup, so a job's memory is limited by sampling");
      return undefined;
    }
  }

  owns(cgroup: Cgroup): boolean {
    return dirname(cgroup.folders.memory) === this.base.folders.memory;
  }

  /** `isReusable` says that the job ended by itself, so that its cgroup is empty and has seen no kill. */
  giveBack(cgroup: Cgroup, isReusable: boolean): void {
    if (isReusable && this.limitsOf.has(cgroup) && chargedKiBOf(cgroup) <= MAX_LEFT_BEHIND_KIB) {
      this.spares.push({ cgroup, sinceMs: performance.now() });
    } else {
      discard(cgroup, this.log);
    }
    this.sweepSoon();
  }

  /** Removes what an earlier agent left, except the cgroups of the runs that were adopted. */
  removeStrays(adopted: readonly Cgroup[]): void {
    const kept = new Set(adopted.map(({ folders }) => basename(folders.memory)));
    for (const name of childNamesOf(this.base)) if (!kept.has(name)) this.giveBack(childOf(this.base, name), false);
  }

  close(): void {
    clearTimeout(this.timer);
    this.removeSpares(0);
  }

  private make(limits: Limits): Cgroup {
    const cgroup = childOf(this.base, `job-${randomUUID().slice(-12)}`);
    try {
      if (!this.hasBase) {
        create(this.base);
        openToChildren(this.base);
        this.hasBase = true;
      }
      create(cgroup);
      setLimits(cgroup, limits);
      if (limits.hiddenGpus.length > 0) this.tryToHideGpus(cgroup, limits.hiddenGpus);
      return cgroup;
    } catch (error) {
      this.hasBase = false;
      discard(cgroup, this.log);
      throw error;
    }
  }

  private tryToHideGpus(cgroup: Cgroup, minors: readonly number[]): void {
    try {
      hideGpus(cgroup, minors);
    } catch (error) {
      this.log.warn({ error: messageOf(error) }, "only its environment keeps a job from other jobs' GPUs");
    }
  }

  private sweepSoon(): void {
    this.timer ??= setTimeout(() => {
      this.timer = undefined;
      this.removeSpares(SPARE_LIFE_MS);
      if (this.spares.length > 0) this.sweepSoon();
    }, SPARE_LIFE_MS).unref();
  }

  private removeSpares(minAgeMs: number): void {
    const oldCount = this.spares.findLastIndex(({ sinceMs }) => performance.now() - sinceMs >= minAgeMs) + 1;
    for (const { cgroup } of this.spares.splice(0, oldCount)) discard(cgroup, this.log);
    if (this.spares.length > 0) return;
    this.hasBase = false;
    removeIfEmpty(this.base);
  }
}

/** For the cgroup of an adopted run whose agent had another base. The last such run takes that base with it. */
export function discardWithBase(cgroup: Cgroup, log: Log): void {
  discard(cgroup, log);
  removeIfEmpty(parentOf(cgroup));
}

/** Removes a cgroup, at once if it is empty, and otherwise when its processes have been killed. */
function discard(cgroup: Cgroup, log: Log): void {
  try {
    remove(cgroup);
  } catch {
    killMembers(cgroup)
      .then(() => remove(cgroup))
      .catch((error) => log.warn({ cgroup: cgroup.folders.memory, error: messageOf(error) }, "cannot remove a cgroup"));
  }
}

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
    const stranger = members.find((pid) => isUnauthenticated(pid, poolPid));
    if (stranger !== undefined) throw new Error(`${folder} is shared with process ${stranger}`);
    create(daemons);
    for (const pid of members) attempt(() => writeKernelFile(`${daemons.folders.memory}/cgroup.procs`, pid), "ESRCH");
  }
  const changes = CONTROLLERS.filter((name) => offered.includes(name)).map((name) => `+${name}`);
  writeKernelFile(`${folder}/cgroup.subtree_control`, changes.join(" "));
}

function isUnauthenticated(pid: number, poolPid: number): boolean {
  let ancestor = pid;
  while (ancestor > 0 && ancestor !== poolPid) ancestor = statusOf(ancestor)?.parent ?? 0;
  // A process of another pid namespace is listed as 0. Any other that cannot be found has just ended.
  return ancestor !== poolPid && (pid === 0 || existsSync(`/proc/${pid}`));
}
