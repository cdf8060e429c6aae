import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import type { TransferPurpose } from "../../protocol/greeting.ts";
import { EarlyEnd, oneLine } from "./early-end.ts";
import type { RunHeader } from "./run-record.ts";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 5000;

export type Dial = (accessPoint: string, run: RunId, purpose: TransferPurpose) => Promise<Duplex>;

export interface Transfer<Result> {
  readonly run: RunId;
  readonly header: RunHeader;
  readonly purpose: TransferPurpose;
  /** After this there is no further try. */
  readonly lastTry: AbortSignal;
  /** This breaks off the try that is under way. */
  readonly breakOff: AbortSignal;
  attempt(channel: Duplex): Promise<Result>;
}

/** Sees transfers through restarts of the access point. */
export class Transfers {
  constructor(
    private readonly dial: Dial,
    private readonly log: Log,
  ) {}

  /** Undefined if a signal ended it. Throws an `EarlyEnd` if the run is superseded or its access point is away for its lease. */
  async perform<Result>(transfer: Transfer<Result>): Promise<Result | undefined> {
    const { run, header, lastTry, breakOff } = transfer;
    let reachedAtMs = performance.now();
    const attempt = (channel: Duplex): Promise<Result> =>
      transfer.attempt(channel).finally(() => {
        reachedAtMs = performance.now();
      });
    for (let pauseMs = FIRST_PAUSE_MS; !breakOff.aborted; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      try {
        return await this.tryOnce({ ...transfer, attempt });
      } catch (error) {
        if (error instanceof EarlyEnd) throw error;
        if (lastTry.aborted) break;
        if (header.leaseSeconds > 0 && performance.now() - reachedAtMs >= header.leaseSeconds * 1000) {
          throw new EarlyEnd({
            kind: "lost",
            reason: `The access point was out of reach for the job's lease: ${oneLine(error)}`,
          });
        }
        if (pauseMs === FIRST_PAUSE_MS) this.log.warn({ run, error: oneLine(error) }, "a transfer broke; retrying");
      }
      // The jitter keeps a machine's runs from all coming back at the same moment.
      await sleep(pauseMs * (0.5 + Math.random() / 2), undefined, { signal: lastTry }).catch(() => {});
    }
    return undefined;
  }

  private async tryOnce<Result>(transfer: Transfer<Result>): Promise<Result> {
    const channel = await this.connect(transfer);
    const breakChannel = (): void => void channel.destroy();
    transfer.breakOff.addEventListener("abort", breakChannel);
    try {
      return await transfer.attempt(channel);
    } finally {
      transfer.breakOff.removeEventListener("abort", breakChannel);
    }
  }

  /** A frozen access point may never answer, and a stop must not wait for it. */
  private async connect({ run, header, purpose, breakOff }: Transfer<unknown>): Promise<Duplex> {
    const dialling = this.dial(header.accessPoint, run, purpose);
    return new Promise((resolve, reject) => {
      const giveUp = (): void => reject(breakOff.reason);
      breakOff.addEventListener("abort", giveUp);
      dialling
        .then((channel) => (breakOff.aborted ? void channel.destroy() : resolve(channel)))
        .catch((error) => reject(error instanceof UserError ? superseded(error) : error))
        .finally(() => breakOff.removeEventListener("abort", giveUp));
    });
  }
}

function superseded(error: UserError): EarlyEnd {
  return new EarlyEnd({ kind: "lost", reason: `The access point no longer takes this run: ${oneLine(error)}` });
}
