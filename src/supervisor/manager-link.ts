import { type Clock, every } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import { type Dial, PROTOCOL_VERSION, type Welcome } from "../protocol/link.ts";
import { type DaemonHealth } from "../protocol/records.ts";
import { replyTo } from "../protocol/serving.ts";
import { type FromSupervisor, type ToSupervisor, toSupervisor } from "../protocol/supervisor-messages.ts";
import { HEALTH_MS } from "../protocol/timing.ts";
import { Uplink } from "../protocol/uplink.ts";
import type { Control } from "./control.ts";

export interface ManagerLinkOptions {
  readonly clock: Clock;
  readonly log: Log;
  readonly dial: Dial;
  /** Hears how each attempt to connect has gone. */
  readonly membership?: { welcomed(welcome: Welcome): void; failed(error: unknown): void };
  readonly host: string;
  readonly pid: number;
  readonly control: Control;
  /** Absent in a simulation. */
  readonly health?: () => DaemonHealth;
}

export interface ManagerLink {
  reportHealth(): void;
  close(): void;
}

/** Lists this machine with the manager, and answers the commands that it relays from others. */
export function linkToManager({
  clock,
  log,
  dial,
  host,
  pid,
  control,
  health,
  membership,
}: ManagerLinkOptions): ManagerLink {
  const reportHealth = (): void => health && uplink.send({ kind: "hello", pid, health: health() });
  let linksLost = 0;
  const answer = async ({
    id,
    caller,
    request,
    deadlineMs = Number.POSITIVE_INFINITY,
  }: ToSupervisor): Promise<void> => {
    if (uplink.managerNowMs > deadlineMs)
      return log.warn({ caller, request }, "dropped a command whose caller has given up");
    const lostBefore = linksLost;
    const reply = await replyTo(id, log, () => control.answer(caller, request));
    // On another link, the id would stand for another call.
    if (linksLost === lostBefore) uplink.send({ kind: "reply", ...reply });
  };
  const uplink: Uplink<ToSupervisor, FromSupervisor> = new Uplink({
    clock,
    log,
    dial,
    greeting: { protocol: PROTOCOL_VERSION, role: "supervisor", name: host },
    schema: toSupervisor,
    connected(welcome) {
      reportHealth();
      membership?.welcomed(welcome);
    },
    failed: (error) => membership?.failed(error),
    message: (message) => void answer(message),
    lost() {
      linksLost++;
    },
  });
  const cancel = every(clock, HEALTH_MS, reportHealth);
  return {
    reportHealth,
    close() {
      cancel();
      uplink.close();
    },
  };
}
