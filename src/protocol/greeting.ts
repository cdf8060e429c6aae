import type { Complaint } from "../base/errors.ts";
import type { Proof } from "./link.ts";

/** Raised whenever a message changes so that an older peer would misread it. */
export const PROTOCOL_VERSION = 4;
/** Commands that run for long, DAGMan above all, outlast an upgrade. Raise this only when a user's request changes its meaning. */
export const OLDEST_CLIENT_PROTOCOL = 3;

/** The first message on every link, from the end that dialled. */
export type Greeting = {
  readonly protocol: number;
  readonly proof?: Proof;
} /** `reader` is the account for whom a supervisor passes queries on. It is taken on trust, and grants nothing. */ & (
  | { readonly role: "client"; readonly reader?: string }
  /** Asks a supervisor to pass this connection on, to the manager or to an access point, for queries alone. */
  | { readonly role: "reader"; readonly accessPoint?: string }
  /** An access point's `firstCluster` is the lowest id that the pool may hand out from now on. */
  | { readonly role: "agent" | "access" | "supervisor"; readonly name: string; readonly firstCluster?: number }
  /** What follows on this connection is the transfer's own protocol. The ticket is from the manager. */
  | { readonly role: "transfer"; readonly run: string; readonly ticket: string; readonly purpose: TransferPurpose }
);

/** Which of the access point's limits a transfer counts against. Checkpoints are outputs. */
export type TransferPurpose = "inputs" | "outputs" | "streams";

export interface Welcome {
  readonly name: string;
  readonly address: string;
  /** The caller's account, as the listener knows it. */
  readonly account: string;
  /** A manager's. Each new leader has a higher epoch. `store` is the identity of its store. */
  readonly leader?: { readonly epoch: number; readonly monotonicMs: number; readonly store: string };
}

export type GreetingReply = { readonly welcome: Welcome } | { readonly complaint: Complaint };

/** The last message to a peer that loses its link for what it has sent. */
export interface Farewell {
  readonly farewell: string;
}

export interface Call<Request> {
  readonly id: number;
  readonly request: Request;
}

export interface Reply<Answer = unknown> {
  readonly id: number;
  readonly answer?: Answer;
  readonly complaint?: Complaint;
}

/** The complaint of a call that never got its answer from the manager, and may be made again. */
export const MANAGER_AWAY = "manager-away";

/** The complaint of a manager whose store is gone or damaged. Only an administrator can help. */
export const STORE_LOST = "store-lost";

/** The complaint of a role whose manager has another store than the one that the role remembers. */
export const WRONG_STORE = "wrong-store";

/** The complaint of a submission whose staged jobs went with a restart, and must be sent again. */
export const STAGED_JOBS_LOST = "staged-jobs-lost";

/** The complaint of a transfer for a run that no longer counts. */
export const RUN_SUPERSEDED = "run-superseded";

/** The complaint at a machine that asks for a name which has a token already. */
export const JOINED_ALREADY = "joined-already";

/** The complaint at a caller who has too many links, and may try again. */
export const TOO_MANY_LINKS = "too-many-links";
