import type { Cancel, Clock } from "../base/clock.ts";
import { type Batch, type Change, PAGED_TABLES, type PastJob, type Store, type Table } from "../store/store.ts";

export interface UnitOfWorkHooks {
  /** The last chance to add to a commit. */
  beforeCommit(): void;
  /** What is in memory can no longer be trusted. The unit of work has dropped its effects and does nothing more. */
  failed(error: unknown): void;
}

/** How long changes that nobody waits for may stay uncommitted, in the hope of sharing a commit with others. */
const LINGER_MS = 100;
/** The queue can describe these rows at any time, so they need no copy. */
const QUEUE_TABLES: ReadonlySet<Table> = new Set(["clusters", "jobs", "runs"]);
const UNCOPIED_TABLES: ReadonlySet<Table> = new Set([...QUEUE_TABLES, ...PAGED_TABLES]);

/**
 * Decide, commit, then act. State changes in memory at once and is noted here; whatever anyone outside could see of
 * it waits for the commit. All that happens while one commit is under way goes into the next.
 */
export class UnitOfWork {
  private changes = new Map<unknown, () => Change>();
  private history: PastJob[] = [];
  private effects: (() => void)[] = [];
  private state: "loading" | "resting" | "due" | "committing" | "closed" = "loading";
  private wanted = false;
  /** The commit under way waits for room on the store's disk. */
  isStalled = false;
  /** Starts to time something, and returns what ends that. */
  stopwatch: ((what: "pass" | "commit") => () => void) | undefined;
  private writingSinceMs: number | undefined;
  private cancelLingering: Cancel | undefined;
  /** The store's other rows, and a commit that may yet fail, in case the store is lost. */
  private readonly rows = new Map<string, Change>();
  private unconfirmed: Batch | undefined;
  private readonly reports = new Set<() => void>();

  constructor(
    private readonly store: Store,
    private readonly clock: Clock,
    private readonly hooks: UnitOfWorkHooks,
  ) {}

  /** Nothing waits for a commit, and the scheduler has nothing left to look at. */
  get isResting(): boolean {
    return this.state === "resting";
  }

  /** Neither closed nor waiting for the store. */
  get isFree(): boolean {
    return this.state === "resting" || this.state === "due";
  }

  /** How long the store has had the commit that is under way. */
  get waitedMs(): number {
    return this.writingSinceMs === undefined ? 0 : this.clock.monotonicMs() - this.writingSinceMs;
  }

  /** Takes note of a row that the store holds. */
  loaded(row: Change): void {
    if (UNCOPIED_TABLES.has(row.table)) return;
    const name = `${row.table}\0${row.key.join("\0")}`;
    if (row.body === undefined) this.rows.delete(name);
    else this.rows.set(name, row);
  }

  /** All that the store should hold, apart from its usage and history. The caller has closed this and saved the whole queue. */
  takeAll(): Batch {
    const { changes, history } = this.takeBatch();
    const queue = changes.filter(({ table, body }) => QUEUE_TABLES.has(table) && body !== undefined);
    // Unlike the records of ads, these are live objects.
    const frozen = (row: Change): Change =>
      row.table === "jobs" || row.table === "clusters" ? row : structuredClone(row);
    const usage = [...(this.unconfirmed?.changes ?? []), ...changes].filter(
      ({ table, body }) => table === "usage_runs" && body !== undefined,
    );
    return {
      changes: [...this.rows.values(), ...queue, ...usage].map(frozen),
      history: [...(this.unconfirmed?.history ?? []), ...history],
    };
  }

  /** Nothing is committed before this, while the state is only partly loaded. */
  open(): void {
    this.state = "resting";
    this.wake();
  }

  /** `describe` is called when the commit is made, and only the last one given for a subject. */
  save(subject: unknown, describe: () => Change): void {
    this.changes.set(subject, describe);
    this.wake();
  }

  archive(job: PastJob): void {
    this.history.push(job);
    this.wake();
  }

  afterCommit(effect: () => void): void {
    this.effects.push(effect);
    this.wake();
  }

  committed(): Promise<void> {
    return new Promise((resolve) => this.afterCommit(resolve));
  }

  /** Like `committed`, for an answer that promises nothing. While the disk is full, that is better early than never. */
  reportable(): Promise<void> {
    if (this.isStalled) return Promise.resolve();
    return new Promise((resolve) => {
      this.reports.add(resolve);
      this.afterCommit(() => {
        this.reports.delete(resolve);
        resolve();
      });
    });
  }

  wake(): void {
    this.wanted = true;
    if (this.state !== "resting") return;
    this.state = "due";
    this.clock.soon(() => void this.commit());
  }

  close(): void {
    this.state = "closed";
    this.cancelLingering?.();
  }

  private async commit(): Promise<void> {
    if (this.isClosed()) return;
    this.state = "committing";
    try {
      const endPass = this.stopwatch?.("pass");
      this.hooks.beforeCommit();
      endPass?.();
      const { effects } = this;
      this.effects = [];
      this.wanted = false;
      const hasRows = this.changes.size > 0 || this.history.length > 0;
      if (hasRows && effects.length === 0) this.linger();
      else if (hasRows) await this.write();
      this.isStalled = false;
      if (this.isClosed()) return;
      for (const effect of effects) effect();
    } catch (error) {
      if (this.isClosed()) return;
      this.close();
      return this.hooks.failed(error);
    }
    if (this.isClosed()) return;
    this.state = "resting";
    if (this.wanted) this.wake();
  }

  private async write(): Promise<void> {
    const endCommit = this.stopwatch?.("commit");
    this.writingSinceMs = this.clock.monotonicMs();
    const batch = this.takeBatch();
    this.unconfirmed = batch;
    await this.store.commit(batch, () => this.stall());
    this.unconfirmed = undefined;
    this.writingSinceMs = undefined;
    endCommit?.();
  }

  private linger(): void {
    this.cancelLingering ??= this.clock.after(LINGER_MS, () => void this.committed());
  }

  private takeBatch(): Batch {
    const { changes, history } = this;
    this.changes = new Map();
    this.history = [];
    this.cancelLingering?.();
    this.cancelLingering = undefined;
    const rows = Array.from(changes.values(), (describe) => describe());
    for (const row of rows) this.loaded(row);
    return { changes: rows, history };
  }

  private stall(): void {
    this.isStalled = true;
    for (const report of this.reports) report();
  }

  private isClosed(): boolean {
    return this.state === "closed";
  }
}
