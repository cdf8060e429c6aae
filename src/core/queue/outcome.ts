import type { AdRecord } from "../../languages/classad/index.ts";
import type { Effort, Exit } from "../../languages/joblog/events.ts";

/** Names one attempt at one job, across the pool and for ever: `EPOCH-SERIAL`. */
export type RunId = string;

/** HTCondor's `HoldReasonCode` values, for the causes that Kuntur has. */
export const HoldCode = {
  userRequest: 1,
  jobPolicy: 3,
  corruptedCredential: 4,
  failedToCreateProcess: 6,
  unableToOpenOutput: 7,
  unableToOpenInput: 8,
  transferOutputError: 12,
  transferInputError: 13,
  iwdError: 14,
  submittedOnHold: 15,
  spoolingInput: 16,
  hookPrepareJobFailure: 19,
  missedDeferralTime: 20,
  machinePolicy: 21,
  unableToInitUserLog: 22,
  failedToAccessUserAccount: 23,
  invalidCronSettings: 25,
  systemPolicy: 26,
  maxTransferInputSizeExceeded: 32,
  maxTransferOutputSizeExceeded: 33,
  jobOutOfResources: 34,
  invalidDockerImage: 35,
  singularityFailed: 45,
  jobDurationExceeded: 46,
  jobExecuteExceeded: 47,
} as const;

/** HTCondor's `VacateReasonCode` values. A job that is held has its `HoldReasonCode` there. */
export const VacateCode = {
  jobPolicyVacate: 1000,
  systemPolicyVacate: 1001,
  userVacateJob: 1004,
  jobShouldRequeue: 1005,
  starterError: 1007,
  reconnectFailed: 1008,
  startdVacateCommand: 1010,
  startdPreemptExpression: 1011,
  startdShutdown: 1013,
  startdDraining: 1014,
  startdPreemptingClaimRank: 1018,
  startdPreemptingClaimUserPrio: 1019,
  jobRemoved: 1023,
} as const;

const OTHER_LABELS = new Map<number, string>([
  [HoldCode.missedDeferralTime, "MissedDeferredExecutionTime"],
  [HoldCode.machinePolicy, "StartdHeldJob"],
  [HoldCode.singularityFailed, "SingularityTestFailed"],
]);

/** A code's name in `NumHoldsByReason` and `NumVacatesByReason`. */
export function labelOf(code: number): string {
  const [name = "unspecified"] =
    Object.entries({ ...HoldCode, ...VacateCode }).find(([, known]) => known === code) ?? [];
  return OTHER_LABELS.get(code) ?? name.charAt(0).toUpperCase() + name.slice(1);
}

/** Why a job is held. The subcode is the errno where a system call failed. */
export interface Hold {
  readonly code: number;
  readonly subcode: number;
  readonly reason: string;
}

/** The subcode that HTCondor's own memory policy gives. */
export const MEMORY_EXCEEDED = 102;

export function isOutOfMemory({ code, subcode }: Hold): boolean {
  return subcode === MEMORY_EXCEEDED && (code === HoldCode.jobOutOfResources || code === HoldCode.machinePolicy);
}

/** A run's input or output, once all of it has been transferred. */
export interface Transfer {
  readonly startedAtMs: number;
  readonly finishedAtMs: number;
  /** By the scheme of their URLs, and under `cedar` those that came from the access point or went there. */
  readonly files: Readonly<Record<string, number>>;
  /** Under the same names. */
  readonly bytes?: Readonly<Record<string, number>>;
}

/** What a run's transfers by URL gave, failed ones too: an ad for each file, and one for each call of a plug-in. */
export type UrlHistory = Readonly<
  Partial<Record<"Input" | "Output" | "Checkpoint", Readonly<Record<"results" | "calls", readonly AdRecord[]>>>>
>;

/** What monitors have measured, by attribute, such as `GPUsMemoryUsage`. */
export type Figures = Readonly<Record<string, number>>;

/** What a run has used so far. The job sent `bytesSent` and received `bytesReceived`. */
export interface Usage extends Effort {
  readonly peakResidentKiB: number;
  readonly diskKiB: number;
  /** Of the scratch folder, at its last measurement. */
  readonly fileCount?: number;
  /** What reached the disks. */
  readonly readKiB?: number;
  readonly writtenKiB?: number;
  readonly figures?: Figures;
  readonly input?: Transfer;
  readonly output?: Transfer;
}

export const NO_USAGE: Usage = {
  userSeconds: 0,
  systemSeconds: 0,
  bytesSent: 0,
  bytesReceived: 0,
  peakResidentKiB: 0,
  diskKiB: 0,
};

export type Ending =
  /** The job ended by itself, or `skip_if_dataflow` found that it need not run. */
  | { readonly kind: "exited"; readonly exit: Exit; readonly isSkipped?: boolean }
  /** The job cannot run, or its output cannot return, until its owner mends something. */
  | { readonly kind: "failed"; readonly hold: Hold }
  /** Kuntur ended the job, or the machine took away what it needed. */
  | { readonly kind: "stopped"; readonly reason: string; readonly code?: number }
  /** The result is unknown through no fault of the job's, as when its shim died. */
  | { readonly kind: "lost"; readonly reason: string; readonly code?: number }
  /** The machine could not begin the run or, if it is by choice, would not. */
  | { readonly kind: "refused"; readonly reason: string; readonly byChoice?: boolean };

/** What a run made and did not return, though nothing went wrong. */
export interface Leftovers {
  /** The folders that default transfer left behind. */
  readonly folders: readonly string[];
  /** Until when the machine keeps them. Absent if it keeps none. */
  readonly keptUntilMs?: number;
  /** Stray entries that cannot be transferred, each with the reason. */
  readonly skipped: readonly string[];
}

/** So much of the end of each standard stream is kept, for so many of a job's first runs. */
export const MAX_PRINTED_BYTES = 8192;
export const MAX_PRINTED_RUNS = 100;

/** The ends of a run's standard streams, each with its whole size. An empty one is left out. */
export type Printed = Readonly<Partial<Record<"output" | "error", { readonly base64: string; readonly size: number }>>>;

export interface Outcome {
  readonly ending: Ending;
  readonly usage: Usage;
  /** Output waits at the access point, to be published if this run counts and discarded if not. */
  readonly staged: boolean;
  /** The access point's own account of what it staged, which it checks as it publishes. */
  readonly receipt?: string;
  /** The job ended by itself, but its output has not all returned, perhaps because the sandbox lacks some. */
  readonly undelivered?: { readonly exit: Exit; readonly lacksOutput?: boolean };
  readonly leftovers?: Leftovers;
  readonly urlHistory?: UrlHistory;
  /** Only if the job may run again, and so replace its files. */
  readonly printed?: Printed;
}

export interface StopOrder {
  readonly reason: string;
  /** How long the job has between its kill signal and SIGKILL. With 0 it gets SIGKILL at once. */
  readonly graceSeconds: number;
  /** Stage what the job has printed, so that its owner can see where it was. */
  readonly returnStreams: boolean;
  /** A job can ask for a kill signal of its own for each of these. */
  readonly cause?: "remove" | "hold";
  /** For `VacateReasonCode`. */
  readonly code?: number;
}

// Users' expressions can give any number at all, and what is made of them must survive JSON, timers and the job log.

const LARGEST_AMOUNT = 2 ** 52;
const LARGEST_CODE = 2 ** 31 - 1;

/** Finite and at least `least`. */
export function amountOf(number: number | undefined, least = 0): number {
  return Math.min(Math.max(least, number || 0), LARGEST_AMOUNT);
}

/** A whole number of 32 bits. */
export function codeOf(number: number | undefined): number {
  return Math.trunc(Math.min(Math.max(-LARGEST_CODE, number || 0), LARGEST_CODE));
}
