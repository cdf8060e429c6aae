import type { SourcePosition } from "../../base/errors.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { RequestOf } from "../../protocol/requests.ts";

/** Lines of configuration or of a submit description, and where the first of them stands. */
export interface Passage {
  readonly text: string;
  readonly at: SourcePosition;
}

/** What is to be simulated. All times are in seconds from its start. */
export interface Scenario {
  readonly title: string;
  readonly seconds: number;
  /** How often the roles look at what only time can change. */
  readonly tickSeconds: number;
  readonly seed: number;
  readonly config: Passage;
  /** Each is run by itself, on the same jobs. There is at least one. */
  readonly variants: readonly Variant[];
  readonly machines: readonly MachineKind[];
  readonly users: readonly User[];
  readonly arrivals: readonly Arrival[];
  readonly orders: readonly TimedOrder[];
}

export interface Variant {
  readonly name: string;
  readonly config: Passage;
}

export interface MachineKind {
  readonly name: string;
  readonly hosts: readonly string[];
  readonly cpus: number;
  readonly memoryMiB: number;
  readonly diskKiB: number;
  readonly gpus: number;
  readonly attributes: AdRecord;
  readonly config: Passage;
}

export interface User {
  readonly name: string;
  readonly group?: string;
  readonly isNice: boolean;
  readonly account: Readonly<Partial<Record<"factor" | "priority" | "floor" | "ceiling", number>>>;
  readonly at: SourcePosition;
}

export type RunTime =
  | { readonly kind: "uniform"; readonly minSeconds: number; readonly maxSeconds: number }
  | { readonly kind: "exponential"; readonly meanSeconds: number }
  | { readonly kind: "listed"; readonly seconds: readonly number[] };

/** One user's submissions of one kind of job. */
export interface Arrival {
  readonly user: User;
  readonly fromSeconds: number;
  readonly untilSeconds: number;
  /** Between submissions: exactly, or on average. A single submission has an endless gap. */
  readonly gap: { readonly kind: "fixed" | "random"; readonly seconds: number };
  readonly jobsEach: number;
  readonly runTime: RunTime;
  readonly stopsInSeconds: number;
  readonly usesMemoryMiB: number;
  /** Submit commands that `submit` may override. */
  readonly commands: readonly string[];
  readonly attributes: AdRecord;
  readonly submit: Passage;
}

type Terms<Kind extends "drain" | "cap" | "quarantine"> = Omit<RequestOf<Kind>, "machine" | "machines">;

export type Action =
  | Terms<"drain">
  | Terms<"cap">
  | Terms<"quarantine">
  | { readonly kind: "lift"; readonly orders: readonly RequestOf<"lift">["order"][] }
  | { readonly kind: "freeze" | "thaw" };

export interface TimedOrder {
  readonly atSeconds: number;
  readonly action: Action;
  /** As the scenario names the hosts. */
  readonly target: string;
  readonly hosts: readonly string[];
  readonly at: SourcePosition;
}
