import { describeComplaint, UserError } from "../base/errors.ts";
import { type Config, unenforceableRestrictions } from "../languages/config/index.ts";
import { loadConfig } from "./config.ts";

/** A daemon's configuration. One that asks for a restriction that Kuntur cannot enforce is refused. */
export function loadDaemonConfig(subsystem: string): Config {
  const config = loadConfig({ subsystem });
  const restrictions = unenforceableRestrictions(config, subsystem);
  if (restrictions.length === 0) return config;
  throw new UserError({ code: "unenforceable", problem: restrictions.map(describeComplaint).join("\n") });
}
