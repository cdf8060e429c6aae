import type { Log } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Pace } from "../../supervisor/supervisor.ts";

export interface RunningRole {
  reconfigure(config: Config): void;
  shutDown(pace: Pace): void | Promise<void>;
}

export type StartRole = (config: Config, log: Log) => Promise<RunningRole>;
