import type { Clock } from "../base/clock.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { type Hold, HoldCode, type RunId } from "../core/queue/outcome.ts";
import type { FromAccessPoint, OwnedRunFiles } from "../protocol/access-messages.ts";
import type { UserFiles } from "../transfer/user-files.ts";

const MOST_ATTEMPTS = 5;
const RETRY_MS = 1000;
const MAX_REMEMBERED = 1000;

/** Moves the output of the run that the manager has chosen into place, and clears away that of the others. */
export class Publisher {
  private readonly underWay = new Set<RunId>();
  /** The latest deliveries. A manager that missed the answer asks again, and by then the files may have moved on. */
  private readonly delivered = new Set<string>();

  constructor(
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly filesOf: (owner: string) => UserFiles,
    private readonly report: (message: FromAccessPoint) => void,
  ) {}

  async publish(files: OwnedRunFiles): Promise<void> {
    const { run } = files;
    if (this.underWay.has(run)) return;
    this.underWay.add(run);
    const delivery = `${run} ${files.receipt}`;
    const hold = this.delivered.has(delivery) ? undefined : await this.moveIntoPlace(files);
    if (!hold && files.receipt !== undefined) this.remember(delivery);
    this.underWay.delete(run);
    this.report({ kind: "published", run, hold });
  }

  async discard({ owner, ...files }: OwnedRunFiles): Promise<void> {
    try {
      await this.filesOf(owner).discard(files);
    } catch (error) {
      this.log.warn({ owner, run: files.run, problem: messageOf(error) }, "cannot remove staged output");
    }
  }

  private remember(delivery: string): void {
    this.delivered.add(delivery);
    const [oldest = delivery] = this.delivered;
    if (this.delivered.size > MAX_REMEMBERED) this.delivered.delete(oldest);
  }

  /** A user's problem comes back as a hold. A rejection means that the process that acts for them has died. */
  private async moveIntoPlace({ owner, ...files }: OwnedRunFiles): Promise<Hold | undefined> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.filesOf(owner).publish(files);
      } catch (error) {
        const reason = `Cannot put the job's output in place: ${messageOf(error)}`;
        if (attempt === MOST_ATTEMPTS) return { code: HoldCode.transferOutputError, subcode: 0, reason };
        await new Promise<void>((resolve) => this.clock.after(RETRY_MS, resolve));
      }
    }
  }
}
