import type { Expr } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { parsePlainEnvironment, parseQuotedEnvironment } from "../../languages/submit/job-environment.ts";
import { type LimitSettings, limitSettingsOf } from "./confinement.ts";

/** What the configuration says about running jobs. */
export interface Settings {
  readonly execute: string;
  /** Both domains are in lower case. */
  readonly uidDomain: string;
  readonly fileSystemDomain: string;
  readonly isPersonalPool: boolean;
  readonly environment: ReadonlyMap<string, string>;
  readonly threadVariables: readonly string[];
  readonly setsHome: boolean;
  readonly niceness: Expr | undefined;
  readonly limits: LimitSettings;
}

const known = new WeakMap<Config, Settings>();

/** Throws a `UserError` if a knob's value is bad. */
export function settingsOf(config: Config): Settings {
  const settings = known.get(config) ?? {
    execute: config.string("EXECUTE"),
    uidDomain: config.string("UID_DOMAIN").toLowerCase(),
    fileSystemDomain: config.string("FILESYSTEM_DOMAIN").toLowerCase(),
    isPersonalPool: config.files.length === 0,
    environment: parseEnvironment(config.string("STARTER_JOB_ENVIRONMENT")),
    threadVariables: config.list("STARTER_NUM_THREADS_ENV_VARS"),
    setsHome: config.boolean("STARTER_SETS_HOME_ENV", true),
    niceness: config.expr("JOB_RENICE_INCREMENT"),
    limits: limitSettingsOf(config),
  };
  known.set(config, settings);
  return settings;
}

/** The knob is written as a submit file's `environment` is. */
function parseEnvironment(text: string): Map<string, string> {
  const quoted = /^"(.*)"$/s.exec(text)?.[1];
  return quoted === undefined ? parsePlainEnvironment(text) : parseQuotedEnvironment(quoted.replaceAll('""', '"'));
}
