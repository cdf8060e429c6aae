// Sends the manager's notifications, and tries again after a failure that may pass. Each owner's mails go one at a
// time, as do their webhook calls, so that a slow one delays nobody else's.
import type { Clock } from "../base/clock.ts";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Notification } from "../protocol/notifications.ts";

/** Rejects with a `UserError` if trying again cannot help. */
export type SendNotification = (id: string, notification: Notification) => Promise<void>;

/** The pauses triple, and come to 16 hours. */
const RETRIES = { count: 10, firstPauseMs: 2000 };
const MAX_REMEMBERED = 10_000;

export class Notifier {
  /** The manager repeats on each new link all that it has not heard the end of. */
  private readonly underWay = new Set<string>();
  private readonly over = new Set<string>();
  private readonly lanes = new Map<string, Promise<unknown>>();

  constructor(
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly send: SendNotification,
    private readonly acknowledge: (id: string) => void,
  ) {}

  async take(id: string, owner: string, notification: Notification): Promise<void> {
    if (this.underWay.has(id)) return;
    if (!this.over.has(id)) {
      this.underWay.add(id);
      await this.deliver(id, owner, notification);
      this.underWay.delete(id);
      this.over.add(id);
      const [oldest = id] = this.over;
      if (this.over.size > MAX_REMEMBERED) this.over.delete(oldest);
    }
    this.acknowledge(id);
  }

  private async deliver(id: string, owner: string, notification: Notification): Promise<void> {
    const fields = { id, owner, way: notification.way };
    for (let retries = 0; ; retries++) {
      try {
        await this.inTurn(`${notification.way} ${owner}`, () => this.send(id, notification));
        return this.log.routine?.(fields, "sent a notification");
      } catch (error) {
        const failure = { ...fields, problem: messageOf(error) };
        if (error instanceof UserError || retries === RETRIES.count)
          return this.log.warn(failure, "gave up a notification");
        if (retries === 0) this.log.warn(failure, "cannot send a notification, and will try again");
      }
      await new Promise<void>((resolve) => this.clock.after(RETRIES.firstPauseMs * 3 ** retries, resolve));
    }
  }

  private inTurn(lane: string, work: () => Promise<void>): Promise<void> {
    const result = (this.lanes.get(lane) ?? Promise.resolve()).then(work);
    this.lanes.set(
      lane,
      result.catch(() => {}),
    );
    return result;
  }
}
