export type Role = "all" | "supervisor" | "manager" | "access point" | "agent" | "commands";

/** An expression's type says whose ad `MY` is: a slot's, with a job as `TARGET`, or a job's. */
export type KnobType =
  | "text"
  | "path"
  | "list"
  | "integer"
  | "number"
  | "boolean"
  | "size or time"
  | "expression"
  | "slot expression"
  | "job expression";

/** What Kuntur does about a knob of HTCondor's. */
export type Support =
  | "acted"
  /** Ignored, and nothing is lost. */
  | "harmless"
  /** Ignored, and the pool behaves differently for it. */
  | "missing"
  /** Ignoring it would let through what the site forbids, so the daemon refuses to start. */
  | "restriction";

export interface Knob {
  /** `<N>` stands for a number, `<SUBSYS>` for a daemon and any other `<...>` for any name. */
  readonly name: string;
  readonly support: Support;
  readonly type: KnobType;
  /** What the knob does or, if it is harmless, why. */
  readonly help: string;
  readonly default?: string;
  /** A reconfig does not pick up a change. */
  readonly restart?: true;
  /** It sizes the slots. A reconfig picks up a change, although HTCondor needs a restart for it. */
  readonly layout?: true;
  /** Tells the values of a restriction that do restrict. By default all do, except a false boolean. */
  readonly restrictsIf?: (value: string) => boolean;
  /** The values of a restriction that do not restrict still ask for something that Kuntur lacks. */
  readonly isMissingOtherwise?: true;
}

export interface Topic {
  readonly title: string;
  readonly role: Role;
  readonly knobs: readonly Knob[];
}

type Details = Pick<Knob, "default" | "restart" | "layout" | "restrictsIf" | "isMissingOtherwise">;
type KnobMaker = (name: string, type: KnobType, help: string, details?: Details) => Knob;

function maker(support: Support): KnobMaker {
  return (name, type, help, details) => ({ name, support, type, help, ...details });
}

export const acted: KnobMaker = maker("acted");
export const harmless: KnobMaker = maker("harmless");
export const missing: KnobMaker = maker("missing");
export const restriction: KnobMaker = maker("restriction");

/** Knobs that are ignored for one and the same reason, and are known only by name. */
export interface Family {
  readonly support: "harmless" | "missing";
  readonly reason: string;
  /** Separated by white space. `NAME=VALUE` gives a default. */
  readonly names: string;
}
