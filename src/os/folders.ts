import { accessSync, constants, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf, UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";

/** The folder that a knob names, made if it is missing. */
export function ensureFolder(config: Config, knob: string, path: string = config.string(knob), mode = 0o755): string {
  try {
    mkdirSync(path, { recursive: true, mode });
    accessSync(path, constants.W_OK);
    return path;
  } catch (error) {
    const cure = `let this account write there, or set ${knob} or LOCAL_DIR to somewhere else`;
    throw new UserError({
      code: "bad-folder",
      problem: `cannot use ${knob}: ${messageOf(error)}`,
      cure,
      at: config.originOf(knob),
    });
  }
}

export function logFileOf(config: Config, subsystem: string): string {
  const knob = `${subsystem}_LOG`;
  ensureFolder(config, knob, dirname(config.string(knob)));
  return config.string(knob);
}
