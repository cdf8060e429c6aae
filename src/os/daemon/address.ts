import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../../languages/config/index.ts";

/**
 * Names the supervisor's own socket. Commands find it here rather than work it out from `COLLECTOR_HOST`, since they must
 * reach the supervisor just when the configuration no longer says what it started with.
 */
export function supervisorAddressFile(config: Config): string {
  return join(config.string("LOCK"), "kuntur-master.address");
}

export function readSupervisorAddress(config: Config): string {
  return readFileSync(supervisorAddressFile(config), "utf8").trim();
}
