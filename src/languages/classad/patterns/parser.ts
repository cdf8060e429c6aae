import {
  type Anchor,
  addAll,
  anyByte,
  type ByteSet,
  complement,
  escapeClass,
  type GroupLabel,
  type Lookaround,
  type PatternNode,
  type PatternTree,
  posixClass,
  propertyClass,
  refusePattern,
  singleByte,
  withBothCases,
  wordBytes,
} from "./tree.ts";

const CONTROLS: Readonly<Record<string, number>> = { a: 7, b: 8, e: 27, f: 12, n: 10, r: 13, t: 9 };

/** Reads the parts of a pattern that stand for one byte. */
class CharacterReader {
  protected at = 0;

  constructor(protected readonly source: string) {}

  protected accept(text: string): boolean {
    if (!this.source.startsWith(text, this.at)) return false;
    this.at += text.length;
    return true;
  }

  /** `pattern` must be sticky. */
  protected take(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.source);
    if (found) this.at = pattern.lastIndex;
    return found;
  }

  protected next(): string {
    return this.source[this.at++] ?? refusePattern();
  }

  /** What follows a backslash. */
  protected escaped(): number | ByteSet {
    const octal = this.take(/([0-7]{1,3})|o\{([0-7]+)\}/y);
    if (octal) return asByte(Number.parseInt(octal[1] ?? octal[2] ?? "", 8));
    const hex = this.take(/x(?:\{([\da-fA-F]+)\}|(?!\{)([\da-fA-F]{0,2}))/y);
    if (hex) return asByte(Number.parseInt(hex[1] ?? `0${hex[2]}`, 16));
    const control = this.take(/c([ -~])/y)?.[1];
    if (control) return control.toUpperCase().charCodeAt(0) ^ 0x40;
    const property = this.take(/([pP])(?:\{(\^)?([\w&]+)\}|(\w))/y);
    if (property)
      return propertyClass(property[3] ?? property[4] ?? "", (property[1] === "P") !== (property[2] === "^"));
    const letter = this.next();
    if (!/[A-Za-z]/.test(letter)) return letter.charCodeAt(0);
    return CONTROLS[letter] ?? escapeClass(letter) ?? refusePattern();
  }

  /** What follows a `[`. */
  protected bracketed(ignoreCase: boolean): ByteSet {
    if (this.take(/:\^?\w*:\]/y)) refusePattern();
    const negated = this.accept("^");
    const set = new Uint8Array(256);
    do this.addMember(set, ignoreCase);
    while (!this.accept("]"));
    const members = ignoreCase ? withBothCases(set) : set;
    return negated ? complement(members) : members;
  }

  private addMember(set: ByteSet, ignoreCase: boolean): void {
    const quoted = this.take(/\\Q(.*?)\\E|\\E/sy);
    if (quoted) {
      for (const character of quoted[1] ?? "") set[character.charCodeAt(0)] = 1;
      return;
    }
    const first = this.member(ignoreCase);
    const last = this.take(/-(?!\])/y) ? this.member(ignoreCase) : undefined;
    if (last === undefined) {
      if (typeof first === "number") set[first] = 1;
      else addAll(set, first);
    } else {
      if (typeof first !== "number" || typeof last !== "number" || last < first) refusePattern();
      set.fill(1, first, last + 1);
    }
  }

  private member(ignoreCase: boolean): number | ByteSet {
    const posix = this.take(/\[:(\^)?([\w<>]*):\]/y);
    if (!posix) return this.accept("\\") ? this.escaped() : this.next().charCodeAt(0);
    const [, caret, name = ""] = posix;
    return posixClass(ignoreCase && (name === "upper" || name === "lower") ? "alpha" : name, caret !== undefined);
  }
}

function asByte(code: number): number {
  return code < 256 ? code : refusePattern();
}

const MAX_GROUP_NESTING = 100;
const MAX_COUNT = 65_535;
const UNBOUNDED = Number.POSITIVE_INFINITY;
const NOTHING: PatternNode = { kind: "sequence", parts: [] };
const ANCHOR_ESCAPES: Readonly<Record<string, Anchor>> = {
  A: "start",
  z: "end",
  Z: "endOrFinalNewline",
  b: "wordBoundary",
  B: "notWordBoundary",
  G: "searchStart",
};
const QUANTIFIER = /([*+?])|\{(\d+|(?=,\d))(,(\d*))?\}/y;

/** Reads PCRE syntax. `source` has one character for each byte; `flags` are the letters that `(?...)` takes. */
export function parsePattern(source: string, flags: string): PatternTree {
  return new PatternParser(source, flags).whole();
}

class PatternParser extends CharacterReader {
  private readonly groupNumbers = new Map<string, number>();
  private groupCount = 0;
  private nesting = 0;
  private isQuoting = false;

  constructor(
    source: string,
    private flags: string,
  ) {
    super(source);
  }

  whole(): PatternTree {
    const root = choiceOf(this.options(false));
    if (this.at < this.source.length) refusePattern();
    return { root, groupCount: this.groupCount, groupNumbers: this.groupNumbers };
  }

  private has(flag: string): boolean {
    return this.flags.includes(flag);
  }

  /** In `(?|...)`, each option numbers its groups from the same start. */
  private options(shareNumbers: boolean): PatternNode[] {
    const options: PatternNode[] = [];
    const before = this.groupCount;
    let highest = before;
    do {
      if (shareNumbers) this.groupCount = before;
      options.push(this.sequence());
      highest = Math.max(highest, this.groupCount);
    } while (this.accept("|"));
    this.groupCount = highest;
    return options;
  }

  private sequence(): PatternNode {
    const parts: PatternNode[] = [];
    for (this.skipIgnored(); this.at < this.source.length; this.skipIgnored()) {
      const first = this.source[this.at];
      if (this.isQuoting) parts.push(this.quantified(this.byte(this.next().charCodeAt(0))));
      else if (first === "|" || first === ")") break;
      else if (first !== "(" || !this.takeFlags(/\(\?(\^?)([imsxnJU]*)(?:-([imsxnJU]*))?\)/y)) parts.push(this.term());
    }
    return parts.length === 1 && parts[0] ? parts[0] : { kind: "sequence", parts };
  }

  private skipIgnored(): void {
    for (;;) {
      if (this.accept("\\E")) this.isQuoting = false;
      else if (this.isQuoting) return;
      else if (this.accept("\\Q")) this.isQuoting = true;
      else if (this.accept("(?#")) this.at = this.source.indexOf(")", this.at) + 1 || refusePattern();
      else if (!(this.has("x") && this.take(/[ \t-\r\x85]+|#[^\n]*/y))) return;
    }
  }

  private takeFlags(pattern: RegExp): boolean {
    const found = this.take(pattern);
    if (!found) return false;
    const [, reset, on = "", off = ""] = found;
    const kept = reset ? this.flags.replace(/[imsxn]/g, "") : this.flags;
    this.flags = [...new Set(kept + on)].filter((flag) => !off.includes(flag)).join("");
    return true;
  }

  private term(): PatternNode {
    if (this.take(QUANTIFIER)) refusePattern();
    const isGroup = this.source[this.at] === "(";
    const atom = this.atom();
    return !isGroup && (atom.kind === "anchor" || atom.kind === "restart") ? atom : this.quantified(atom);
  }

  private quantified(body: PatternNode): PatternNode {
    this.skipIgnored();
    const found = this.isQuoting ? null : this.take(QUANTIFIER);
    if (!found) return body;
    const [, sign, from, comma, to] = found;
    const min = sign ? Number(sign === "+") : Number(from);
    const max = sign === "?" ? 1 : sign || to === "" ? UNBOUNDED : comma ? Number(to) : min;
    if (max < min || Math.max(min, Number(to ?? 0)) > MAX_COUNT) refusePattern();
    this.skipIgnored();
    const manner = this.isQuoting ? undefined : this.take(/[+?]/y)?.[0];
    if (manner === "+") return { kind: "atomic", body: { kind: "repeat", body, min, max, greedy: true } };
    return { kind: "repeat", body, min, max, greedy: (manner === "?") === this.has("U") };
  }

  private atom(): PatternNode {
    const character = this.next();
    switch (character) {
      case ".":
        return { kind: "byte", set: anyByte(this.has("s")) };
      case "^":
        return { kind: "anchor", anchor: this.has("m") ? "lineStart" : "start" };
      case "$":
        return { kind: "anchor", anchor: this.has("m") ? "lineEnd" : "endOrFinalNewline" };
      case "[":
        return this.wordEdge() ?? { kind: "byte", set: this.bracketed(this.has("i")) };
      case "(":
        return this.group();
      case "\\":
        return this.escape();
      default:
        return this.byte(character.charCodeAt(0));
    }
  }

  /** `[[:<:]]` and `[[:>:]]` */
  private wordEdge(): PatternNode | undefined {
    const side = this.take(/\[:([<>]):\]\]/y)?.[1];
    if (!side) return undefined;
    const word: PatternNode = {
      kind: "look",
      behind: side === ">",
      negated: false,
      body: { kind: "byte", set: wordBytes() },
    };
    return { kind: "sequence", parts: [{ kind: "anchor", anchor: "wordBoundary" }, word] };
  }

  private byte(code: number): PatternNode {
    return { kind: "byte", set: singleByte(code, this.has("i")) };
  }

  private escape(): PatternNode {
    const special = this.take(/[AzZbBGKNRCX]/y)?.[0];
    if (special) return specialEscape(special);
    const reference = this.take(/k<(\w+)>|k'(\w+)'|k\{(\w+)\}|g\{([-+]?\w+)\}|g([-+]?\d+)/y);
    if (reference) return this.backreference(this.label(reference));
    const recursion = this.take(/g<([-+]?\w+)>|g'([-+]?\w+)'/y);
    if (recursion) return { kind: "recursion", group: this.label(recursion) };
    const start = this.at;
    const digits = this.take(/[1-9]\d*/y)?.[0];
    if (digits && (/^(.$|[89])/.test(digits) || Number(digits) <= this.groupCount)) {
      return this.backreference(Number(digits));
    }
    this.at = start;
    const escaped = this.escaped();
    return typeof escaped === "number" ? this.byte(escaped) : { kind: "byte", set: escaped };
  }

  private backreference(group: GroupLabel): PatternNode {
    return group === 0 ? refusePattern() : { kind: "backreference", group, ignoreCase: this.has("i") };
  }

  /** A signed number counts from the groups opened so far. */
  private label(found: RegExpExecArray): GroupLabel {
    const text = found.slice(1).join("");
    if (!/^[-+]?\d+$/.test(text)) return text;
    if (/^\d/.test(text)) return Number(text);
    const number = this.groupCount + Number(text) + Number(text.startsWith("-"));
    return number > 0 && Number(text) !== 0 ? number : refusePattern();
  }

  /** What follows a `(`. */
  private group(): PatternNode {
    if (++this.nesting > MAX_GROUP_NESTING) refusePattern();
    const outerFlags = this.flags;
    const node = this.groupContent();
    if (!this.accept(")")) refusePattern();
    this.flags = outerFlags;
    this.nesting--;
    return node;
  }

  private groupContent(): PatternNode {
    if (this.take(/\*F(?:AIL)?(?=\))/y)) return { kind: "look", behind: false, negated: true, body: NOTHING };
    if (!this.accept("?")) return this.has("n") ? choiceOf(this.options(false)) : this.capture();
    if (this.takeFlags(/(\^?)([imsxnJU]*)(?:-([imsxnJU]*))?:/y)) return choiceOf(this.options(false));
    if (this.accept("|")) return choiceOf(this.options(true));
    if (this.accept(">")) return { kind: "atomic", body: choiceOf(this.options(false)) };
    if (this.accept("(")) return this.conditional();
    if (this.accept("R")) return { kind: "recursion", group: 0 };
    const name = this.take(/P?<([A-Za-z_]\w*)>|'([A-Za-z_]\w*)'/y);
    if (name) return this.capture(name[1] ?? name[2]);
    const reference = this.take(/P=([A-Za-z_]\w*)/y);
    if (reference) return this.backreference(this.label(reference));
    const recursion = this.take(/([-+]?\d+)|(?:&|P>)([A-Za-z_]\w*)/y);
    return recursion ? { kind: "recursion", group: this.label(recursion) } : this.lookaround();
  }

  private capture(name?: string): PatternNode {
    const number = ++this.groupCount;
    if (name !== undefined) {
      const earlier = this.groupNumbers.get(name) ?? number;
      if (earlier !== number && !this.has("J")) refusePattern();
      this.groupNumbers.set(name, earlier);
    }
    return { kind: "group", number, body: choiceOf(this.options(false)) };
  }

  private lookaround(): Lookaround {
    const [, behind, sense] = this.take(/(<?)([=!])/y) ?? refusePattern();
    return { kind: "look", behind: behind === "<", negated: sense === "!", body: choiceOf(this.options(false)) };
  }

  private conditional(): PatternNode {
    const test = this.condition();
    if (!this.accept(")")) refusePattern();
    const [ifTrue = NOTHING, ifFalse = NOTHING, surplus] = this.options(false);
    return surplus ? refusePattern() : { kind: "conditional", test, ifTrue, ifFalse };
  }

  private condition(): GroupLabel | Lookaround {
    if (this.accept("DEFINE")) return { kind: "look", behind: false, negated: true, body: NOTHING };
    const label = this.take(/<(\w+)>|'(\w+)'|([-+]?\w+)/y);
    if (label) return this.label(label) || refusePattern();
    if (!this.accept("?") || ++this.nesting > MAX_GROUP_NESTING) refusePattern();
    const look = this.lookaround();
    this.nesting--;
    return look;
  }
}

function choiceOf(options: PatternNode[]): PatternNode {
  return options.length === 1 && options[0] ? options[0] : { kind: "choice", options };
}

function specialEscape(letter: string): PatternNode {
  const anchor = ANCHOR_ESCAPES[letter];
  if (anchor) return { kind: "anchor", anchor };
  if (letter === "K") return { kind: "restart" };
  if (letter === "N" || letter === "C") return { kind: "byte", set: anyByte(letter === "C") };
  const parts = [0x0d, 0x0a].map((byte): PatternNode => ({ kind: "byte", set: singleByte(byte, false) }));
  const single: PatternNode = { kind: "byte", set: (letter === "R" && escapeClass("v")) || anyByte(true) };
  return { kind: "atomic", body: { kind: "choice", options: [{ kind: "sequence", parts }, single] } };
}
