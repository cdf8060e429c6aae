import type { Duplex } from "node:stream";
import type { Hold } from "../../core/queue/outcome.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import type { Piece } from "../../protocol/peeking.ts";
import type { Range } from "./read-piece.ts";

/** What arrived in a sandbox. Plain JSON: keep it with the run, so that a restarted agent can return the output. */
export interface Inputs {
  /** Names in the sandbox. One is absent if it is not transferred: then the path in the job's ad applies as it is. */
  readonly executable?: string;
  readonly stdin?: string;
  /** The runner creates these two. They are equal if the job sends both streams to one file. */
  readonly stdout?: string;
  readonly stderr?: string;
  /** The job wants its streams sent while it runs: call `followStreams`. */
  readonly streamed: boolean;
  readonly bytes: number;
  readonly snapshot: Snapshot;
}

/** How the job's output is found later. Only `SandboxFiles` reads it. */
export interface Snapshot {
  /** The outputs that the job lists. Without a list, they are the files that are new or have another stamp. */
  readonly outputs?: readonly string[];
  /** What returns in their place when the job fails, if it transfers only on success. */
  readonly onFailure?: { readonly successCode: number; readonly outputs: readonly string[] };
  /** The standard streams that are sent as they grow, and so are not staged. */
  readonly streamed: readonly string[];
  readonly stamps: readonly (readonly [name: string, stamp: string])[];
}

export type Fetched =
  { readonly kind: "fetched"; readonly inputs: Inputs } | { readonly kind: "failed"; readonly hold: Hold };

export type OutputScope =
  /** The job ended by itself. A hold for a missing output tells how, since a crash is the usual cause. */
  { readonly kind: "everything"; readonly exit: Exit } | { readonly kind: "streams" };

/** Whatever could be staged is, even with a hold: the run's outcome is `staged` either way. */
export interface Staged {
  readonly bytes: number;
  readonly hold?: Hold;
}

/**
 * What an agent does with one user's sandboxes, with that user's rights.
 *
 * A channel is a fresh connection to `UserFiles.serve` for the run, and the call closes it. If it breaks, the promise
 * is rejected and the call can be repeated on another. A problem that the job's owner must mend is a `Hold`.
 */
export interface SandboxFiles {
  /** Makes a new folder, for the user alone, with small files such as `.job.ad`. Its parent must exist. */
  create(folder: string, files: Readonly<Record<string, string>>): Promise<void>;
  /** `job` is the whole ad. The access point decides what is sent, by its own copy. */
  fetchInputs(folder: string, job: AdRecord, channel: Duplex): Promise<Fetched>;
  /**
   * Sends the streamed files as they grow, from where the access point's copies end, until `signal` aborts.
   * `stageOutputs` sends the rest, so abort as soon as the job ends.
   */
  followStreams(folder: string, inputs: Inputs, channel: Duplex, signal: AbortSignal): Promise<Hold | undefined>;
  stageOutputs(folder: string, inputs: Inputs, scope: OutputScope, channel: Duplex): Promise<Staged>;
  readPiece(path: string, range: Range): Promise<Piece>;
  diskUsageKiB(folder: string): Promise<number>;
  /** Also removes trees that the job made read-only. A missing folder is no error. */
  remove(folder: string): Promise<void>;
}
