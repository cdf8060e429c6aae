import pino from "pino";
import type { Log } from "../../base/log.ts";
import { maskUrls } from "../../core/queue/secrets.ts";
import type { Config } from "../../languages/config/index.ts";
import { logRulesOf } from "../../languages/config/log-rules.ts";
import { logFileOf } from "../folders.ts";
import { LogFile, type LogFileOptions } from "./log-file.ts";

export interface DaemonLog {
  readonly log: Log;
  /** Rotation begins with this. It is for when no other process can be this daemon any more. */
  takeOver(config: () => Config): void;
}

/** Writes lines of JSON to standard output. */
export function openLog(name: string): Log {
  const destination = pino.destination({ dest: 1, sync: true, maxLength: 2 ** 20 });
  // A full disk must not end a daemon.
  destination.on("error", () => {});
  return logTo(destination, name);
}

/** Without a path, it is standard output. */
export function openDaemonLog(name: string, subsystem: string, path?: string, takesOutput = false): DaemonLog {
  if (path === undefined) return { log: openLog(name), takeOver() {} };
  let current: (() => Config) | undefined;
  const { log, file } = openFile(name, path, { takesOutput, rules: () => current && logRulesOf(current(), subsystem) });
  return {
    log,
    takeOver(config) {
      if (config().boolean(`TRUNC_${subsystem}_LOG_ON_OPEN`, false)) file.empty();
      current = config;
    },
  };
}

/** The manager and the supervisor of one machine both append to it. */
export function openAuditLog(name: string, config: () => Config): Log {
  const rules: LogFileOptions["rules"] = () => logRulesOf(config(), "KUNTUR_AUDIT");
  return openFile(name, logFileOf(config(), "KUNTUR_AUDIT"), { mode: 0o600, rules }).log;
}

function openFile(name: string, path: string, options: Omit<LogFileOptions, "complain">): { log: Log; file: LogFile } {
  const file = new LogFile(path, { ...options, complain: (fields, message) => log.warn(fields, message) });
  const log: Log = logTo(file, name);
  return { log, file };
}

function logTo(destination: pino.DestinationStream, name: string): Log {
  // Anyone can read a log, and a job's URL may hold its credentials.
  const masked = (fields: object): Record<string, unknown> =>
    Object.fromEntries(
      Object.entries(fields).map(([name, value]) => [name, typeof value === "string" ? maskUrls(value) : value]),
    );
  const formatters = { level: (level: string): object => ({ level }), log: masked };
  return pino({ base: { name, pid: process.pid }, timestamp: pino.stdTimeFunctions.isoTime, formatters }, destination);
}
