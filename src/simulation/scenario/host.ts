import { Agent, type AgentOptions } from "../../agent/agent.ts";
import type { Cancel } from "../../base/clock.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import { hasPolicy } from "../../core/slots/claim-activity.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { FromAgent } from "../../protocol/agent-messages.ts";
import { REAL_TIMING } from "../../protocol/timing.ts";
import type { DirectLink } from "./direct-link.ts";
import type { Processes } from "./processes.ts";
import type { Timeline } from "./timeline.ts";

export interface HostOptions extends Pick<AgentOptions, "config" | "env" | "log" | "freeDiskKiB"> {
  readonly timeline: Timeline;
  readonly processes: Processes;
  readonly tickMs: number;
  /** Whether anything reads `ClockMin` or `ClockDay`. */
  readonly showsClock: boolean;
  dial(): DirectLink;
}

export const NEVER_MS = Number.POSITIVE_INFINITY;
const HEALTHY = { freeDiskKiB: 2 ** 40, freeSpoolKiB: 2 ** 40, availableMemoryMiB: 2 ** 30, memoryStallPercent: 0 };
const UNATTENDED = { TotalLoadAvg: 0, KeyboardIdle: 1_000_000, ConsoleIdle: 1_000_000 };

/**
 * A machine with the real agent on it. A week of its ticks and pings would cost far more than its jobs, so it ticks only
 * while time alone can change a job's lot, and its silence is played out only when it freezes.
 */
export class Host {
  private readonly agent: Agent;
  private link: DirectLink | undefined;
  /** Those under a policy, or on their way out. */
  private readonly watched = new Set<RunId>();
  private isTicking = false;
  private freezes = 0;
  private cancelCut: Cancel | undefined;

  constructor(private readonly options: HostOptions) {
    const { timeline, processes, tickMs, showsClock } = options;
    processes.onStart = ({ run, slot }) => {
      if (hasPolicy(slot)) this.watch(run);
    };
    const readingsMs = showsClock ? Math.max(60_000, tickMs) : NEVER_MS;
    this.agent = new Agent({
      ...options,
      clock: timeline,
      timing: { tickMs: NEVER_MS, pingMs: NEVER_MS, silenceMs: NEVER_MS, readingsMs },
      runner: processes,
      dial: () => this.dial(),
      takeReadings: () => (showsClock ? { ...UNATTENDED, ...clockReadings(timeline.nowMs()) } : UNATTENDED),
      takeHealth: () => HEALTHY,
    });
  }

  /** Its last ping tells the manager when the leases of its jobs began. */
  freeze(): void {
    if (this.freezes++ > 0) return;
    const { timeline, processes } = this.options;
    this.link?.send({ kind: "ping" } satisfies FromAgent);
    this.link?.setFrozen(true);
    processes.freeze();
    this.cancelCut = timeline.after(REAL_TIMING.silenceMs, () => this.link?.cut("it fell silent"));
  }

  thaw(): void {
    if (--this.freezes > 0) return;
    this.cancelCut?.();
    this.link?.setFrozen(false);
    this.options.processes.thaw();
  }

  private async dial(): Promise<DirectLink> {
    if (this.freezes > 0) throw new Error("the machine is frozen");
    this.link = this.options.dial();
    this.link.tap = (sent) => {
      const message = sent as FromAgent;
      if (message.kind === "activity") this.watch(message.run);
    };
    return this.link;
  }

  private watch(run: RunId): void {
    this.watched.add(run);
    if (!this.isTicking) this.tickLater();
  }

  private tickLater(): void {
    const { timeline, processes, tickMs } = this.options;
    this.isTicking = true;
    timeline.after(tickMs - (timeline.nowMs() % tickMs), () => {
      if (this.freezes === 0) this.agent.tick();
      for (const run of this.watched) if (!processes.has(run)) this.watched.delete(run);
      if (this.watched.size > 0) this.tickLater();
      else this.isTicking = false;
    });
  }
}

function clockReadings(nowMs: number): AdRecord {
  const now = new Date(nowMs);
  return { ClockDay: now.getUTCDay(), ClockMin: 60 * now.getUTCHours() + now.getUTCMinutes() };
}
