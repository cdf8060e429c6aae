import type { Cancel, Clock } from "../base/clock.ts";
import { getOrAdd } from "../base/collections.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Hold } from "../core/queue/outcome.ts";
import type { LogEvent } from "../languages/joblog/events.ts";
import type { FromAccessPoint, LogDelivery } from "../protocol/access-messages.ts";
import type { LogCursor, LogResult, UserFiles } from "../transfer/user-files.ts";

interface LogFile {
  readonly path: string;
  waiting: LogDelivery[];
  isBusy: boolean;
  /** Where the last write for the present link ended. */
  cursor?: LogCursor;
  /** Set while the file cannot be opened. The first `told` of the waiting events have been reported as stuck. */
  stuck?: { readonly sinceMs: number; told: number; cancelRetry?: Cancel };
}

interface Owner {
  readonly name: string;
  readonly files: Map<string, LogFile>;
  readonly ready: Set<LogFile>;
  writing: number;
}

/** For each owner, so that one user's hung file system or thousands of logs hold nobody else up. */
const MAX_WRITES_AT_ONCE = 8;
const MAX_EVENTS_PER_WRITE = 10_000;
const RETRY_MS = 2000;
const MAX_RETRY_MS = 60_000;
/** How long, and how many, events wait for a log that cannot be opened. */
const STUCK_LIFETIME_MS = 86_400_000;
const MAX_STUCK_EVENTS = 100_000;
/** A busy log rests this long between writes, since each costs a sync here and a commit at the manager. */
const GATHER_MS = 20;
const BUSY_BATCH = 2;
const MAX_CURSORS_KEPT = 1000;

/** Writes the manager's events to job logs: each file in order, and all that waits for one in a single write. */
export class LogWriter {
  private readonly owners = new Map<string, Owner>();
  /** Of the logs that were last written. If a helper dies, an earlier event of the same text must not pass for its own. */
  private readonly cursors = new Map<string, LogCursor | undefined>();
  private linkSerial = 0;

  constructor(
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly filesOf: (owner: string) => UserFiles,
    private readonly report: (message: FromAccessPoint) => void,
  ) {}

  add(delivery: LogDelivery): void {
    const { owner: name, path } = delivery;
    const owner = getOrAdd(this.owners, name, () => ({
      name,
      files: new Map(),
      ready: new Set<LogFile>(),
      writing: 0,
    }));
    const file = getOrAdd(owner.files, path, () => ({
      path,
      waiting: [],
      isBusy: false,
      cursor: this.cursors.get(`${name} ${path}`),
    }));
    file.waiting.push(delivery);
    this.schedule(owner, file);
  }

  /** The next link brings again whatever was not acknowledged, and says from where to look for it. */
  linkLost(): void {
    this.linkSerial++;
    this.cursors.clear();
    for (const { files } of this.owners.values()) {
      for (const file of files.values()) [file.waiting, file.cursor, file.stuck] = [[], undefined, undefined];
    }
  }

  private schedule(owner: Owner, file: LogFile): void {
    // The retry of a file that has since been dealt with.
    if (owner.files.get(file.path) !== file || file.isBusy || owner.ready.has(file)) return;
    file.stuck?.cancelRetry?.();
    owner.ready.add(file);
    if (owner.ready.size === 1) this.clock.soon(() => this.startWrites(owner));
  }

  private startWrites(owner: Owner): void {
    for (const file of owner.ready) {
      if (owner.writing === MAX_WRITES_AT_ONCE) return;
      owner.ready.delete(file);
      owner.writing++;
      file.isBusy = true;
      void this.write(owner.name, file).then(() => {
        owner.writing--;
        file.isBusy = false;
        const { stuck } = file;
        if (stuck && stuck.told === file.waiting.length) {
          const pauseMs = Math.min(MAX_RETRY_MS, RETRY_MS + (this.clock.monotonicMs() - stuck.sinceMs) / 10);
          stuck.cancelRetry = this.clock.after(pauseMs, () => this.schedule(owner, file));
        } else if (file.waiting.length > 0) owner.ready.add(file);
        else this.setAside(owner, file);
        this.startWrites(owner);
      });
    }
  }

  private setAside({ name, files }: Owner, { path, cursor }: LogFile): void {
    files.delete(path);
    this.cursors.delete(`${name} ${path}`);
    this.cursors.set(`${name} ${path}`, cursor);
    const [oldest = ""] = this.cursors.keys();
    if (this.cursors.size > MAX_CURSORS_KEPT) this.cursors.delete(oldest);
  }

  private async write(owner: string, file: LogFile): Promise<void> {
    const { linkSerial } = this;
    const { path } = file;
    const batch = file.stuck ? file.waiting.splice(0, 1) : takeBatch(file.waiting);
    const [first] = batch;
    if (!first) return;
    const recover = first.recover && { cursor: file.cursor ?? first.recover.cursor };
    const append = async (): Promise<LogResult> =>
      this.filesOf(owner).appendLog({ path, format: first.format, events: batch.flatMap(eventsOf), recover });
    const result = await append().catch((error: unknown): LogResult => ({ kind: "delayed", reason: messageOf(error) }));
    if (linkSerial !== this.linkSerial) return;
    if (result.kind !== "written") {
      file.waiting = [...batch.map((delivery) => ({ ...delivery, recover: recover ?? {} })), ...file.waiting];
    }
    switch (result.kind) {
      case "written":
        [file.cursor, file.stuck] = [result.cursor, undefined];
        this.report({ kind: "logged", serials: serialsOf(batch), path, cursor: result.cursor });
        return batch.length > BUSY_BATCH ? this.pause(GATHER_MS) : undefined;
      case "failed":
        return this.reportStuck(owner, file, result.hold);
      case "delayed":
        if (!first.recover) this.log.warn({ owner, path, reason: result.reason }, "a job log has to wait");
        // An earlier event of the same second can have the same text, and must not pass for one of these.
        if (!recover) file.cursor ??= result.cursor;
        file.stuck = undefined;
        return this.pause(RETRY_MS);
    }
  }

  /** No job waits for a log that only its owner can mend, but the events do. */
  private reportStuck(owner: string, file: LogFile, hold: Hold): void {
    const { path, waiting } = file;
    const nowMs = this.clock.monotonicMs();
    if (!file.stuck) this.log.warn({ owner, path, reason: hold.reason }, "cannot write a job log, so its events wait");
    const stuck = (file.stuck ??= { sinceMs: nowMs, told: 0 });
    const untold = waiting.slice(stuck.told);
    if (untold.length > 0) this.report({ kind: "logged", serials: serialsOf(untold), path, hold });
    stuck.told = waiting.length;
    if (nowMs - stuck.sinceMs < STUCK_LIFETIME_MS && waiting.length <= MAX_STUCK_EVENTS) return;
    const clusters = [...new Set(waiting.map(({ event }) => event.cluster))];
    this.log.error(
      { owner, path, events: waiting.length, clusters, reason: hold.reason },
      "gave up a job log's events",
    );
    this.report({ kind: "logged", serials: serialsOf(waiting), path });
    [file.waiting, file.stuck] = [[], undefined];
  }

  private pause(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.clock.after(delayMs, resolve));
  }
}

function takeBatch(waiting: LogDelivery[]): LogDelivery[] {
  let events = 0;
  const end = waiting.findIndex(({ format, jobCount }, index) => {
    events += jobCount;
    return index > 0 && (format !== waiting[0]?.format || events > MAX_EVENTS_PER_WRITE);
  });
  return waiting.splice(0, end < 0 ? waiting.length : end);
}

function serialsOf(deliveries: readonly LogDelivery[]): number[] {
  return deliveries.map(({ serial }) => serial);
}

/** The events that one stored event stands for. */
export function eventsOf({ event, jobCount }: Pick<LogDelivery, "event" | "jobCount">): LogEvent[] {
  if ("prelude" in event && event.prelude)
    return [...event.prelude.map((lesser) => ({ cluster: event.cluster, proc: event.proc, ...lesser })), event];
  return jobCount === 1
    ? [event]
    : Array.from({ length: jobCount }, (_, index) => ({ ...event, proc: event.proc + index }));
}
