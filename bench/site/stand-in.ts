import assert from "node:assert/strict";
import { silentLog } from "../../src/base/log.ts";
import { NO_USAGE, type RunId, type Usage } from "../../src/core/queue/outcome.ts";
import type { Claim, SlotOffer } from "../../src/core/slots/slot.ts";
import { type AdRecord, realField } from "../../src/languages/classad/index.ts";
import { systemClock } from "../../src/os/system.ts";
import { type FromAgent, type StartOrder, type ToAgent, toAgent } from "../../src/protocol/agent-messages.ts";
import { type Dial, PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import { Uplink } from "../../src/protocol/uplink.ts";

/**
 * A machine whose jobs run only in name. It has a link of its own, and says on it all that an agent would. It is much
 * lighter than the real agent, so that one process can hold 10,000 of them and still time the manager.
 */
export class StandIn {
  /** Oldest first. */
  readonly running = new Map<RunId, Claim>();
  /** The manager has answered its hello on the present link. */
  hasJoined = false;
  private readonly unreleased = new Map<RunId, FromAgent>();
  private readonly uplink: Uplink<ToAgent, FromAgent>;
  private usageTurn: Iterator<RunId, undefined> = this.running.keys();

  constructor(
    readonly name: string,
    private readonly offer: SlotOffer,
    dial: Dial,
    private readonly onStart: (order: StartOrder, machine: StandIn) => void,
  ) {
    this.uplink = new Uplink({
      clock: systemClock,
      log: silentLog,
      dial: async () => Object.assign(await dial(), { isTrusted: true }),
      greeting: { protocol: PROTOCOL_VERSION, role: "agent", name },
      schema: toAgent,
      connected: () => this.sayHello(),
      message: (message) => this.handle(message),
      lost: () => {
        this.hasJoined = false;
      },
    });
  }

  ping(): void {
    this.uplink.send({ kind: "ping" });
  }

  /** A busy machine's load is never the same twice. */
  sendReadings(): void {
    this.uplink.sendWithNext({ kind: "readings", readings: { shared: this.readings(), bySlot: {} } });
  }

  /** Of each job in turn. */
  sendUsage(): void {
    let run = this.usageTurn.next().value;
    if (run === undefined) {
      this.usageTurn = this.running.keys();
      run = this.usageTurn.next().value;
    }
    if (run !== undefined) this.uplink.sendWithNext({ kind: "usage", run, usage: someUsage() });
  }

  endOldestJob(): void {
    const [run] = this.running.keys();
    assert(run, `${this.name} runs nothing`);
    const ending = { kind: "exited", exit: { kind: "code", code: 0 } } as const;
    const report: FromAgent = {
      kind: "ended",
      run,
      atMs: Date.now(),
      outcome: { ending, usage: someUsage(), staged: false },
    };
    this.running.delete(run);
    this.unreleased.set(run, report);
    this.uplink.send(report);
  }

  close(): void {
    this.uplink.close();
  }

  private sayHello(): void {
    const runs = [
      ...Array.from(this.running, ([run, claim]) => ({ run, claim, needsAd: false })),
      ...Array.from(this.unreleased.keys(), (run) => ({ run, needsAd: false })),
    ];
    this.uplink.send({ kind: "hello", slots: [this.offer], readings: { shared: this.readings(), bySlot: {} }, runs });
    for (const run of this.running.keys()) this.uplink.send({ kind: "started", run, atMs: Date.now() });
    for (const report of this.unreleased.values()) this.uplink.send(report);
  }

  private handle(message: ToAgent): void {
    if (message.kind === "pong") this.hasJoined = true;
    else if (message.kind === "start") this.start(message);
    else if (message.kind === "release") this.unreleased.delete(message.run);
    else if (message.kind === "stop") assert.fail(`${this.name} was told to kill a job: ${message.order.reason}`);
  }

  private start(order: StartOrder): void {
    const { run, claim } = order;
    this.running.set(run, claim);
    for (const [name, stock] of Object.entries(this.offer.resources)) {
      let held = 0;
      for (const { resources } of this.running.values()) held += resources[name] ?? 0;
      assert(held <= stock, "a machine was overbooked");
    }
    this.onStart(order, this);
    this.uplink.send({ kind: "started", run, atMs: Date.now() });
    this.uplink.send({ kind: "usage", run, usage: someUsage() });
  }

  private readings(): AdRecord {
    const now = new Date();
    const load = this.running.size + Math.random();
    return {
      LoadAvg: realField(Math.random()),
      TotalLoadAvg: realField(load),
      KeyboardIdle: Math.floor(performance.now() / 1000),
      ConsoleIdle: Math.floor(performance.now() / 1000),
      ClockDay: now.getDay(),
      ClockMin: 60 * now.getHours() + now.getMinutes(),
      CondorLoadAvg: realField(0),
      TotalCondorLoadAvg: realField(load),
    };
  }
}

function someUsage(): Usage {
  const userSeconds = Math.round(1e5 * Math.random()) / 100;
  return { ...NO_USAGE, userSeconds, systemSeconds: 1.25, peakResidentKiB: 1_500_000, diskKiB: 20_000 };
}
