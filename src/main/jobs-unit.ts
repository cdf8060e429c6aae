// Under cgroup v2, systemd cannot start a service whose cgroup has children with limits. So that a restart can leave jobs
// running, the roles that start them move to the cgroup of a companion unit: kuntur-jobs.service for kuntur.service.
import { existsSync, mkdirSync } from "node:fs";
import { ownCgroup } from "../agent/linux/cgroups/membership.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { wordsIn, writeKernelFile } from "../os/system.ts";

/** The child in which `prepareParent` expects the daemons. */
const DAEMONS = "kuntur-daemons";

export function enterJobsUnit(log: Log): void {
  const own = ownCgroup("memory") ? undefined : ownCgroup("unified")?.folder;
  const service = own?.match(new RegExp(`^(.*)\\.service(/${DAEMONS})?$`))?.[1];
  const unit = `${service}-jobs.service`;
  if (!service || !existsSync(unit)) return;
  try {
    mkdirSync(`${unit}/${DAEMONS}`, { recursive: true });
    // The process that keeps the unit alive must make way for jobs' cgroups too.
    for (const pid of [...wordsIn(`${unit}/cgroup.procs`), process.pid])
      writeKernelFile(`${unit}/${DAEMONS}/cgroup.procs`, pid);
  } catch (error) {
    const fields = { unit, problem: messageOf(error) };
    log.warn(fields, "jobs stay in this service's cgroup, and those that outlast a restart will lose their limits");
  }
}
