// A large history, made by copying one job that has really run.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { getOrAdd } from "../../src/base/collections.ts";
import { silentLog } from "../../src/base/log.ts";
import type { AdRecord } from "../../src/languages/classad/index.ts";
import type { JobId } from "../../src/languages/joblog/events.ts";
import { sqlitePathOf } from "../../src/main/store-location.ts";
import { accessPointNameOf } from "../../src/protocol/addresses.ts";
import type { QueueRequest } from "../../src/protocol/requests.ts";
import { leadPostgresStore } from "../../src/store/postgres/leadership.ts";
import { openSqliteStore } from "../../src/store/sqlite/store.ts";
import type { PastJob, Store } from "../../src/store/store.ts";
import type { StoreChoice } from "../support/stores.js";
import { Site, until } from "./site.ts";
import { clusterOf, machineOf } from "./workload.ts";

const JOBS_PER_COMMIT = 5000;
export const ENDS_A_SECOND = 200;

/** Its one machine goes on ending whatever jobs it gets. */
export async function siteWithOnePastJob(folder: string, knobs: string, owner: string): Promise<Site> {
  const site = new Site(folder, knobs);
  try {
    site.add(...machineOf(0));
    await site.joined();
    await site.submit(owner, clusterOf(0, 1));
    site.goRound(1000 / ENDS_A_SECOND, (machine) => machine.running.size > 0 && machine.endOldestJob());
    await until(() => site.logged.terminated === 1);
    while ((await site.queueOf(owner).call({ kind: "queryHistory", selection: {} })).rows.length === 0);
    return site;
  } catch (error) {
    await site.close();
    throw error;
  }
}

/** Writes to the store while the manager is stopped. The clusters' ids must follow each other from 2. */
export async function fillHistory(
  site: Site,
  { url }: StoreChoice,
  owner: string,
  ids: readonly JobId[],
  differencesOf: (proc: number) => AdRecord = () => ({}),
): Promise<void> {
  const config = site.manager.configOf("SCHEDD");
  await site.manager.kill();
  const store = url === undefined ? openSqliteStore(sqlitePathOf(config)) : await leadStore(url);
  const [model] = await store.history({ accessPoint: accessPointNameOf(config), oldestFirst: true, limit: 1 });
  assert(model, "the first job is not in the history");
  const templates = new Map<number, PastJob["template"]>();
  for (let first = 0; first < ids.length; first += JOBS_PER_COMMIT) {
    const history = ids.slice(first, first + JOBS_PER_COMMIT).map(({ cluster, proc }) => {
      const template = getOrAdd(templates, cluster, () => ({ ...model.template, ClusterId: cluster }));
      const attributes = { ...model.attributes, ProcId: proc, ...differencesOf(proc) };
      return { ...model, cluster, proc, template, attributes };
    });
    await store.commit({ changes: [{ table: "counters", key: ["cluster"], body: templates.size + 1 }], history });
  }
  await store.close();
  site.manager.start();
  const probe = { kind: "queryHistory", selection: { targets: [{ cluster: 0 }] } } satisfies QueueRequest;
  while (
    !(await site
      .queueOf(owner)
      .call(probe)
      .catch(() => sleep(50)))
  );
}

function leadStore(url: string): Promise<Store> {
  const candidate = { name: "the benchmark", seat: "the benchmark", leaseMs: 600_000 };
  return leadPostgresStore({ server: { url }, ...candidate, log: silentLog, waiting() {}, lost: assert.fail });
}
