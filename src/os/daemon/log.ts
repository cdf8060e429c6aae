import {
  closeSync,
  constants,
  fstatSync,
  ftruncateSync,
  lstatSync,
  openSync,
  readdirSync,
  renameSync,
  type Stats,
  statSync,
  writeSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import pino from "pino";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { maskUrls, maskUrlsIn } from "../../core/queue/secrets.ts";
import type { Config } from "../../languages/config/index.ts";
import { type LogLimit, type LogRules, logRulesOf, wantsDebugLines } from "../../languages/config/log-rules.ts";
import { logFileOf, openToAppend } from "../folders.ts";
import { sendOutputTo, tryLock } from "../system.ts";

export interface DaemonLog {
  readonly log: Log;
  /** Rotation begins with this. It is for when no other process can be this daemon any more. */
  takeOver(config: () => Config): void;
}

/** Writes lines of JSON to standard output. */
export function openLog(name: string): Log {
  return levelsOf(logToOutput(name));
}

function levelsOf(logger: pino.Logger): Log {
  return { info: logger.info.bind(logger), warn: logger.warn.bind(logger), error: logger.error.bind(logger) };
}

function logToOutput(name: string): pino.Logger {
  const destination = pino.destination({ dest: 1, sync: true, maxLength: 2 ** 20 });
  // A full disk must not end a daemon.
  destination.on("error", () => {});
  return logTo(destination, name);
}

/** Without a path, it is standard output. */
export function openDaemonLog(name: string, subsystem: string, path?: string, takesOutput = false): DaemonLog {
  let current: (() => Config) | undefined;
  const rules: LogFileOptions["rules"] = () => current && logRulesOf(current(), subsystem);
  const opened = path === undefined ? undefined : openFile(name, path, { takesOutput, rules });
  const direct = opened?.log ?? logToOutput(name);
  // Lines that are formatted together cost a fraction of what each costs between other work.
  const gathered = (level: "info" | "debug"): Log["info"] => {
    if (!opened) return direct[level].bind(direct);
    return (fields, msg) => {
      const time = new Date();
      opened.file.gather(() => {
        const line = Object.assign({ level, time: time.toISOString(), name, pid: process.pid }, fields, { msg });
        const text = JSON.stringify(line);
        return `${text.includes("://") ? JSON.stringify(maskUrlsIn(line)) : text}\n`;
      });
    };
  };
  const debug = gathered("debug");
  let decided: { readonly config?: Config; readonly isWanted: boolean } = { isWanted: false };
  return {
    log: {
      ...levelsOf(direct),
      routine: gathered("info"),
      get debug() {
        const config = current?.();
        if (config && config !== decided.config) decided = { config, isWanted: wantsDebugLines(config, subsystem) };
        return decided.isWanted ? debug : undefined;
      },
    },
    takeOver(config) {
      if (opened && config().boolean(`TRUNC_${subsystem}_LOG_ON_OPEN`, false)) opened.file.empty();
      current = config;
    },
  };
}

/** The manager and the supervisor of one machine both append to it. */
export function openAuditLog(name: string, config: () => Config): Log {
  const rules: LogFileOptions["rules"] = () => logRulesOf(config(), "KUNTUR_AUDIT");
  return levelsOf(openFile(name, logFileOf(config(), "KUNTUR_AUDIT"), { mode: 0o600, rules }).log);
}

function openFile(
  name: string,
  path: string,
  options: Omit<LogFileOptions, "complain">,
): { log: pino.Logger; file: LogFile } {
  const file = new LogFile(path, { ...options, complain: (fields, message) => log.warn(fields, message) });
  const log: pino.Logger = logTo(file, name);
  return { log, file };
}

function logTo(destination: pino.DestinationStream, name: string): pino.Logger {
  // Anyone can read a log, and a job's URL may hold its credentials.
  const masked = (fields: object): Record<string, unknown> =>
    Object.fromEntries(
      Object.entries(fields).map(([name, value]) => [name, typeof value === "string" ? maskUrls(value) : value]),
    );
  const formatters = { level: (level: string): object => ({ level }), log: masked };
  const base = { name, pid: process.pid };
  return pino({ level: "debug", base, timestamp: pino.stdTimeFunctions.isoTime, formatters }, destination);
}

interface LogFileOptions {
  /** Is asked at each line, and so follows a reconfig. Without an answer the file is not rotated. */
  rules(): LogRules | undefined;
  /** Is told of lines that were dropped, or of a rotation that failed, once the file takes lines again. */
  complain(fields: object, message: string): void;
  readonly mode?: number;
  /** Standard output and error follow the file, so that the stack of a crash is never in one that has gone. */
  readonly takesOutput?: boolean;
}

const MAX_WAITING_BYTES = 2 ** 20;
const RETRY_MS = 1000;
const GATHER = { ms: 100, lines: 500, afterLines: 20 };

/**
 * Appends lines to whichever file has the name now, so other processes may write, move or empty it too. Writing never
 * throws: while the disk is full, lines wait in memory.
 */
export class LogFile {
  private descriptor: number;
  private readonly waiting: Buffer[] = [];
  private waitingBytes = 0;
  private dropped = 0;
  private readonly gathered: (() => string)[] = [];
  private gathering: NodeJS.Timeout | undefined;
  private linesSinceQuiet = 0;
  private retry: NodeJS.Timeout | undefined;
  private rotation: { problem: string; isTold: boolean } | undefined;

  constructor(
    readonly path: string,
    private readonly options: LogFileOptions,
  ) {
    this.descriptor = this.open();
  }

  /** In a quiet log the lines are written at once, so whoever sees a job end finds it there. In a flood they share writes. */
  gather(format: () => string): void {
    if (++this.linesSinceQuiet > GATHER.afterLines && this.gathered.length < GATHER.lines) this.gathered.push(format);
    else this.write(format());
    if (this.gathering) return;
    const writeGathered = (): void => {
      if (this.gathered.length > 0) this.write("");
    };
    process.once("exit", writeGathered);
    let linesSeen = 0;
    this.gathering = setInterval(() => {
      writeGathered();
      if (this.linesSinceQuiet > linesSeen) return void (linesSeen = this.linesSinceQuiet);
      clearInterval(this.gathering);
      this.gathering = undefined;
      this.linesSinceQuiet = 0;
      process.off("exit", writeGathered);
    }, GATHER.ms).unref();
  }

  write(line: string): void {
    const lines = this.gathered.splice(0).reduce((text, format) => text + format(), "") + line;
    if (this.waitingBytes >= MAX_WAITING_BYTES) this.flush();
    if (this.waitingBytes >= MAX_WAITING_BYTES) {
      this.dropped += lines.split("\n").length - 1;
      return;
    }
    const bytes = Buffer.from(lines);
    this.waiting.push(bytes);
    this.waitingBytes += bytes.length;
    this.flush();
  }

  empty(): void {
    if (fstatSync(this.descriptor).isFile()) ftruncateSync(this.descriptor);
  }

  private flush(): void {
    for (let line = this.waiting[0]; line; line = this.waiting[0]) {
      this.followName();
      this.rotateIfDue();
      if (!this.append(line)) {
        if (this.retry) return;
        this.retry = setTimeout(() => {
          this.retry = undefined;
          this.flush();
        }, RETRY_MS).unref();
        return;
      }
      this.waiting.shift();
      this.waitingBytes -= line.length;
    }
    this.tellTroubles();
  }

  /** In one call, which keeps two writers' lines apart. The part of a line that a full disk took is taken back. */
  private append(line: Buffer): boolean {
    try {
      const { size } = fstatSync(this.descriptor);
      const written = writeSync(this.descriptor, line);
      if (written === line.length) return true;
      if (fstatSync(this.descriptor).size === size + written) ftruncateSync(this.descriptor, size);
      return false;
    } catch {
      return false;
    }
  }

  private followName(): void {
    try {
      const [named, held] = [statSync(this.path, { throwIfNoEntry: false }), fstatSync(this.descriptor)];
      if (named?.ino === held.ino && named.dev === held.dev) return;
      const former = this.descriptor;
      this.descriptor = this.open();
      closeSync(former);
    } catch {
      // The file that is open still takes lines.
    }
  }

  private rotateIfDue(): void {
    try {
      const rules = this.options.rules();
      if (!rules || !isDue(fstatSync(this.descriptor), rules.limit, Date.now())) return;
      rotate(this.path, rules, Date.now());
      this.rotation = undefined;
      this.followName();
    } catch (error) {
      this.rotation ??= { problem: messageOf(error), isTold: false };
    }
  }

  private tellTroubles(): void {
    const { dropped, rotation } = this;
    this.dropped = 0;
    if (dropped > 0) this.options.complain({ dropped }, "lines were dropped while this log could not be written");
    if (!rotation || rotation.isTold) return;
    rotation.isTold = true;
    this.options.complain({ problem: rotation.problem }, "this log cannot be rotated, and goes on growing");
  }

  private open(): number {
    const descriptor = openToAppend(this.path, this.options.mode);
    if (this.options.takesOutput) sendOutputTo(descriptor);
    return descriptor;
  }
}

const STAMP = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)$/;

/** Periods are counted from 1970, so the file's own time tells every writer the same, also after a restart. */
function isDue(file: Stats, { unit, amount }: LogLimit, nowMs: number): boolean {
  if (amount === 0 || file.size === 0) return false;
  if (unit === "bytes") return file.size >= amount;
  return Math.floor(nowMs / 1000 / amount) > Math.floor(file.mtimeMs / 1000 / amount);
}

/**
 * Moves a log that is due aside, unless another writer is doing so or has just done so. A link or a device stays.
 * The lock is a file of its own, since whoever can read the log could lock that.
 */
function rotate(path: string, { limit, kept }: LogRules, nowMs: number): void {
  const lockFile = join(dirname(path), `.${basename(path)}.lock`);
  const lock = openSync(lockFile, constants.O_RDWR | constants.O_CREAT | constants.O_NOFOLLOW, 0o600);
  try {
    const file = tryLock(lock) ? lstatSync(path, { throwIfNoEntry: false }) : undefined;
    if (!file?.isFile() || !isDue(file, limit, nowMs)) return;
    const earlier = stampsOf(path);
    const stamp = stampAfter(earlier.at(-1), file.mtimeMs);
    renameSync(path, `${path}.${stamp}`);
    const stamps = [...earlier, stamp];
    for (const oldest of stamps.slice(0, Math.max(0, stamps.length - kept + 1)))
      renameSync(`${path}.${oldest}`, `${path}.old`);
  } finally {
    closeSync(lock);
  }
}

function stampsOf(path: string): string[] {
  const prefix = `${basename(path)}.`;
  return readdirSync(dirname(path))
    .flatMap((name) => (name.startsWith(prefix) ? name.slice(prefix.length) : []))
    .filter((suffix) => STAMP.test(suffix))
    .sort();
}

/** Later than the last, even within one second or after the clock was set back. */
function stampAfter(last: string | undefined, atMs: number): string {
  const lastMs = Date.parse(last?.replace(STAMP, "$1-$2-$3T$4:$5:$6Z") ?? "") || 0;
  return new Date(Math.max(atMs, lastMs + 1000)).toISOString().slice(0, 19).replace(/[-:]/g, "");
}
