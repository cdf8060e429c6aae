import { accessSync, constants, fchownSync, mkdirSync, openSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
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

/**
 * Opens a file for appending. One that root makes belongs to its folder's owner, since HTCondor opens its logs and its lock as
 * `condor`, and a site may go back to it.
 */
export function openToAppend(path: string, mode?: number): number {
  if (process.geteuid?.() !== 0) return openSync(path, "a", mode);
  let descriptor: number | undefined;
  try {
    descriptor = openSync(path, "ax", mode);
    const { uid, gid } = statSync(dirname(path));
    fchownSync(descriptor, uid, gid);
  } catch (error) {
    // A file system may not let root give files away.
    if (descriptor === undefined && systemCodeOf(error) !== "EEXIST") throw error;
  }
  return descriptor ?? openSync(path, "a", mode);
}

export function logFileOf(config: Config, subsystem: string): string {
  const knob = `${subsystem}_LOG`;
  ensureFolder(config, knob, dirname(config.string(knob)));
  return config.string(knob);
}
