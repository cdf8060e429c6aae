import type { Clock } from "../base/clock.ts";
import { type Complaint, UserError } from "../base/errors.ts";
import type { Reply } from "./greeting.ts";

/** Calls that are under way on one link, and may be answered in any order. */
export class PendingCalls<Answer> {
  private readonly waiting = new Map<number, (reply: Reply<Answer>) => void>();
  private lastId = 0;

  constructor(private readonly clock: Clock) {}

  /** Rejects with `silence` if no reply has come within the time limit. */
  call(send: (id: number) => void, limitMs: number, silence: Complaint): Promise<Answer> {
    const id = ++this.lastId;
    return new Promise((resolve, reject) => {
      const cancel = this.clock.after(limitMs, () => this.settle({ id, complaint: silence }));
      this.waiting.set(id, ({ answer, complaint }) => {
        cancel();
        if (answer === undefined) reject(new UserError(complaint ?? silence));
        else resolve(answer);
      });
      send(id);
    });
  }

  settle(reply: Reply<Answer>): void {
    this.waiting.get(reply.id)?.(reply);
    this.waiting.delete(reply.id);
  }

  failAll(complaint: Complaint): void {
    for (const id of this.waiting.keys()) this.settle({ id, complaint });
  }
}
