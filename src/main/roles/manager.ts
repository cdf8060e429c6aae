import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { systemClock } from "../../host/clock.ts";
import { ensureFolder } from "../../host/folders.ts";
import { listenLocally } from "../../host/local-socket.ts";
import { isOwnAccount, isPoolAccount } from "../../host/pool-account.ts";
import { SYSTEM_ENVIRONMENT } from "../../languages/classad/index.ts";
import { Manager } from "../../manager/manager.ts";
import { managerAddress, poolAddress } from "../../protocol/addresses.ts";
import { openSqliteStore } from "../../store/sqlite-store.ts";
import type { StartRole } from "./running-role.ts";

export const start: StartRole = async (config, log) => {
  const path = join(ensureFolder(config, "SPOOL"), "kuntur.sqlite");
  // Jobs' ads hold users' environments, which only ALLOW_READ may give away.
  closeSync(openSync(path, "a", 0o600));
  const store = openSqliteStore(path);
  const failed = (error: unknown): void => {
    log.error({ err: error }, "a commit failed, so the manager will start afresh from the store");
    process.exit(1);
  };
  const manager = await Manager.start({
    config,
    clock: systemClock,
    env: SYSTEM_ENVIRONMENT,
    log,
    store,
    isOwnAccount,
    failed,
  });
  const isTrusted = (uid: number): boolean => isPoolAccount(config, uid);
  await listenLocally(managerAddress(poolAddress(config)), isTrusted, (link) => manager.accept(link));
  return {
    reconfigure: (next) => manager.reconfigure(next),
    async shutDown() {
      await manager.stop();
      await store.close();
    },
  };
};
