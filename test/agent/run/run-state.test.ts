import assert from "node:assert/strict";
import fc from "fast-check";
import { expect, test } from "vitest";
import { adoptRun, beginRun, stepRun } from "../../../src/agent/run/run-state.ts";
import { NO_USAGE } from "../../../src/core/queue/outcome.ts";

const NOW = { nowMs: 1000, usage: NO_USAGE };
const HOLD = { code: 12, subcode: 2, reason: "an output is missing" };
const INPUTS = { streamed: true, bytes: 1, snapshot: { streamed: [], stamps: [] } };
const CHECKPOINT_CODE = 85;
const STOP = { reason: "evicted", graceSeconds: 5, returnStreams: true };

const exits = (cause) =>
  [
    { kind: "code", code: 0 },
    { kind: "code", code: 1 },
    { kind: "code", code: CHECKPOINT_CODE },
    { kind: "signal", signal: 9 },
  ].map((exit) => ({ kind: "exit", atMs: 2000, cause, exit }));
const SHIM_ENDS = [
  ...["self", "self", "self", "self", "stop", "stop", "memory", "lease", "signal", "container"].flatMap(exits),
  { kind: "failed", step: "execute", errno: 2 },
  ...["vanished", "unserved", "unlaunched"].map((kind) => ({ kind })),
].map((end) => ({ kind: "shimEnded", end }));
const TRANSFERS = [{ bytes: 1, receipt: "r" }, { bytes: 1, receipt: "r" }, { bytes: 0, hold: HOLD }, undefined];
const FETCHED = [{ inputs: INPUTS }, { expected: [{ path: "/out" }] }, {}].map((how) => ({ kind: "fetched", ...how }));

/** What each task can come back with, apart from an error. */
const RESULTS = {
  create: [{ kind: "created" }],
  fetch: [...FETCHED, ...FETCHED, { kind: "notFetched", hold: HOLD }, { kind: "notFetched" }],
  plan: [{ kind: "planned", launch: {} }],
  launch: SHIM_ENDS,
  relaunch: SHIM_ENDS,
  attach: SHIM_ENDS,
  settle: [{ kind: "settled" }, { kind: "settled", hasReachedLimit: true }],
  check: [{ kind: "checked" }, { kind: "checked", hold: HOLD }],
  save: TRANSFERS.map((saved) => ({ kind: "saved", saved })),
  awaitRestart: [{ kind: "shimLeft" }],
  stage: TRANSFERS.map((staged) => ({ kind: "staged", staged })),
};
const ERROR = { kind: "error", problem: "it broke" };
const UNASKED = [
  { kind: "stop", order: STOP },
  { kind: "stop", order: { reason: "removed", graceSeconds: 0, returnStreams: false, cause: "remove" } },
  { kind: "started", atMs: 1500 },
  { kind: "overLimit", peak: { usedKiB: 4096, mappedFileKiB: 0 } },
  { kind: "streamsFailed", reason: HOLD.reason, hold: HOLD },
  ...["suspend", "resume", "diskFull"].map((kind) => ({ kind })),
];

const headers = fc
  .constantFrom(undefined, { onEviction: true }, { onEviction: false, exit: { kind: "code", number: CHECKPOINT_CODE } })
  .map((checkpoints) => ({
    slotName: "slot1",
    killSignals: { remove: 15, hold: 15, other: 15 },
    memory: { limitMiB: 1 },
    names: { folder: "/", executable: "job" },
    checkpoints,
  }));
const maybe = (value) => fc.constantFrom(undefined, value);
const records = fc.record({
  run: headers,
  inputs: maybe(INPUTS),
  relaunch: maybe({}),
  restart: maybe({ count: 1, atMs: 500, usage: NO_USAGE }),
  stop: maybe(STOP),
  startedAtMs: maybe(100),
});
/** A number picks among the results of the task under way. Anything else arrives whether or not it is due. */
const moves = fc.array(
  fc.oneof(
    { weight: 12, arbitrary: fc.nat() },
    { weight: 4, arbitrary: fc.constantFrom(...UNASKED) },
    { weight: 1, arbitrary: fc.constantFrom(...Object.values(RESULTS)).chain((all) => fc.constantFrom(...all)) },
    { weight: 1, arbitrary: fc.constant(ERROR) },
  ),
  { maxLength: 40, size: "max" },
);

test("in any order of events a run has one outcome, launches nothing after a stop, and exits only with its output", () => {
  const reached = new Set();
  const check = (record, isAdopted, script) => {
    let run;
    let task;
    let isStopped = isAdopted && record.stop !== undefined;
    let hasSandbox = isAdopted && record.inputs !== undefined;
    const outcomes = [];

    const take = ([next, ...effects], event) => {
      assert(outcomes.length === 0 || effects.length === 0, "something followed the outcome");
      const tasks = effects.filter(({ kind }) => kind in RESULTS);
      // Each live state waits for exactly one task.
      assert.equal(tasks.length, next.state !== run?.state && next.state !== "ended" ? 1 : 0);
      for (const effect of effects) {
        assert(!(isStopped && effect.kind.endsWith("launch")), "a launch followed a stop");
        if (effect.kind === "signal") isStopped = true;
        if (effect.kind === "plan") hasSandbox = effect.inputs !== undefined;
        if (effect.report?.kind !== "ended") continue;
        const { outcome } = effect.report;
        outcomes.push(outcome);
        reached.add(outcome.ending.kind);
        assert.notEqual(event.kind, "stop");
        if (outcome.ending.kind !== "exited" || !hasSandbox) continue;
        assert.deepEqual([task.scope.kind, event.staged.hold, outcome.staged], ["everything", undefined, true]);
      }
      run = next;
      task = tasks[0] ?? task;
      reached.add(run.state);
    };
    const play = (move) => {
      const event = typeof move === "number" ? RESULTS[task.kind][move % RESULTS[task.kind].length] : move;
      isStopped ||= event.kind === "stop";
      take(stepRun(run, event, NOW), event);
    };

    take(isAdopted ? adoptRun(record, NOW) : beginRun(record.run, {}));
    script.forEach(play);
    // Once its tasks answer, and the job exits, the run must end.
    for (let turns = 0; turns < 12; turns++) play(0);
    expect([run.state, outcomes.length]).toEqual(["ended", 1]);
  };
  fc.assert(fc.property(records, fc.boolean(), moves, check), { seed: 1, numRuns: 1500 });

  const states = "creating fetching planning running settling checking saving restarting staging stagingStreams ended";
  expect(reached).toEqual(new Set(`${states} exited failed stopped lost refused`.split(" ")));
});
