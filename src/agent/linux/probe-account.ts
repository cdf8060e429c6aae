import type { Config } from "../../languages/config/index.ts";
import { isPersonalPool, ownUid } from "../../os/pool-account.ts";
import { accountByName } from "../../os/system.ts";
import type { Ids } from "./probe.ts";

/** An agent that is root runs cron jobs as the pool's account, as HTCondor does. Without one, they run as the agent. */
export function probeAccountOf(config: Config): Ids | undefined {
  if (ownUid() !== 0 || isPersonalPool(config)) return undefined;
  const [, uid, gid] = /^(\d+)\.(\d+)$/.exec(config.string("CONDOR_IDS")) ?? [];
  return uid === undefined ? accountByName("condor") : { uid: Number(uid), gid: Number(gid) };
}
