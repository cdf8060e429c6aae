import type { ErrorInfo, SourcePosition } from "../../base/errors.ts";

export type ScriptKind = "PRE" | "POST" | "HOLD";

export interface Script {
  /** The program and its arguments, with macros such as `$JOB` still in them. */
  readonly words: readonly string[];
  /** An exit status that asks for another try, and how long to wait for it. */
  readonly defer?: { readonly status: number; readonly seconds: number };
  readonly debug?: { readonly file: string; readonly streams: "STDOUT" | "STDERR" | "ALL" };
}

export interface Variable {
  readonly name: string;
  readonly value: string;
  /** Before or after the submit description; if absent, the configuration decides. */
  readonly place?: "PREPEND" | "APPEND";
}

/** Submit commands within a DAG file. They start on the line after `at`. */
export interface InlineText {
  readonly text: string;
  readonly at: SourcePosition;
}

export type Work =
  { readonly kind: "file" | "subdag"; readonly file: string } | ({ readonly kind: "inline" } & InlineText);

/** Only a worker has dependencies. The provisioner runs before the workers, services beside them, and the final node after them. */
export type Role = "worker" | "provisioner" | "service" | "final";

/** How many of a node's jobs may fail. */
export interface Tolerance {
  readonly failures: number;
  readonly isPercent?: boolean;
  /** Whether one more failure removes the other jobs; if absent, the configuration decides. */
  readonly removesRest?: boolean;
}

export interface DagNode {
  /** Its place among the DAG's nodes. */
  readonly index: number;
  /** With the names of its splices before it, as in `outer+inner+node`. */
  readonly name: string;
  readonly at: SourcePosition;
  /** Relative to the folder that the DAG runs in, unless it is absolute. */
  readonly folder: string;
  readonly role: Role;
  readonly isNoop: boolean;
  work: Work;
  isDone: boolean;
  scripts: Readonly<Partial<Record<ScriptKind, Script>>>;
  /** Of several with one name, the last counts. */
  readonly variables: Variable[];
  retries: number;
  priority: number;
  unlessExit?: number;
  preSkip?: number;
  abortOn?: { readonly value: number; readonly exitStatus: number };
  category?: string;
  tolerance?: Tolerance;
  /** Is written when the node first starts. */
  saveFile?: string;
}

/** Each child waits for every parent. It is kept whole, since there may be too many pairs to list. */
export interface Dependency {
  readonly parents: readonly DagNode[];
  readonly children: readonly DagNode[];
  /** A parent that has run and failed satisfies it too. */
  readonly isWeak?: boolean;
  readonly at: SourcePosition;
}

export interface DotRequest {
  readonly file: string;
  readonly updates: boolean;
  readonly overwrites: boolean;
  readonly headerFile?: string;
}

export interface StatusRequest {
  readonly file: string;
  readonly minGapSeconds: number;
  readonly always: boolean;
}

export interface Dag {
  readonly nodes: DagNode[];
  readonly dependencies: Dependency[];
  /** The most nodes of each category that may be in the queue. */
  readonly categoryLimits: Map<string, number>;
  /** For the DAG's own job, as expressions. */
  readonly jobAttributes: Map<string, string>;
  /** For the DAG's own job: the variables to copy, and lists of the form `NAME=VALUE;NAME=VALUE`. */
  readonly environment: { readonly copied: string[]; readonly given: string[] };
  readonly warnings: ErrorInfo[];
  final?: DagNode;
  provisioner?: DagNode;
  config?: { readonly file: string; readonly at: SourcePosition };
  jobStateFile?: string;
  dot?: DotRequest;
  statusFile?: StatusRequest;
}
