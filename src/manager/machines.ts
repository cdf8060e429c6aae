import { secondsOf } from "../base/clock.ts";
import { getOrAdd } from "../base/maps.ts";
import type { RunId } from "../core/queue/outcome.ts";
import { Machine } from "../core/slots/machine.ts";
import type { Claim, SlotOffer } from "../core/slots/offer.ts";
import type { Slot } from "../core/slots/slot.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import type { ToAgent } from "../protocol/agent-messages.ts";
import type { Link } from "../protocol/link.ts";
import type { Context } from "./context.ts";

/** A machine as the manager knows it. After a restart it has claims before its agent has brought any slots. */
export class PoolMachine extends Machine {
  link: Link<ToAgent> | undefined;
  /** The clusters whose templates the agent has had over this link, oldest first. */
  readonly templates = new Set<number>();
  readings: AdRecord = {};

  constructor(
    readonly name: string,
    public lastHeardMs: number,
  ) {
    super();
  }
}

/** The pool's machines. It keeps the matchmaker told of which slots can take a job. */
export class Machines {
  private readonly byName = new Map<string, PoolMachine>();
  private readonly bySlot = new WeakMap<Slot, PoolMachine>();

  constructor(private readonly context: Context) {}

  get all(): Iterable<PoolMachine> {
    return this.byName.values();
  }

  named(name: string): PoolMachine {
    return getOrAdd(this.byName, name, () => new PoolMachine(name, this.context.clock.nowMs()));
  }

  of(slot: Slot): PoolMachine | undefined {
    return this.bySlot.get(slot);
  }

  forget(machine: PoolMachine): void {
    this.byName.delete(machine.name);
  }

  setLink(machine: PoolMachine, link: Link<ToAgent> | undefined): void {
    machine.link = link;
    machine.templates.clear();
    this.reoffer(machine);
  }

  /** Sends once the present state is committed. Without a link the message is dropped. */
  send({ link }: PoolMachine, message: ToAgent): void {
    if (link) this.context.journal.afterCommit(() => link.send(message));
  }

  layOut(machine: PoolMachine, offers: readonly SlotOffer[]): void {
    const outdated = machine.slots;
    machine.layOut(offers);
    for (const slot of outdated) this.context.matchmaker.withdraw(slot);
    for (const slot of machine.slots) {
      this.bySlot.set(slot, machine);
      this.markIdle(slot);
    }
    this.takeReadings(machine, machine.readings);
  }

  takeReadings(machine: PoolMachine, readings: AdRecord): void {
    for (const slot of machine.slots) slot.offeredAd.assign(readings);
    machine.readings = readings;
    this.reoffer(machine);
  }

  book(machine: PoolMachine, run: RunId, claim: Claim): void {
    this.changeClaims(machine, claim, () => machine.book(run, claim));
  }

  unbook(machine: PoolMachine, run: RunId): void {
    const claim = machine.claims.get(run);
    if (!claim) return;
    const slot = machine.slotOf(claim);
    if (slot && !slot.offer.partitionable) this.markIdle(slot);
    this.changeClaims(machine, claim, () => machine.unbook(run));
  }

  reoffer(machine: PoolMachine, slots: readonly Slot[] = machine.slots): void {
    const { matchmaker, journal } = this.context;
    const takesJobs = machine.link !== undefined && !machine.hasMisfits;
    for (const slot of slots) {
      if (takesJobs) matchmaker.offer(slot);
      else matchmaker.withdraw(slot);
    }
    journal.wake();
  }

  private changeClaims(machine: PoolMachine, claim: Claim, change: () => void): void {
    const hadMisfits = machine.hasMisfits;
    change();
    const slot = machine.slotOf(claim);
    this.reoffer(machine, slot && hadMisfits === machine.hasMisfits ? [slot] : machine.slots);
  }

  private markIdle({ ad }: Slot): void {
    const now = secondsOf(this.context.clock.nowMs());
    ad.assign({ EnteredCurrentState: now, EnteredCurrentActivity: now });
  }
}
