/** 256 entries: 1 for each byte that belongs. */
export type ByteSet = Uint8Array;

export type Anchor =
  "start" | "end" | "endOrFinalNewline" | "lineStart" | "lineEnd" | "wordBoundary" | "notWordBoundary" | "searchStart";

/** A group by its number or its name. */
export type GroupLabel = number | string;

export type Lookaround = { kind: "look"; behind: boolean; negated: boolean; body: PatternNode };

export type PatternNode =
  | { kind: "byte"; set: ByteSet }
  | { kind: "sequence"; parts: PatternNode[] }
  | { kind: "choice"; options: PatternNode[] }
  | { kind: "repeat"; body: PatternNode; min: number; max: number; greedy: boolean }
  | { kind: "group"; number: number; body: PatternNode }
  | { kind: "atomic"; body: PatternNode }
  | { kind: "anchor"; anchor: Anchor }
  | Lookaround
  | { kind: "backreference"; group: GroupLabel; ignoreCase: boolean }
  | { kind: "recursion"; group: GroupLabel }
  | { kind: "conditional"; test: GroupLabel | Lookaround; ifTrue: PatternNode; ifFalse: PatternNode }
  /** `\K` */
  | { kind: "restart" };

export interface PatternTree {
  readonly root: PatternNode;
  readonly groupCount: number;
  readonly groupNumbers: ReadonlyMap<string, number>;
}

/** Where each group starts and ends, or -1; the whole match is group 0. */
export type Captures = readonly number[];

/** Thrown for a malformed or oversized pattern. The language has only one error value, so it carries no detail. */
export const BAD_PATTERN = new SyntaxError("not a valid pattern");

export function refusePattern(): never {
  throw BAD_PATTERN;
}
