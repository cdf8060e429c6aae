import type { Complaint } from "../base/errors.ts";
import type { AccountRecord } from "../core/accounting/account.ts";
import type { Order } from "../core/orders/order.ts";
import type { Cluster, Run } from "../core/queue/job.ts";
import type { KeyAndCertificate, TokenRecord } from "../core/tokens.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import type { LogEvent, LogFormat } from "../languages/joblog/events.ts";
import type { Principal } from "../protocol/principal.ts";

/** The tables of current state: for each, what names a row and what it holds. Changing one needs a migration. */
export interface Tables {
  /** What roles know this store by. It travels with backups. */
  identity: { key: [name: "store"]; body: { id: string } };
  /** `time` is the time of day by which the history was last pruned. */
  counters: { key: [name: "epoch" | "cluster" | "time"]; body: number };
  /** Cluster ids that were handed out lately. */
  reservations: {
    key: [cluster: number];
    body: {
      accessPoint: string;
      owner: string;
      atMs: number;
      used: boolean;
      /** The caller's own name for the submission, and which of its clusters this is. */
      key?: { name: string; digest: string; index: number };
      /** How many jobs it was used for. */
      size?: number;
    };
  };
  /** A cluster's jobs count only once this row exists, so they can be written ahead of it in several commits. */
  clusters: {
    key: [cluster: number];
    body: { accessPoint: string; owner: string; template: AdRecord; size: number; revealed: number } & Pick<
      Cluster,
      "lessons" | "nodeLessons"
    >;
  };
  jobs: { key: [cluster: number, proc: number]; body: AdRecord };
  runs: { key: [run: string]; body: Run };
  /** Every machine that has joined and is not yet forgotten. */
  machines: { key: [name: string]; body: { joinedAtMs: number } };
  accounts: { key: [negotiator: string, submitter: string]; body: AccountRecord };
  orders: { key: [id: number]; body: Order };
  /** The pool's certificate authority. Every manager on this store shares it. */
  secrets: { key: [name: "authority"]; body: KeyAndCertificate };
  tokens: { key: [id: string]; body: TokenRecord };
  /** The console's, by the digest of each one's secret. */
  sessions: { key: [digest: string]; body: { principal: Principal; origin: string; expiresAtMs: number } };
  /** Events that are not yet in a job log. */
  events: { key: [serial: number]; body: PendingEvent };
  log_cursors: { key: [accessPoint: string, path: string]; body: { inode: string; offset: number; atMs: number } };
  /** Rows that were damaged, kept for an administrator to look at. */
  set_aside: {
    key: [name: string];
    body: { table: string; key: unknown; text: string; problem: string; atMs: number };
  };
}

export interface PendingEvent {
  readonly accessPoint: string;
  readonly owner: string;
  readonly path: string;
  readonly format: LogFormat;
  readonly event: LogEvent;
  /** The event stands for this many jobs in a row, from its own on. */
  readonly jobCount: number;
}

export type Table = keyof Tables;
export type KeyOf<T extends Table> = Tables[T]["key"];
export type BodyOf<T extends Table> = Tables[T]["body"];

/** Writes a row, or deletes it if there is no body. */
export type Change = { [T in Table]: { table: T; key: KeyOf<T>; body: BodyOf<T> | undefined } }[Table];

export interface PastJob {
  readonly cluster: number;
  readonly proc: number;
  readonly accessPoint: string;
  readonly owner: string;
  readonly leftAtMs: number;
  /** The same object for the jobs of one cluster, within a batch or an answer. */
  readonly template: AdRecord;
  readonly attributes: AdRecord;
}

/** Of a job whose row is damaged, `template` and `attributes` say only which job it was. */
export type StoredPastJob = PastJob & { readonly serial: number; readonly isDamaged?: boolean };

export interface Batch {
  readonly changes: readonly Change[];
  readonly history: readonly PastJob[];
}

export interface HistoryQuery {
  /** By default, all of them. */
  readonly accessPoint?: string;
  /** Found by index. Without it, all jobs. */
  readonly only?: { readonly cluster?: number; readonly proc?: number; readonly owner?: string };
  readonly oldestFirst: boolean;
  readonly afterSerial?: number;
  readonly limit: number;
}

export interface HistoryCount {
  readonly owner: string;
  readonly jobs: number;
  readonly lastSerial: number;
}

/**
 * The manager's durable state. It makes one call at a time, apart from reading the history. Any call may
 * throw `storeLost`.
 */
export interface Store {
  /** True of a simulation's store, which saves the work of describing what it would drop. */
  readonly keepsNothing?: boolean;
  /** Visits a table's rows in order of their keys. Bodies are not checked, and one that is not JSON comes as its text. */
  scan<T extends Table>(table: T, visit: (key: KeyOf<T>, body: BodyOf<T>) => void): Promise<void>;
  /**
   * Applies all of the batch or none, and resolves once that would outlive a power cut. Calls `stalled` if it has to
   * wait for room on its disk.
   */
  commit(batch: Batch, stalled?: () => void): Promise<void>;
  /** Why the store should be given no new jobs, if its disk is nearly full. */
  shortage?(): Complaint | undefined;
  /** In the order in which the jobs left the queue, which their serials follow. */
  history(query: HistoryQuery): Promise<StoredPastJob[]>;
  /** Counts each owner's past jobs that have a higher serial. */
  countHistory(afterSerial: number): Promise<HistoryCount[]>;
  /** False if it must wait for room on the disk. */
  dropHistory(serials: readonly number[]): Promise<boolean>;
  /** Throws if the store is lost. A commit looks by itself; this is for the time between commits. */
  verify?(): Promise<void>;
  close(): Promise<void>;
}

export interface ReplaceableStore extends Store {
  /** Empties the store and applies the batches, all in one transaction. */
  replaceWith(batches: AsyncIterable<Batch>): Promise<void>;
}

/** For a wrapper to spread, and then replace the calls that it cares about. */
export function delegateTo(store: Store): Store {
  return {
    keepsNothing: store.keepsNothing,
    scan: (table, visit) => store.scan(table, visit),
    commit: (batch, stalled) => store.commit(batch, stalled),
    shortage: () => store.shortage?.(),
    history: (query) => store.history(query),
    countHistory: (afterSerial) => store.countHistory(afterSerial),
    dropHistory: (serials) => store.dropHistory(serials),
    verify: async () => store.verify?.(),
    close: () => store.close(),
  };
}
