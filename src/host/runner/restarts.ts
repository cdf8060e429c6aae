import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import type { RunId } from "../../core/queue/outcome.ts";
import type { RecordFolder } from "../shim/record-folder.ts";
import { type Entries, entryLine } from "./run-record.ts";

const POLL_MS = 5;
const CARRIED_OVER = /^(run|inputs|urls|relaunch) /;

/** A shim's news goes by the run's name, so all that the last one had to say must be heard before the next begins. */
export async function untilShimHasLeft(records: RecordFolder, run: RunId): Promise<void> {
  for (let isThere = true; isThere; await setImmediate()) {
    isThere = records.isLocked(run);
    await sleep(POLL_MS);
  }
}

/** A record tells of one launch, so a job that starts again after a checkpoint gets a new one in one step. */
export function renewRecord(
  records: RecordFolder,
  run: RunId,
  { restart, peak }: Pick<Entries, "restart" | "peak">,
  isSuspended: boolean,
): void {
  const kept = records.read(run).filter((line) => CARRIED_OVER.test(line));
  const orders = isSuspended ? ["suspend"] : [];
  records.replace(run, [...kept, entryLine("peak", peak), entryLine("restart", restart), ...orders]);
}
