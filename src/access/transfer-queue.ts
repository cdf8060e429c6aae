import type { Clock } from "../base/clock.ts";
import { getOrAdd } from "../base/maps.ts";

const CHECK_MS = 5000;
const MOST_STILL_CHECKS = 4;

export interface Transfer {
  readonly owner: string;
  /** Any figure that changes while it gets on. */
  progress(): number;
  /** `waited` is false if this is called at once. */
  run(waited: boolean): Promise<void>;
}

/**
 * Lets a limited number of transfers run at once. A free turn goes to the user who has the fewest.
 *
 * A transfer that stands still while others wait loses its turn. It is not cut off: it loads nothing while its agent is
 * frozen, and if the cause is a slow disk, beginning again would only make that worse.
 */
export class TransferQueue {
  private readonly running = new Map<Transfer, { progress: number; stillChecks: number }>();
  /** The user who was served longest ago comes first. */
  private readonly waiting = new Map<string, Transfer[]>();
  private isCheckDue = false;

  constructor(
    private readonly clock: Clock,
    private most: number,
  ) {}

  resize(most: number): void {
    this.most = most;
    this.admitWaiting();
  }

  /** False if the transfer has to wait. Its `run` must not reject. */
  add(transfer: Transfer): boolean {
    if (this.running.size < this.most) {
      this.begin(transfer, false);
      return true;
    }
    getOrAdd(this.waiting, transfer.owner, () => []).push(transfer);
    this.planCheck();
    return false;
  }

  private begin(transfer: Transfer, waited: boolean): void {
    this.running.set(transfer, { progress: transfer.progress(), stillChecks: 0 });
    void transfer.run(waited).finally(() => {
      this.running.delete(transfer);
      this.admitWaiting();
    });
  }

  private admitWaiting(): void {
    while (this.running.size < this.most && this.waiting.size > 0) {
      const turns = new Map<string, number>();
      for (const { owner } of this.running.keys()) turns.set(owner, (turns.get(owner) ?? 0) + 1);
      const [owner, line] = [...this.waiting].reduce((best, next) =>
        (turns.get(next[0]) ?? 0) < (turns.get(best[0]) ?? 0) ? next : best,
      );
      const transfer = line.shift();
      this.waiting.delete(owner);
      if (line.length > 0) this.waiting.set(owner, line);
      if (transfer) this.begin(transfer, true);
    }
  }

  private planCheck(): void {
    if (this.isCheckDue || this.waiting.size === 0) return;
    this.isCheckDue = true;
    this.clock.after(CHECK_MS, () => this.check());
  }

  private check(): void {
    for (const [transfer, seen] of this.running) {
      const progress = transfer.progress();
      Object.assign(seen, { progress, stillChecks: progress === seen.progress ? seen.stillChecks + 1 : 0 });
      if (seen.stillChecks >= MOST_STILL_CHECKS) this.running.delete(transfer);
    }
    this.admitWaiting();
    this.isCheckDue = false;
    this.planCheck();
  }
}
