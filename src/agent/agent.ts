import { z } from "zod";
import { type Clock, every } from "../base/clock.ts";
import { UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { NO_USAGE, type RunId } from "../core/queue/outcome.ts";
import { machineNameOf, offersOf } from "../core/slots/advertise.ts";
import { Machine } from "../core/slots/machine.ts";
import { showOccupant } from "../core/slots/occupancy.ts";
import type { SlotOffer } from "../core/slots/offer.ts";
import type { Runner, RunReport } from "../host/runner/runner.ts";
import { type AdRecord, ClassAd, type Environment } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import {
  claim,
  type FromAgent,
  PING_INTERVAL_MS,
  SILENCE_LIMIT_MS,
  type ToAgent,
  toAgent,
} from "../protocol/agent-messages.ts";
import { PROTOCOL_VERSION } from "../protocol/greeting.ts";
import type { Dial } from "../protocol/link.ts";
import { Uplink } from "../protocol/uplink.ts";
import { considerStart } from "./last-word.ts";

export interface AgentOptions {
  readonly config: Config;
  readonly clock: Clock;
  readonly env: Environment;
  readonly log: Log;
  readonly dial: Dial;
  readonly runner: Runner;
  readonly freeDiskKiB: number;
  /** Slot attributes that change by themselves, such as the load. */
  takeReadings(): AdRecord;
}

/** Kept with each run by the runner, so that an agent that adopts it knows what it holds. */
const runNote = z.object({ claim, vacateSeconds: z.number() });

interface LocalRun {
  readonly vacateSeconds: number;
  /** Its start and its end, which each new link hears again. */
  readonly reports: FromAgent[];
}

const READINGS_INTERVAL_MS = 30_000;
/** How long a departing agent waits for the manager to commit its last reports. */
const FAREWELL_MS = 3000;

/** Runs jobs on one machine, on the manager's orders but with the last word on what starts. */
export class Agent {
  readonly machine = new Machine();
  private readonly runs = new Map<RunId, LocalRun>();
  private readonly templates = new Map<number, ClassAd>();
  private readonly uplink: Uplink<ToAgent, FromAgent>;
  private offers: SlotOffer[] = [];
  private readings: AdRecord;
  private lastHeardMs = 0;
  private checkDeparture: (() => void) | undefined;

  constructor(private readonly options: AgentOptions) {
    const { config, clock, log, dial, runner } = options;
    this.readings = options.takeReadings();
    this.layOut(offersOf(config, options.freeDiskKiB));
    this.uplink = new Uplink({
      clock,
      log,
      dial,
      greeting: { protocol: PROTOCOL_VERSION, role: "agent", name: machineNameOf(config) },
      schema: toAgent,
      connected: () => this.sayHello(),
      message: (message) => this.handle(message),
      lost: () => this.templates.clear(),
    });
    for (const { run, note } of runner.adopt((run, report) => this.report(run, report))) {
      const { claim, vacateSeconds } = runNote.parse(JSON.parse(note));
      this.runs.set(run, { vacateSeconds, reports: [] });
      this.machine.book(run, claim);
    }
    if (this.runs.size > 0) log.info({ runs: this.runs.size }, "adopted the runs of an earlier agent");
    every(clock, PING_INTERVAL_MS, () => this.ping());
    every(clock, READINGS_INTERVAL_MS, () => this.refreshReadings());
  }

  /** Throws, and changes nothing, if the configuration is faulty. */
  reconfigure(config: Config): void {
    if (this.checkDeparture) return;
    this.layOut(offersOf(config, this.options.freeDiskKiB));
    this.uplink.send({ kind: "slots", slots: this.offers });
  }

  /** Evicts every job, and resolves when they are gone. Called again with `fast`, it cuts the grace short. */
  shutDown(pace: "graceful" | "fast"): Promise<void> {
    const { runner, clock } = this.options;
    this.layOut([]);
    this.uplink.send({ kind: "slots", slots: [] });
    for (const [run, { vacateSeconds }] of this.runs) {
      runner.stop(run, {
        reason: "the machine is shutting down",
        graceSeconds: pace === "fast" ? 0 : vacateSeconds,
        returnStreams: false,
      });
    }
    return new Promise((resolve) => {
      this.checkDeparture = () => {
        if (this.machine.claims.size > 0) return;
        if (this.runs.size > 0 && this.uplink.isUp) clock.after(FAREWELL_MS, resolve);
        else resolve();
      };
      this.checkDeparture();
    });
  }

  /** Leaves the jobs running, for another agent to adopt. */
  stop(): void {
    this.uplink.close();
  }

  private sayHello(): void {
    this.lastHeardMs = this.options.clock.nowMs();
    const runs = [...this.runs.keys()].map((run) => ({ run, claim: this.machine.claims.get(run) }));
    this.uplink.send({ kind: "hello", slots: this.offers, readings: this.readings, runs });
    for (const { reports } of this.runs.values()) for (const report of reports) this.uplink.send(report);
  }

  private handle(message: ToAgent): void {
    const { runner, clock } = this.options;
    this.lastHeardMs = clock.nowMs();
    switch (message.kind) {
      case "pong":
        return runner.renewLease();
      case "template":
        if (message.forget !== undefined) this.templates.delete(message.forget);
        return void this.templates.set(message.cluster, ClassAd.fromRecord(message.template));
      case "start":
        return this.start(message);
      case "stop":
        return runner.stop(message.run, message.order);
      case "release":
        return this.release(message.run);
    }
  }

  private start(order: Extract<ToAgent, { kind: "start" }>): void {
    const { run, claim, accessPoint, leaseSeconds, vacateSeconds } = order;
    const { runner, clock, env } = this.options;
    const template = this.templates.get(order.cluster);
    if (!template)
      throw new UserError({ code: "no-template", problem: `the template of cluster ${order.cluster} never came` });
    const job = ClassAd.fromRecord(order.attributes, template);
    const answer = considerStart(this.machine, job, claim, env);
    this.runs.set(run, { vacateSeconds, reports: [] });
    if (answer.kind === "refused") {
      return this.report(run, {
        kind: "ended",
        atMs: clock.nowMs(),
        outcome: { ending: answer, usage: NO_USAGE, staged: false },
      });
    }
    this.machine.book(run, claim);
    showOccupant(answer.slot, job, "Busy", clock.nowMs(), env);
    const note: z.infer<typeof runNote> = { claim, vacateSeconds };
    runner.start({ run, job, slot: answer.slot, accessPoint, leaseSeconds, note: JSON.stringify(note) });
  }

  private report(run: RunId, report: RunReport): void {
    const message = { ...report, run };
    if (report.kind !== "usage") this.runs.get(run)?.reports.push(message);
    if (report.kind === "ended") this.machine.unbook(run);
    this.uplink.send(message);
    this.checkDeparture?.();
  }

  /** The manager also releases runs that it has given up on, and those are not over until their end is reported. */
  private release(run: RunId): void {
    if (this.machine.claims.has(run) || !this.runs.delete(run)) return;
    this.options.runner.release(run);
    this.checkDeparture?.();
  }

  private ping(): void {
    if (this.options.clock.nowMs() - this.lastHeardMs > SILENCE_LIMIT_MS) this.uplink.redial("the manager fell silent");
    this.uplink.send({ kind: "ping" });
  }

  private refreshReadings(): void {
    this.readings = this.options.takeReadings();
    this.showReadings();
    this.uplink.send({ kind: "readings", readings: this.readings });
  }

  private layOut(offers: SlotOffer[]): void {
    this.offers = offers;
    this.machine.layOut(offers);
    this.showReadings();
  }

  private showReadings(): void {
    for (const slot of this.machine.slots) slot.offeredAd.assign(this.readings);
  }
}
