import { lowerAscii } from "../bytes.ts";
import { type Assembly, FAIL, type Instruction } from "./assembler.ts";
import { type Anchor, type Captures, wordBytes } from "./tree.ts";

const MAX_LOOK_DEPTH = 200;
const NEWLINE = 0x0a;
const BYTES_PER_STEP = 8;
const MEMO_STEPS = 16;
const MEMO_BYTES_PER_STEP = 32;

interface Call {
  readonly group: number;
  readonly next: Instruction;
  readonly registers: Captures;
  readonly outer: Call | undefined;
}

/** A way that is yet to be tried: from `at`, and then from each position down to `lowest`. */
interface Thread {
  readonly instruction: Instruction;
  at: number;
  readonly lowest: number;
  readonly registers: Captures;
  readonly call: Call | undefined;
}

/** The positions at which each fork or span has been reached. */
type Visited = Map<Instruction, Uint8Array>;

/**
 * Matches as PCRE does, by trying each way in turn, but stops when its steps run out.
 *
 * With `memoizes`, it passes each fork and span at most once at each position, since what failed from there would fail
 * again. That takes linear time, or quadratic with lookaround and atomic groups, which each start afresh. A repeated
 * group that can match nothing may then end a round sooner than in PCRE, as it does in any linear engine.
 */
export class Backtracker {
  private searchStart = 0;
  private depth = 0;
  /** Where the last successful attempt ended. */
  private end = 0;

  constructor(
    private readonly assembly: Assembly,
    private readonly subject: string,
    /** Negative once they have run out, when the answer means nothing. */
    public steps: number,
    private readonly memoizes: boolean,
  ) {}

  search(from: number): Captures | undefined {
    const { entries, registerCount } = this.assembly;
    const entry = entries[0] ?? FAIL;
    const first = entry.op === "note" ? entry.next : entry;
    const last = first.op === "anchor" && first.anchor === "start" ? 0 : this.subject.length;
    const registers: number[] = Array(registerCount).fill(-1);
    const visited = this.memoizes ? new Map() : undefined;
    this.searchStart = from;
    this.steps -= registerCount >> 2;
    for (let at = from; at <= last && this.steps >= 0; at++) {
      this.steps -= 1 / BYTES_PER_STEP;
      if (first.op === "byte" && !first.set[this.subject.charCodeAt(at)]) continue;
      const found = this.attempt(entry, at, registers, visited);
      if (found) return found;
    }
    return undefined;
  }

  private attempt(instruction: Instruction, at: number, registers: Captures, visited?: Visited): Captures | undefined {
    if (++this.depth > MAX_LOOK_DEPTH) this.steps = -1;
    const threads: Thread[] = [{ instruction, at, lowest: at, registers, call: undefined }];
    let found: Captures | undefined;
    for (let thread = threads.at(-1); thread && !found && this.steps >= 0; thread = threads.at(-1)) {
      const from = thread.at--;
      if (from === thread.lowest) threads.pop();
      found = this.follow(thread, from, threads, visited);
    }
    this.depth--;
    return found;
  }

  /** Runs one thread until it fails or accepts, leaving the ways that it passed over in `threads`. */
  private follow(thread: Thread, from: number, threads: Thread[], visited?: Visited): Captures | undefined {
    const { subject } = this;
    let { instruction: step, registers, call } = thread;
    let at = from;
    while (--this.steps >= 0) {
      switch (step.op) {
        case "byte":
          if (at === subject.length || !step.set[subject.charCodeAt(at++)]) return undefined;
          break;
        case "span": {
          const lowest = at + step.min;
          at = this.endOfSpan(step, at, visited);
          if (at < lowest) return undefined;
          if (at > lowest) threads.push({ instruction: step.next, at: at - 1, lowest, registers, call });
          break;
        }
        case "fork":
          if (visited && !this.isNew(visited, step, at)) return undefined;
          threads.push({ instruction: step.otherwise, at, lowest: at, registers, call });
          break;
        case "note":
          registers = this.copy(registers).fill(at, step.register, step.register + 1);
          break;
        case "close": {
          if (call?.group === step.group) {
            ({ next: step, registers, outer: call } = call);
            continue;
          }
          const closed = this.copy(registers);
          closed[2 * step.group] = registers[step.startRegister] ?? -1;
          closed[2 * step.group + 1] = at;
          registers = closed;
          break;
        }
        case "progress":
          step = registers[step.register] === at ? step.otherwise : step.next;
          continue;
        case "anchor":
          if (!this.holds(step.anchor, at)) return undefined;
          break;
        case "back":
          at -= step.length;
          if (at < 0) return undefined;
          break;
        case "atomic": {
          const inner = this.attempt(step.body, at, registers, visited && new Map());
          if (!inner) return undefined;
          registers = inner;
          at = this.end;
          break;
        }
        case "look": {
          const inner = this.attempt(step.body, at, registers, visited && new Map());
          registers = inner ?? registers;
          step = inner ? step.next : step.otherwise;
          continue;
        }
        case "isSet":
          step = registers[2 * step.group] === -1 ? step.otherwise : step.next;
          continue;
        case "same":
          at = this.afterRepetition(registers, step.group, step.ignoreCase, at);
          if (at < 0) return undefined;
          break;
        case "call":
          call = { group: step.group, next: step.next, registers, outer: call };
          step = this.assembly.entries[step.group] ?? FAIL;
          continue;
        case "accept":
          this.end = at;
          return registers;
        case "fail":
          return undefined;
      }
      step = step.next;
    }
    return undefined;
  }

  /** An unbounded span stops short of where it has been before, since all from there on has been tried. */
  private endOfSpan(span: Instruction & { op: "span" }, start: number, visited?: Visited): number {
    const { subject } = this;
    const limit = Math.min(subject.length, start + span.max);
    const memo = span.max === Number.POSITIVE_INFINITY ? visited : undefined;
    const unchecked = memo ? Math.min(limit, start + span.min) : limit;
    let at = start;
    while (at < unchecked && span.set[subject.charCodeAt(at)]) at++;
    this.steps -= (at - start) / BYTES_PER_STEP;
    if (!memo || at < start + span.min) return at;
    while (this.steps >= 0 && this.isNew(memo, span, at)) {
      if (at === limit || !span.set[subject.charCodeAt(at)]) return at;
      at++;
    }
    return at - 1;
  }

  private isNew(visited: Visited, instruction: Instruction, at: number): boolean {
    let reached = visited.get(instruction);
    if (!reached) {
      reached = new Uint8Array(this.subject.length + 1);
      visited.set(instruction, reached);
      this.steps -= MEMO_STEPS + reached.length / MEMO_BYTES_PER_STEP;
    }
    this.steps--;
    if (reached[at]) return false;
    reached[at] = 1;
    return true;
  }

  private copy(registers: Captures): number[] {
    this.steps -= 1 + (registers.length >> 3);
    return registers.slice();
  }

  /** Where a group's text ends if it comes again at `at`; otherwise -1. */
  private afterRepetition(registers: Captures, group: number, ignoreCase: boolean, at: number): number {
    if (registers[2 * group] === -1) return -1;
    const text = this.subject.slice(registers[2 * group], registers[2 * group + 1]);
    const here = this.subject.slice(at, at + text.length);
    this.steps -= 2 + (ignoreCase ? 8 + text.length : text.length / BYTES_PER_STEP);
    return here === text || (ignoreCase && lowerAscii(here) === lowerAscii(text)) ? at + text.length : -1;
  }

  private holds(anchor: Anchor, at: number): boolean {
    const { subject } = this;
    const isAtEnd = at === subject.length;
    switch (anchor) {
      case "start":
        return at === 0;
      case "searchStart":
        return at === this.searchStart;
      case "end":
        return isAtEnd;
      case "endOrFinalNewline":
        return isAtEnd || (at === subject.length - 1 && subject.charCodeAt(at) === NEWLINE);
      case "lineStart":
        return at === 0 || (!isAtEnd && subject.charCodeAt(at - 1) === NEWLINE);
      case "lineEnd":
        return isAtEnd || subject.charCodeAt(at) === NEWLINE;
      case "wordBoundary":
      case "notWordBoundary": {
        const word = wordBytes();
        const isBoundary = !word[subject.charCodeAt(at - 1)] !== !word[subject.charCodeAt(at)];
        return isBoundary === (anchor === "wordBoundary");
      }
    }
  }
}
