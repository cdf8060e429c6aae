import { isInPartition, takesUp } from "../../core/matching/judge.ts";
import type { Avoidance } from "../../core/matching/matchmaker.ts";
import { wouldFitIfEmpty } from "../../core/matching/prospect.ts";
import { EVIDENCE_LIFETIME_MS } from "../../core/orders/watchdog.ts";
import type { Job } from "../../core/queue/job.ts";
import { failedMachinesOf, waitsForOtherMachines } from "../../core/queue/retries.ts";
import type { Slot } from "../../core/slots/slot.ts";
import type { Context } from "../context.ts";
import type { AutoQuarantine } from "../machines/auto-quarantine.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";

/** A broken machine is always free, so a retry that never waited would always go back to it. */
const RETRY_WAIT_MS = 20_000;

/** Keeps a retry off the machines on which its job has failed, for as long as it is worth waiting for another. */
export class MachineAvoidance implements Avoidance {
  /** The machine that was last found to suit each job, which is where to look first. */
  private readonly alternatives = new WeakMap<Job, PoolMachine>();

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly autoQuarantine: AutoQuarantine,
  ) {}

  machinesOf(job: Job): readonly string[] {
    const [failed, uncompared] = [failedMachinesOf(job.ad), this.autoQuarantine.uncomparedFor(job)];
    return uncompared.length > 0 ? [...uncompared.filter((name) => !failed.includes(name)), ...failed] : failed;
  }

  refuses(job: Job, machine: string): boolean {
    return this.refusalEndMs(job, machine) !== undefined;
  }

  /** If the job would rather wait than start on this machine: the time of day until which it does. */
  refusalEndMs(job: Job, machine: string): number | undefined {
    const failed = waitsForOtherMachines(job.ad) ? failedMachinesOf(job.ad) : [];
    if (!failed.includes(machine)) return undefined;
    const sinceMs = 1000 * (job.ad.number("EnteredCurrentStatus") ?? 0);
    const waitedMs = this.context.clock.nowMs() - sinceMs;
    // A clock that has been set back ends the wait.
    if (waitedMs < 0) return undefined;
    const limitMs =
      waitedMs >= RETRY_WAIT_MS && this.autoQuarantine.doubts(machine) ? EVIDENCE_LIFETIME_MS : RETRY_WAIT_MS;
    return waitedMs < limitMs && this.suitsAnother(job, failed) ? sinceMs + limitMs : undefined;
  }

  private suitsAnother(job: Job, failed: readonly string[]): boolean {
    const { ad } = job;
    const { env, negotiators } = this.context;
    const policies = negotiators.all.map(({ settings }) => settings.matching).filter((own) => takesUp(ad, own, env));
    const takes = (slot: Slot): boolean =>
      policies.some((own) => isInPartition(slot.ad, own, env)) && wouldFitIfEmpty(ad, slot, env);
    const suits = ({ name, obstacle, slots }: PoolMachine): boolean =>
      !obstacle && !failed.includes(name) && slots.some(takes);
    const known = this.alternatives.get(job);
    if (known && suits(known)) return true;
    for (const machine of this.machines.all) {
      if (!suits(machine)) continue;
      this.alternatives.set(job, machine);
      return true;
    }
    return false;
  }
}
