import { secondsOf } from "../../base/clock.ts";
import { UserError } from "../../base/errors.ts";
import type { Batch, Change, ReplaceableStore } from "../store.ts";

export interface RestoreOptions {
  /** For messages. */
  readonly name: string;
  readonly mayOverwrite: boolean;
  /** Cluster ids to leave unused, since the pool may have handed them out after the backup. */
  readonly skippedClusters: number;
}

export interface Restored {
  nextCluster: number;
  /** Those that the store has no revocation for. */
  unrevokedTokens: number;
}

/** Replaces all that the store holds, or nothing. What it knew of epochs, cluster ids and revocations is kept. */
export async function restore(
  store: ReplaceableStore,
  backup: AsyncIterable<Batch>,
  options: RestoreOptions,
): Promise<Restored> {
  const counters = new Map<string, number>();
  const revocations = new Map<string, number | undefined>();
  await store.scan("counters", ([name], value) => counters.set(name, value));
  await store.scan("tokens", ([id], { revokedAtMs }) => revocations.set(id, revokedAtMs));
  if (counters.size > 0 && !options.mayOverwrite) {
    throw new UserError({
      code: "store-not-empty",
      problem: `the store ${options.name} holds a pool already`,
      cure: "keep it with `kuntur backup` if it matters, and add --force to replace it",
    });
  }

  const restored = { nextCluster: 0, unrevokedTokens: 0 };
  const saved = { epoch: 0, cluster: 0 };
  const amended = (change: Change): Change => {
    if (change.table === "counters") saved[change.key[0]] = change.body ?? 0;
    if (change.table !== "tokens" || !change.body) return change;
    const revokedAtMs = change.body.revokedAtMs ?? revocations.get(change.key[0]);
    if (revokedAtMs === undefined) restored.unrevokedTokens++;
    return { ...change, body: { ...change.body, revokedAtMs } };
  };
  async function* batches(): AsyncGenerator<Batch> {
    for await (const { changes, history } of backup) yield { changes: changes.map(amended), history };
    const epoch = 1 + Math.max(saved.epoch, counters.get("epoch") ?? 0, secondsOf(Date.now()));
    const cluster = Math.max(saved.cluster + options.skippedClusters, counters.get("cluster") ?? 0);
    restored.nextCluster = cluster + 1;
    const changes: Change[] = [
      { table: "counters", key: ["epoch"], body: epoch },
      { table: "counters", key: ["cluster"], body: cluster },
    ];
    yield { changes, history: [] };
  }
  await store.replaceWith(batches());
  return restored;
}
