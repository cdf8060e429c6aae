import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { TransferQueue } from "../../src/access/transfers.ts";
import { systemClock } from "../../src/os/system.ts";

function queueOf(most: number) {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const queue = new TransferQueue(systemClock, most);
  const begun = new Map<string, () => void>();
  return {
    queue,
    begun: () => [...begun.keys()].join(" "),
    add: (name: string, progress = () => 0) =>
      queue.add({ owner: name.slice(0, -1), progress, run: () => new Promise((end) => begun.set(name, end)) }),
    end: async (name: string) => {
      begun.get(name)?.();
      await setImmediate();
    },
  };
}

test("a free turn goes to the user who has the fewest", async () => {
  const { queue, add, end, begun } = queueOf(2);
  for (const name of ["ann1", "ann2", "ann3", "ann4", "bob1", "bob2"]) add(name);
  expect(begun()).toBe("ann1 ann2");
  await end("ann1");
  await end("ann2");
  await end("bob1");
  expect(begun()).toBe("ann1 ann2 bob1 ann3 bob2");
  queue.resize(3);
  expect(begun()).toMatch(/ann4$/);
});

test("a transfer that stands still loses its turn, and one that moves keeps it", async () => {
  const { add, end, begun } = queueOf(2);
  let bytes = 0;
  add("frozen1");
  for (const name of ["ann1", "ann2", "ann3"]) add(name, () => bytes++);
  vi.advanceTimersByTime(15_000);
  expect(begun()).toBe("frozen1 ann1");
  vi.advanceTimersByTime(600_000);
  await end("frozen1");
  expect(begun()).toBe("frozen1 ann1 ann2");
});
