import { JSON_OPTION, printResult } from "../cli/json.ts";
import { defineCommand, usageError } from "../client/command.ts";
import { loadConfig } from "../os/config.ts";
import { adoptStore, storeMemoryOf } from "../os/store-memory.ts";

export const command = defineCommand({
  summary: "Make this machine forget its store, so that it can start afresh or join another pool",
  details:
    "Run it as the pool's account or root. It deletes nothing. A manager then uses whatever store it finds, or makes " +
    "an empty one. Jobs that run on this machine are killed if that store does not know them.",
  options: { ...JSON_OPTION },
  run(args) {
    if (args.operands.length > 0) throw usageError("it takes no operands");
    const config = loadConfig({ subsystem: "MASTER" });
    const [forgotten] = storeMemoryOf(config).recall();
    if (!forgotten) return printResult(args, {}, "This machine belongs to no store.\n");
    adoptStore(config);
    return printResult(
      args,
      { forgotten },
      `Forgot the store ${forgotten}. This machine will accept the next store that it finds.\n`,
    );
  },
});
