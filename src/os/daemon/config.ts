import { rmSync } from "node:fs";
import { describeError, messageOf, UserError } from "../../base/errors.ts";
import { type Config, restrictsNothing, unenforceableRestrictions } from "../../languages/config/index.ts";
import { INDEX_KNOB, indexFileOf, type Overrides, overrideKeyOf, readIndex } from "../../languages/config/overrides.ts";
import { includeHost, loadConfig } from "../config.ts";
import { replaceDurably } from "../durable-file.ts";
import { ensureFolder } from "../folders.ts";

const FOLDER_KNOB = "PERSISTENT_CONFIG_DIR";

/** A daemon's configuration. One that asks for a restriction that Kuntur cannot enforce is refused. */
export function loadDaemonConfig(subsystem: string, overrides: Overrides): Config {
  const config = loadConfig({ subsystem, overrides, tolerates: restrictsNothing });
  const restrictions = unenforceableRestrictions(config, subsystem);
  if (restrictions.length === 0) return config;
  throw new UserError({ code: "unenforceable", problem: restrictions.map(describeError).join("\n") });
}

/** Keeps a value for the daemon's later readings, or drops it. After a crash the change is there whole or not at all. */
export function persistKnob(config: Config, knob: string, value: string | undefined): void {
  if (config.get(FOLDER_KNOB) === undefined) {
    const cure = "set it to a folder that only the pool's account can write, and run condor_reconfig";
    throw new UserError({ code: "bad-folder", problem: `${FOLDER_KNOB} is not set`, cure });
  }
  const index = indexFileOf(ensureFolder(config, FOLDER_KNOB), overrideKeyOf(config.settings));
  const key = knob.toLowerCase();
  const others = readIndex(includeHost, index).filter((name) => name.toLowerCase() !== key);
  try {
    if (value !== undefined) replaceDurably(`${index}.${key}`, `${knob} = ${value}\n`);
    replaceDurably(index, `${INDEX_KNOB} = ${(value === undefined ? others : [...others, key]).join(", ")}\n`);
    if (value === undefined) rmSync(`${index}.${key}`, { force: true });
  } catch (error) {
    const problem = `cannot keep ${knob}: ${messageOf(error)}`;
    throw new UserError({ code: "unwritable-file", problem, cure: `check ${FOLDER_KNOB} and its disk` });
  }
}
