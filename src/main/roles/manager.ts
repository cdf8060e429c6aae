import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { classAdEnvironment } from "../../host/classad-environment.ts";
import { systemClock } from "../../host/clock.ts";
import { ensureFolder } from "../../host/folders.ts";
import { isOwnAccount } from "../../host/pool-account.ts";
import { Manager } from "../../manager/manager.ts";
import { openSqliteStore } from "../../store/sqlite-store.ts";
import { openManagerDoors } from "./manager-doors.ts";
import type { StartRole } from "./running-role.ts";

const EVALUATES_FOR = ["COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD"];

export const start: StartRole = async (config, log, switchedOff) => {
  const path = join(ensureFolder(config, "SPOOL"), "kuntur.sqlite");
  // Jobs' ads hold users' environments, which only ALLOW_READ may give away.
  closeSync(openSync(path, "a", 0o600));
  const store = openSqliteStore(path);
  const failed = (error: unknown): void => {
    log.error({ err: error }, "a commit failed, so the manager will start afresh from the store");
    process.exit(1);
  };
  const env = classAdEnvironment(config, EVALUATES_FOR);
  const manager = await Manager.start({
    config,
    clock: systemClock,
    env,
    log,
    store,
    isOwnAccount,
    failed,
  });
  manager.switchOff(switchedOff);
  await openManagerDoors(config, manager);
  return {
    reconfigure(next) {
      const nextEnv = classAdEnvironment(next, EVALUATES_FOR);
      manager.reconfigure(next);
      Object.assign(env, nextEnv);
    },
    switchOff: (daemons) => manager.switchOff(daemons),
    async shutDown() {
      await manager.stop();
      await store.close();
    },
  };
};
