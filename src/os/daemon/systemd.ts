// systemd's notify and watchdog protocol, as sd_notify(3) and sd_watchdog_enabled(3) describe it.
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { sendDatagram } from "../system.ts";

/** systemd asks for two in each period. A third allows for a late timer. */
const PINGS_PER_PERIOD = 3;
const MAX_PING_MS = 60_000;

export class Systemd {
  /** Where to say that a message was lost, once the log is open. */
  log: Log | undefined;
  private isFailing = false;

  /** Takes the variables out of the environment, so that no role, script or job can speak for the service. */
  constructor(private readonly socket: string) {
    const { WATCHDOG_USEC, WATCHDOG_PID = String(process.pid) } = process.env;
    delete process.env.NOTIFY_SOCKET;
    delete process.env.WATCHDOG_USEC;
    delete process.env.WATCHDOG_PID;
    const periodMs = Number(WATCHDOG_USEC) / 1000;
    if (!(periodMs > 0) || Number(WATCHDOG_PID) !== process.pid) return;
    // The timer runs on the supervisor's own event loop, so the pings end if that hangs.
    setInterval(() => this.notify("WATCHDOG=1"), Math.min(MAX_PING_MS, periodMs / PINGS_PER_PERIOD)).unref();
    this.notify("WATCHDOG=1");
  }

  notify(...lines: readonly string[]): void {
    try {
      sendDatagram(this.socket, lines.join("\n"));
      this.isFailing = false;
    } catch (error) {
      if (this.isFailing || !this.log) return;
      this.isFailing = true;
      this.log.warn({ socket: this.socket, problem: messageOf(error) }, "cannot notify systemd");
    }
  }
}
