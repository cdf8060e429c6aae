import { addAll, complement, escapeClass, posixClass, propertyClass, withBothCases } from "./sets.ts";
import { type ByteSet, refusePattern } from "./tree.ts";

const CONTROLS: Readonly<Record<string, number>> = { a: 7, b: 8, e: 27, f: 12, n: 10, r: 13, t: 9 };

/** Reads the parts of a pattern that stand for one byte. */
export class CharacterReader {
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
