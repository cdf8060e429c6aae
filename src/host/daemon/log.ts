import pino from "pino";
import type { Log } from "../../base/log.ts";

/** Writes lines of JSON to the file, or to standard output. */
export function openLog(name: string, path?: string): Log {
  const destination = pino.destination({ dest: path ?? 1, sync: true, maxLength: 2 ** 20 });
  // A full disk must not end a daemon.
  destination.on("error", () => {});
  const formatters = { level: (level: string): object => ({ level }) };
  return pino({ base: { name, pid: process.pid }, timestamp: pino.stdTimeFunctions.isoTime, formatters }, destination);
}
