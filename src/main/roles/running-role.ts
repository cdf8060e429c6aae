import type { Log } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Leaving } from "../../protocol/role-messages.ts";
import type { Pace } from "../../protocol/supervisor-messages.ts";

export interface RunningRole {
  reconfigure(config: Config): void;
  /** Takes all the names of `DAEMON_LIST` that are off, in a role that stands for several. */
  switchOff?(daemons: readonly string[]): void;
  shutDown(pace: Pace): void | Promise<void>;
}

export type StartRole = (
  config: Config,
  log: Log,
  switchedOff: readonly string[],
  leave: (why: Leaving) => void,
) => Promise<RunningRole>;
