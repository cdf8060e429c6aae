import {
  type Batch,
  type Change,
  PAGED_TABLES,
  type PastJob,
  type Store,
  type StoredPastJob,
  TABLES,
} from "../store.ts";
import { writeBackup } from "./file.ts";

const ROWS_PER_READ = 500;
const USAGE_ROWS_PER_READ = 50;

/**
 * Writes a backup of what a manager holds in memory, with as much of the usage and the history as the lost store still gives.
 * Says whether that was all of it.
 */
export async function writeRescue(path: string, state: Batch, store: Store): Promise<boolean> {
  let isWhole = true;
  const rank = ({ table }: Change): number => TABLES.indexOf(table);
  // The last commit may have been written before it was found to be in vain.
  const nameOf = ({ cluster, proc, isRun, leftAtMs }: PastJob): string => `${cluster}.${proc} ${isRun && leftAtMs}`;
  const latest = new Set(state.history.map(nameOf));
  const lacking = (): never[] => {
    isWhole = false;
    return [];
  };
  async function* batches(): AsyncGenerator<Batch> {
    yield { changes: state.changes.toSorted((a, b) => rank(a) - rank(b)), history: [] };
    for (const table of PAGED_TABLES) {
      for (let from = 0; !Number.isNaN(from); ) {
        const rows = await store.page(table, { from, limit: USAGE_ROWS_PER_READ }).catch(lacking);
        yield { changes: rows.map(({ key, body }) => ({ table, key: [key], body }) as Change), history: [] };
        from = (rows.at(-1)?.key ?? Number.NaN) + 1;
      }
    }
    for (let afterSerial: number | undefined = 0; afterSerial !== undefined; ) {
      const page: StoredPastJob[] = await store
        .history({ oldestFirst: true, afterSerial, limit: ROWS_PER_READ, withRuns: true })
        .catch(lacking);
      yield { changes: [], history: page.filter((job) => !latest.has(nameOf(job))) };
      afterSerial = page.at(-1)?.serial;
    }
    yield { changes: [], history: state.history };
  }
  await writeBackup(path, batches());
  return isWhole;
}
