import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/hosts/*.hosts.ts"],
    testTimeout: 900_000,
    hookTimeout: 300_000,
    maxWorkers: 1,
    reporters: ["verbose"],
    disableConsoleIntercept: true,
  },
});
