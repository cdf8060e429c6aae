// The little of vitest that the shared tests use. The real one takes minutes to start on an emulated processor.
import { setTimeout as sleep } from "node:timers/promises";

type Work = () => unknown;

const tests: { name: string; body: Work }[] = [];
const cleanUps: Work[] = [];

export function test(name: string, body: Work): void {
  tests.push({ name, body });
}

export function onTestFinished(cleanUp: Work): void {
  cleanUps.push(cleanUp);
}

export const vi = {
  async waitUntil(probe: Work, { timeout }: { timeout: number }): Promise<unknown> {
    for (const deadline = Date.now() + timeout; Date.now() < deadline; await sleep(50)) {
      const result = probe();
      if (result) return result;
    }
    throw new Error(`gave up waiting for ${String(probe)}`);
  },
};

/** Stops at the first failure, by throwing it. */
export async function runTests(): Promise<void> {
  for (const { name, body } of tests) {
    console.log(`  ${name}`);
    await body();
    for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
  }
}
