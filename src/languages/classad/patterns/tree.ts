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

const CLASS_ESCAPES: Readonly<Record<string, string>> = {
  d: "\\d",
  w: "\\w",
  s: "[ \\t-\\r]",
  h: "[ \\t\\xa0]",
  v: "[\\n-\\r\\x85]",
};
const POSIX_CLASSES = new Map([
  ["alnum", "[A-Za-z0-9]"],
  ["alpha", "[A-Za-z]"],
  ["ascii", "[\\0-\\x7f]"],
  ["blank", "[ \\t]"],
  ["cntrl", "[\\0-\\x1f\\x7f]"],
  ["digit", "\\d"],
  ["graph", "[!-~]"],
  ["lower", "[a-z]"],
  ["print", "[ -~]"],
  ["punct", "[!-/:-@[-`{-~]"],
  ["space", "[ \\t-\\r]"],
  ["upper", "[A-Z]"],
  ["word", "\\w"],
  ["xdigit", "[0-9A-Fa-f]"],
]);
const PROPERTIES = new Map([
  ["Any", "[^]"],
  ["L&", "\\p{LC}"],
  ["Xan", "[\\p{L}\\p{N}]"],
  ["Xwd", "[\\p{L}\\p{N}_]"],
  ["Xsp", "[\\p{Z}\\t-\\r]"],
  ["Latin", "\\p{Script=Latin}"],
]);

/** Only the fixed tables of this file and Unicode's categories become keys, so it stays small. */
const sets = new Map<string | number, ByteSet>();

function remembered(key: string | number, make: () => ByteSet): ByteSet {
  const set = sets.get(key) ?? make();
  sets.set(key, set);
  return set;
}

function matching(source: string): ByteSet {
  return remembered(source, () => {
    const test = new RegExp(source, "u");
    return new Uint8Array(256).map((_, byte) => Number(test.test(String.fromCharCode(byte))));
  });
}

export function anyByte(withNewline: boolean): ByteSet {
  return matching(withNewline ? "[^]" : "[^\\n]");
}

export function wordBytes(): ByteSet {
  return matching("\\w");
}

export function singleByte(byte: number, ignoreCase: boolean): ByteSet {
  return remembered(ignoreCase ? byte + 256 : byte, () => {
    const set = new Uint8Array(256).fill(1, byte, byte + 1);
    return ignoreCase ? withBothCases(set) : set;
  });
}

export function complement(set: ByteSet): ByteSet {
  return set.map((member) => member ^ 1);
}

export function addAll(set: ByteSet, more: ByteSet): void {
  for (let byte = 0; byte < 256; byte++) if (more[byte]) set[byte] = 1;
}

export function withBothCases(set: ByteSet): ByteSet {
  const both = set.slice();
  for (let upper = 0x41; upper <= 0x5a; upper++) {
    if (set[upper] || set[upper | 0x20]) both[upper] = both[upper | 0x20] = 1;
  }
  return both;
}

/** `\d` and its kin; in upper case, the complement. */
export function escapeClass(letter: string): ByteSet | undefined {
  const source = CLASS_ESCAPES[letter.toLowerCase()];
  return source === undefined ? undefined : named(source, letter < "a");
}

export function posixClass(name: string, negated: boolean): ByteSet {
  return named(POSIX_CLASSES.get(name) ?? refusePattern(), negated);
}

/** Bytes are taken as Latin-1. */
export function propertyClass(name: string, negated: boolean): ByteSet {
  const isCategory = /^(C[cfnos]?|L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?)$/.test(name);
  return named(isCategory ? `\\p{${name}}` : (PROPERTIES.get(name) ?? refusePattern()), negated);
}

function named(source: string, negated: boolean): ByteSet {
  return negated ? remembered(`^${source}`, () => complement(matching(source))) : matching(source);
}
