import { setTimeout as sleep } from "node:timers/promises";
import { type ErrorInfo, messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { delegateTo, type Store } from "./store.ts";

/** Filler that takes up room on the store's disk, so that there is some to give back when the disk is full. */
export interface Ballast {
  /** Which disk, in words for its administrator. */
  readonly disk: string;
  /** How long to wait between calls of `lay`. */
  readonly restMs: number;
  /** Lays it if it is missing, provided that as much room again is left. Says whether it lies there. */
  lay(): Promise<boolean>;
  release(): Promise<void>;
  /** Whether the disk is nearly full, where that can be seen before a write fails. */
  isRoomShort?(): boolean;
  meansFull(error: unknown): boolean;
}

const RETRY_PAUSE_MS = 500;

/** A store that outlasts a full disk: it asks for no new work, lives on the ballast's room, and then waits for more. */
export function withReserve(store: Store, ballast: Ballast, log: Log, stalled: () => void): Store {
  const { disk } = ballast;
  const closed = new AbortController();
  const shortage: ErrorInfo = {
    code: "store-full",
    problem: `the pool takes no new jobs for now, because ${disk} is full or nearly so`,
    cure: "ask the pool's administrator to make room there, and then submit again",
  };
  let isSpent = false;
  let isStalled = false;
  let wasShort = false;

  const isShort = (): boolean => {
    const isShortNow = isSpent || isStalled || (ballast.isRoomShort?.() ?? false);
    if (isShortNow && !wasShort) log.error({ disk }, "the store is short of room, so submits are refused");
    if (wasShort && !isShortNow) log.info({ disk }, "the store has room again");
    wasShort = isShortNow;
    return isShortNow;
  };
  const failed = (error: unknown): void => {
    if (!closed.signal.aborted) log.warn({ problem: messageOf(error) }, "cannot tend the store's reserve");
  };
  const tend = async (): Promise<void> => {
    do {
      try {
        if (!isStalled) isSpent = !(await ballast.lay());
        isShort();
      } catch (error) {
        failed(error);
      }
    } while (await sleep(ballast.restMs, true, { signal: closed.signal }).catch(() => false));
  };
  void tend();

  return {
    ...delegateTo(store),
    shortage: () => (isShort() ? shortage : undefined),
    async commit(batch, onStall) {
      for (let failures = 0; ; failures++) {
        try {
          await store.commit(batch);
          isStalled = false;
          return;
        } catch (error) {
          if (!ballast.meansFull(error)) throw error;
        }
        isSpent = true;
        await ballast.release().catch(failed);
        if (failures === 1) {
          log.error({ disk }, "the store's reserve is used up, so every change waits for room");
          isStalled = true;
          onStall?.();
          stalled();
        }
        if (failures > 0) await sleep(RETRY_PAUSE_MS, undefined, { signal: closed.signal });
      }
    },
    dropHistory: (serials) =>
      store.dropHistory(serials).catch((error: unknown) => {
        if (ballast.meansFull(error)) return false;
        throw error;
      }),
    // A job then has two records, of which the newer counts.
    markAsRuns: (serials) =>
      store.markAsRuns(serials).catch((error: unknown) => {
        if (!ballast.meansFull(error)) throw error;
      }),
    close() {
      closed.abort();
      return store.close();
    },
  };
}
