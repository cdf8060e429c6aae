import { type Batch, type Change, type Store, type StoredPastJob, TABLES } from "../store.ts";
import { writeBackup } from "./file.ts";

const ROWS_PER_READ = 500;

/**
 * Writes a backup of what a manager holds in memory, with as much of the history as the lost store still gives.
 * Says whether that was all of it.
 */
export async function writeRescue(path: string, state: Batch, store: Store): Promise<boolean> {
  let isWhole = true;
  const rank = ({ table }: Change): number => TABLES.indexOf(table);
  // The last commit may have been written before it was found to be in vain.
  const latest = new Set(state.history.map(({ cluster, proc }) => `${cluster}.${proc}`));
  async function* batches(): AsyncGenerator<Batch> {
    yield { changes: state.changes.toSorted((a, b) => rank(a) - rank(b)), history: [] };
    for (let afterSerial: number | undefined = 0; afterSerial !== undefined; ) {
      const page: StoredPastJob[] = await store
        .history({ oldestFirst: true, afterSerial, limit: ROWS_PER_READ })
        .catch(() => {
          isWhole = false;
          return [];
        });
      yield { changes: [], history: page.filter(({ cluster, proc }) => !latest.has(`${cluster}.${proc}`)) };
      afterSerial = page.at(-1)?.serial;
    }
    yield { changes: [], history: state.history };
  }
  await writeBackup(path, batches());
  return isWhole;
}
