import { tmpdir, totalmem } from "node:os";
import { expect, test } from "vitest";
import { healthOf } from "../../src/agent/linux/health.ts";
import { configFromText } from "../../src/languages/config/index.ts";

test("health is what the kernel says now", () => {
  const health = healthOf(configFromText(`EXECUTE = ${tmpdir()}`));
  expect(health.freeDiskKiB).toBeGreaterThan(0);
  expect(health.availableMemoryMiB).toBeGreaterThan(0);
  expect(health.availableMemoryMiB).toBeLessThan(totalmem() / 2 ** 20);
  expect(health.memoryStallPercent).toBeLessThanOrEqual(100);
});

test("a scratch folder that has gone has no room", () => {
  expect(healthOf(configFromText("EXECUTE = /absent/execute")).freeDiskKiB).toBe(0);
});
