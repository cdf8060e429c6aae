import { expect, test } from "vitest";
import { convertedText, RUNS_WITH_STATES } from "../../src/store/migrations.ts";

const place = { machine: "node", slotName: "slot1_1@node", claim: { slotId: 1, resources: { Cpus: 1 }, assets: {} } };
const common = { id: "1-1", cluster: 2, proc: 0, matchedAtMs: 5, pause: "by \u0000 \udc80" };
const stop = { order: { reason: "held", graceSeconds: 9, returnStreams: false }, deferred: [{ kind: "held" }] };
const end = { outcome: { ending: { kind: "exited" }, staged: true, receipt: "r" }, endedAtMs: 8 };
const migrated = (run) => JSON.parse(convertedText(JSON.stringify(run), RUNS_WITH_STATES));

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
  const run = migrated({ ...common, ...place, ...before });
  expect(run).toEqual({ ...common, claims: [place], ...after });
  expect(migrated(run)).toEqual(run);
});

test("a damaged run is left as it is, for the manager to set aside", () => {
  expect(convertedText('{"claim":', RUNS_WITH_STATES)).toBe('{"claim":');
});
