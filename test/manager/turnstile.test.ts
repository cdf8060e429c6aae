import { expect, test } from "vitest";
import { Throttle } from "../../src/manager/links/agent-sessions.ts";

test("work passes at once while there is little, and otherwise over several turns, in order", () => {
  const clock = { ms: 0, turn: [], monotonicMs: () => clock.ms, soon: (action) => clock.turn.push(action) };
  const turnstile = new Throttle(clock);
  const done = [];
  for (let number = 0; number < 7; number++)
    turnstile.pass(() => {
      done.push(number);
      clock.ms += 4;
    });
  expect(done).toEqual([0, 1, 2]);
  clock.turn.shift()();
  expect(done).toEqual([0, 1, 2, 3, 4, 5]);
  while (clock.turn.length > 0) clock.turn.shift()();
  expect(done).toEqual([0, 1, 2, 3, 4, 5, 6]);
});
