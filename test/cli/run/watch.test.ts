import { expect, test } from "vitest";
import { watchDag, watchJobs } from "../../../src/cli/run/watch.ts";
import { Status } from "../../../src/core/queue/job.ts";

const groupOf = (ad, status) => ({ ad, lastProc: 0, counts: Object.assign(Array(8).fill(0), { [status]: 1 }) });

/** A queue that has these groups until it is asked whether their jobs only need time. By then they have all ended. */
function watchOf(groups) {
  let hasEnded = false;
  const call = async ({ kind }) => {
    hasEnded ||= kind === "queryJobs";
    return { rows: kind === "groupJobs" && !hasEnded ? groups : [], totals: { all: [] } };
  };
  return {
    queue: { call },
    clusters: [{ id: 1, template: { PeriodicRelease: { expr: "time() > 0" } }, jobs: [{}] }],
    destination: { isOneMachine: true, session: { pool: async () => ({ call }) } },
    signal: new AbortController().signal,
    update() {},
  };
}

test.concurrent("a job that is released just as kuntur run would give up on it is followed to its end", async () => {
  const watch = watchOf([groupOf({ ClusterId: 1 }, Status.held)]);
  expect(await watchJobs(watch)).toEqual({ total: 1, done: 1, running: 0, held: 0 });
});

test.concurrent("so is a DAG's node", async () => {
  const dag = groupOf({ ClusterId: 1, DAG_NodesTotal: 1 }, Status.running);
  expect(await watchDag(watchOf([dag, groupOf({ ClusterId: 2 }, Status.held)]))).toHaveProperty("ended");
});
