import { closeSync, openSync } from "node:fs";
import pino from "pino";
import type { Log } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import { logFileOf } from "../folders.ts";

/** Writes lines of JSON to the file, or to standard output. */
export function openLog(name: string, path?: string): Log {
  const destination = pino.destination({ dest: path ?? 1, sync: true, maxLength: 2 ** 20 });
  // A full disk must not end a daemon.
  destination.on("error", () => {});
  const formatters = { level: (level: string): object => ({ level }) };
  return pino({ base: { name, pid: process.pid }, timestamp: pino.stdTimeFunctions.isoTime, formatters }, destination);
}

/** The manager and the supervisor of one machine both append to it. */
export function openAuditLog(name: string, config: Config): Log {
  const path = logFileOf(config, "KUNTUR_AUDIT");
  closeSync(openSync(path, "a", 0o600));
  return openLog(name, path);
}
