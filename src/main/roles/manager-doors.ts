import { listenLocally } from "../../host/local-socket.ts";
import { isPoolAccount } from "../../host/pool-account.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Manager } from "../../manager/manager.ts";
import { managerAddress, poolAddress } from "../../protocol/addresses.ts";

/** Lets callers in. Only a manager that leads does this, so whoever answers is the one to talk to. */
export async function openManagerDoors(config: Config, manager: Manager): Promise<void> {
  const isTrusted = (uid: number): boolean => isPoolAccount(config, uid);
  await listenLocally(managerAddress(poolAddress(config)), isTrusted, (link) => manager.accept(link));
}
