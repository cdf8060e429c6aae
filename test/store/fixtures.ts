import { randomUUID } from "node:crypto";
import { silentLog } from "../../src/base/log.ts";
import { leadPostgresStore } from "../../src/store/postgres/leadership.ts";

export const job = (cluster, proc, body) => ({ table: "jobs", key: [cluster, proc], body });
export const commit = (store, changes, history = []) => store.commit({ changes, history });

export function past(cluster, proc, more = {}) {
  const attributes = { ProcId: proc };
  return {
    cluster,
    proc,
    accessPoint: "ap",
    owner: "ann",
    leftAtMs: 1000,
    template: { ClusterId: cluster },
    attributes,
    ...more,
  };
}

export async function rowsOf(store, table) {
  const rows = [];
  await store.scan(table, (key, body) => rows.push([...key, body]));
  return rows;
}

/** Resolves with the store once this candidate leads. */
export function lead(url, options = {}) {
  const defaults = { name: "a test", seat: randomUUID(), leaseMs: 30_000, log: silentLog, waiting() {}, lost() {} };
  return leadPostgresStore({ server: { url }, ...defaults, ...options });
}
