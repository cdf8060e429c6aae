import { join, relative } from "node:path";
import { readKernelFile } from "../../../os/system.ts";

/** A controller of cgroup v1, each of which may have a hierarchy of its own, or the one hierarchy of v2. */
export type Hierarchy = "memory" | "cpu" | "pids" | "devices" | "unified";

export interface Membership {
  readonly mountPoint: string;
  /** At or below the mount point. */
  readonly folder: string;
}

/** The cgroup that this process is in, if that hierarchy is mounted where it can be seen. */
export function ownCgroup(hierarchy: Hierarchy): Membership | undefined {
  return findCgroup(hierarchy, readKernelFile("/proc/self/cgroup"), readKernelFile("/proc/self/mountinfo"));
}

export function findCgroup(hierarchy: Hierarchy, cgroups: string, mounts: string): Membership | undefined {
  const controller = hierarchy === "unified" ? "" : hierarchy;
  const lines = [...cgroups.matchAll(/^\d+:([^:\n]*):(\/.*)$/gm)];
  const path = lines.find(([, controllers = ""]) => controllers.split(",").includes(controller))?.[2];
  // A process outside the root of its cgroup namespace sees a path that climbs.
  if (path === undefined || path.startsWith("/..")) return undefined;
  for (const line of mounts.split("\n").reverse()) {
    const [mount = "", fileSystem = ""] = line.split(" - ");
    const [type, , options = ""] = fileSystem.split(" ");
    if (controller === "" ? type !== "cgroup2" : type !== "cgroup" || !options.split(",").includes(controller))
      continue;
    // A container is often given only its own part of the hierarchy.
    const [root = "", mountPoint = ""] = mount.split(" ").slice(3, 5).map(unescapePath);
    const below = relative(root, path);
    if (!root.startsWith("/..") && !below.startsWith("..")) return { mountPoint, folder: join(mountPoint, below) };
  }
  return undefined;
}

function unescapePath(path: string): string {
  return path.replace(/\\([0-7]{3})/g, (_escape, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)));
}
