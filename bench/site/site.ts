import assert from "node:assert/strict";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { AccessPoint } from "../../src/access/access-point.ts";
import { silentLog } from "../../src/base/log.ts";
import type { SlotOffer } from "../../src/core/slots/slot.ts";
import type { ClusterDraft } from "../../src/languages/submit/index.ts";
import { systemClock } from "../../src/os/system.ts";
import type { StartOrder } from "../../src/protocol/agent-messages.ts";
import type { Calls } from "../../src/protocol/request-handler.ts";
import type { QueueRequest } from "../../src/protocol/requests.ts";
import { submitClusters } from "../../src/protocol/submit-clusters.ts";
import { REAL_TIMING } from "../../src/protocol/timing.ts";
import type { UserFiles } from "../../src/transfer/user-files.ts";
import { ManagerProcess } from "./manager-process.ts";
import { StandIn } from "./stand-in.ts";

const BEAT_MS = 5;
const TIMEOUT_MS = 1_200_000;

export async function until(isSo: () => boolean): Promise<void> {
  for (const endMs = Date.now() + TIMEOUT_MS; !isSo(); await sleep(BEAT_MS))
    assert(Date.now() < endMs, `gave up waiting for ${String(isSo)}`);
}

/** The real manager in a process of its own. In this one are the real access point, and stand-ins for the machines. */
export class Site {
  readonly manager: ManagerProcess;
  readonly machines: StandIn[] = [];
  /** By kind, the events that have reached the job logs, which are counted in place of being written. */
  readonly logged: Record<string, number> = {};
  onStart: (order: StartOrder, machine: StandIn) => void = () => {};
  private readonly accessPoint: AccessPoint;
  private readonly timers: NodeJS.Timeout[] = [];

  constructor(parent: string, knobs = "") {
    this.manager = new ManagerProcess(mkdtempSync(join(parent, "site-")), knobs);
    this.manager.start();
    const files: UserFiles = {
      serve: async () => {},
      publish: async () => undefined,
      discard: async () => {},
      removeCheckpoints: async () => {},
      appendLog: async ({ events }) => {
        for (const { kind } of events) this.logged[kind] = (this.logged[kind] ?? 0) + 1;
        return { kind: "written", cursor: { inode: "1", offset: 0 } };
      },
    };
    this.accessPoint = new AccessPoint({
      config: this.manager.configOf("SCHEDD"),
      clock: systemClock,
      log: silentLog,
      dial: () => this.manager.dial(),
      rootMaySubmit: false,
      isOwnAccount: () => false,
      filesOf: () => files,
    });
    this.goRound(REAL_TIMING.pingMs, (machine) => machine.ping());
  }

  add(name: string, offer: SlotOffer): void {
    const dial = () => this.manager.dial();
    this.machines.push(new StandIn(name, offer, dial, (order, machine) => this.onStart(order, machine)));
  }

  joined(): Promise<void> {
    return until(() => this.machines.every(({ hasJoined }) => hasJoined));
  }

  queueOf(account: string): Calls<QueueRequest> {
    return this.accessPoint.handlerFor({ account, uid: 1000 });
  }

  /** Returns the cluster's id. */
  async submit(account: string, draft: Omit<ClusterDraft, "id">): Promise<number> {
    const queue = this.queueOf(account);
    const { cluster } = await queue.call({ kind: "reserveCluster" });
    await submitClusters(queue, [{ ...draft, id: cluster }]);
    return cluster;
  }

  /** Gives each machine one turn in every period, evenly spread. Returns what stops that. */
  goRound(periodMs: number, act: (machine: StandIn) => void): () => void {
    let [lastMs, owed, next] = [performance.now(), 0, 0];
    const timer = setInterval(() => {
      const nowMs = performance.now();
      owed += (this.machines.length * (nowMs - lastMs)) / periodMs;
      lastMs = nowMs;
      for (; owed >= 1; owed--) {
        const machine = this.machines[next++ % this.machines.length];
        if (machine) act(machine);
      }
    }, BEAT_MS);
    this.timers.push(timer);
    return () => clearInterval(timer);
  }

  async close(): Promise<void> {
    for (const timer of this.timers) clearInterval(timer);
    for (const machine of this.machines) machine.close();
    this.accessPoint.stop();
    await this.manager.kill();
  }
}
