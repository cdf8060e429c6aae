import { expect, test } from "vitest";
import { bodyOf } from "../../src/store/store.ts";

const place = { machine: "node", slotName: "slot1_1@node", claim: { slotId: 1, resources: { Cpus: 1 }, assets: {} } };
const common = { id: "1-1", cluster: 2, proc: 0, matchedAtMs: 5, pause: "by \u0000 \udc80" };
const stop = { order: { reason: "held", graceSeconds: 9, returnStreams: false }, deferred: [{ kind: "held" }] };
const end = { outcome: { ending: { kind: "exited" }, staged: true, receipt: "r" }, endedAtMs: 8 };

test.for([
  [{}, { state: "starting" }],
  [{ executingSinceMs: 6 }, { state: "executing", executingSinceMs: 6 }],
  [{ stopping: stop }, { state: "stopping", stop }],
  [{ publishing: end }, { state: "publishing", ...end }],
  [
    { executingSinceMs: 6, stopping: stop, publishing: end },
    { state: "publishing", executingSinceMs: 6, stop, ...end },
  ],
])("a run that release 0.1.0 stored with %j gets its state and a list of claims", ([before, after]) => {
  const run = bodyOf("runs", JSON.stringify({ ...common, ...place, ...before }));
  expect(run).toEqual({ ...common, claims: [place], ...after });
  expect(bodyOf("runs", JSON.stringify(run))).toEqual(run);
});
