// The knobs by which a site denies its jobs something that they have by default.
import { spawnSync } from "node:child_process";
import { getSystemErrorName } from "node:util";
import { UserError } from "../../base/errors.ts";
import { type ClassAd, type Expr, evaluate, isTrue, toNumber } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { distFile, readKernelFile } from "../../os/system.ts";
import type { Restrictions } from "../linux/shim/shims.ts";
import { EarlyEnd } from "./failures.ts";

const MIB = 2 ** 20;

export class SiteRestrictions {
  private readonly flags: Restrictions;
  private readonly addressSpaceMiB: Expr | undefined;
  private readonly assignsCores: Expr | undefined;
  private readonly pinsSlots: boolean;
  private readonly allowsPeeking: Expr | undefined;

  constructor(private readonly config: Config) {
    this.flags = {
      hidesProcesses: config.boolean("USE_PID_NAMESPACES", false),
      deniesNetwork: config.boolean("NO_JOB_NETWORKING", false),
      deniesSetuid: config.boolean("DISABLE_SETUID", false),
    };
    this.addressSpaceMiB = config.expr("STARTER_RLIMIT_AS");
    this.assignsCores = config.expr("ASSIGN_CPU_AFFINITY");
    this.pinsSlots = config.boolean("ENFORCE_CPU_AFFINITY", false);
    this.allowsPeeking = config.expr("ENABLE_PEEK_JOB");
  }

  /** Throws if this machine cannot enforce one of them. */
  requireMeans(): void {
    const { config } = this;
    if (this.flags.hidesProcesses) requireNamespace(config, "USE_PID_NAMESPACES", "pid");
    if (this.flags.deniesNetwork) requireNamespace(config, "NO_JOB_NETWORKING", "net");
  }

  /** `taken` has a core once for each live run that is pinned to it. */
  for(job: ClassAd, slot: ClassAd, taken: readonly number[]): Restrictions {
    const mebibytes = this.addressSpaceMiB && toNumber(evaluate(this.addressSpaceMiB, slot, job));
    const addressSpaceBytes = mebibytes && mebibytes > 0 ? MIB * mebibytes : undefined;
    return { ...this.flags, addressSpaceBytes, cores: this.coresFor(job, slot, taken) };
  }

  hidesFiles(job: ClassAd, slot: ClassAd): boolean {
    return this.allowsPeeking !== undefined && !isTrue(evaluate(this.allowsPeeking, slot, job));
  }

  private coresFor(job: ClassAd, slot: ClassAd, taken: readonly number[]): number[] | undefined {
    const isAssigned = this.assignsCores !== undefined && isTrue(evaluate(this.assignsCores, job, slot));
    if (!isAssigned && !this.pinsSlots) return undefined;
    const usable = usableCores();
    const id = slot.number("SlotID") ?? 1;
    const knob = `SLOT${id}_CPU_AFFINITY`;
    const listed = isAssigned ? [] : this.config.list(knob).map(Number);
    if (listed.some((core) => !usable.includes(core))) {
      const reason = `The machine's ${knob} is "${this.config.string(knob)}", but its cores are ${usable.join(",")}`;
      throw new EarlyEnd({ kind: "refused", reason });
    }
    if (listed.length > 0) return listed;
    const count = Math.max(1, Math.ceil(slot.number("Cpus") ?? 1));
    // HTCondor gives a slot the core of its number, which would put all the dynamic slots of one parent on one core.
    if (!isAssigned && count === 1 && !slot.boolean("DynamicSlot")) return [usable[(id - 1) % usable.length] ?? 0];
    const users = new Map<number, number>();
    for (const core of taken) users.set(core, (users.get(core) ?? 0) + 1);
    return usable.toSorted((a, b) => (users.get(a) ?? 0) - (users.get(b) ?? 0)).slice(0, count);
  }
}

/** Those that the agent itself may run on, which in a pilot are the allocation's. */
function usableCores(): number[] {
  const ranges = /^Cpus_allowed_list:\s*(\S+)/m.exec(readKernelFile("/proc/self/status"))?.[1]?.split(",") ?? [];
  return ranges.flatMap((range) => {
    const [first = 0, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
  });
}

function requireNamespace(config: Config, knob: string, kind: "pid" | "net"): void {
  const { status, signal, error } = spawnSync(distFile("kuntur-shim"), ["test-namespace", kind], { env: {} });
  if (status === 0) return;
  const cause = status ? getSystemErrorName(-status) : (error?.message ?? signal);
  throw new UserError({
    code: "unenforceable-restriction",
    problem: `${knob} cannot be enforced on this machine, whose kernel refuses this account a namespace (${cause})`,
    cure: `start condor_master as root outside any container, allow user namespaces, or set ${knob} = false`,
    at: config.originOf(knob),
  });
}
