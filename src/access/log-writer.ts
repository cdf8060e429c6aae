import type { Clock } from "../base/clock.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { getOrAdd } from "../base/maps.ts";
import type { LogCursor, LogResult, UserFiles } from "../host/files/user-files.ts";
import type { LogEvent } from "../languages/joblog/events.ts";
import type { FromAccessPoint, LogDelivery } from "../protocol/access-messages.ts";

interface LogFile {
  readonly path: string;
  waiting: LogDelivery[];
  isBusy: boolean;
  /** Where the last write for the present link ended. */
  cursor?: LogCursor;
}

interface Owner {
  readonly name: string;
  readonly files: Map<string, LogFile>;
  readonly ready: Set<LogFile>;
  writing: number;
}

/** For each owner, so that one user's hung file system or thousands of logs hold nobody else up. */
const MOST_WRITES_AT_ONCE = 8;
const MOST_EVENTS_PER_WRITE = 10_000;
const RETRY_MS = 2000;
/** A busy log rests this long between writes, since each costs a sync here and a commit at the manager. */
const GATHER_MS = 20;
const BUSY_BATCH = 2;

/** Writes the manager's events to job logs: each file in order, and all that waits for one in a single write. */
export class LogWriter {
  private readonly owners = new Map<string, Owner>();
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
    const file = getOrAdd(owner.files, path, () => ({ path, waiting: [], isBusy: false }));
    file.waiting.push(delivery);
    if (file.isBusy || owner.ready.has(file)) return;
    owner.ready.add(file);
    if (owner.ready.size === 1) this.clock.soon(() => this.startWrites(owner));
  }

  /** The next link brings again whatever was not acknowledged, and says from where to look for it. */
  linkLost(): void {
    this.linkSerial++;
    for (const { files } of this.owners.values()) {
      for (const file of files.values()) [file.waiting, file.cursor] = [[], undefined];
    }
  }

  private startWrites(owner: Owner): void {
    for (const file of owner.ready) {
      if (owner.writing === MOST_WRITES_AT_ONCE) return;
      owner.ready.delete(file);
      owner.writing++;
      file.isBusy = true;
      void this.write(owner.name, file).then(() => {
        owner.writing--;
        file.isBusy = false;
        if (file.waiting.length > 0) owner.ready.add(file);
        else owner.files.delete(file.path);
        this.startWrites(owner);
      });
    }
  }

  private async write(owner: string, file: LogFile): Promise<void> {
    const { linkSerial } = this;
    const { path } = file;
    const batch = takeBatch(file.waiting);
    const [first] = batch;
    if (!first) return;
    const recover = first.recover && { cursor: file.cursor ?? first.recover.cursor };
    const append = async (): Promise<LogResult> =>
      this.filesOf(owner).appendLog({ path, format: first.format, events: batch.flatMap(eventsOf), recover });
    const result = await append().catch((error: unknown): LogResult => ({ kind: "delayed", reason: messageOf(error) }));
    if (linkSerial !== this.linkSerial) return;
    const serials = batch.map(({ serial }) => serial);
    switch (result.kind) {
      case "written":
        file.cursor = result.cursor;
        this.report({ kind: "logged", serials, path, cursor: result.cursor });
        return batch.length > BUSY_BATCH ? this.pause(GATHER_MS) : undefined;
      case "failed":
        this.log.warn({ owner, path, reason: result.hold.reason }, "cannot write a job log");
        return this.report({ kind: "logged", serials, path, hold: result.hold });
      case "delayed":
        if (!first.recover) this.log.warn({ owner, path, reason: result.reason }, "a job log has to wait");
        file.waiting = [...batch.map((delivery) => ({ ...delivery, recover: recover ?? {} })), ...file.waiting];
        return this.pause(RETRY_MS);
    }
  }

  private pause(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.clock.after(delayMs, resolve));
  }
}

function takeBatch(waiting: LogDelivery[]): LogDelivery[] {
  let events = 0;
  const end = waiting.findIndex(({ format, jobCount }, index) => {
    events += jobCount;
    return index > 0 && (format !== waiting[0]?.format || events > MOST_EVENTS_PER_WRITE);
  });
  return waiting.splice(0, end < 0 ? waiting.length : end);
}

function eventsOf({ event, jobCount }: LogDelivery): LogEvent[] {
  return jobCount === 1
    ? [event]
    : Array.from({ length: jobCount }, (_, index) => ({ ...event, proc: event.proc + index }));
}
