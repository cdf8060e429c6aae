import {
  type Anchor,
  type ByteSet,
  type GroupLabel,
  type Lookaround,
  type PatternNode,
  type PatternTree,
  refusePattern,
} from "./tree.ts";

const MAX_INSTRUCTIONS = 40_000;
const MAX_LOOKBEHIND_WIDTH = 65_535;
const MAX_LOOKBEHIND_SPREAD = 255;

/** Registers hold each group's start and end, then positions that are noted along the way. */
export type Instruction =
  | { op: "byte"; set: ByteSet; next: Instruction }
  /** As many bytes of the set as there are, giving them back one by one. */
  | { op: "span"; set: ByteSet; min: number; max: number; next: Instruction }
  | { op: "fork"; next: Instruction; otherwise: Instruction }
  | { op: "note"; register: number; next: Instruction }
  | { op: "close"; group: number; startRegister: number; next: Instruction }
  /** Goes `otherwise` if still at the noted position, as after a round of a loop that matched nothing. */
  | { op: "progress"; register: number; next: Instruction; otherwise: Instruction }
  | { op: "anchor"; anchor: Anchor; next: Instruction }
  | { op: "back"; length: number; next: Instruction }
  | { op: "atomic"; body: Instruction; next: Instruction }
  | { op: "look"; body: Instruction; next: Instruction; otherwise: Instruction }
  | { op: "isSet"; group: number; next: Instruction; otherwise: Instruction }
  | { op: "same"; group: number; ignoreCase: boolean; next: Instruction }
  | { op: "call"; group: number; next: Instruction }
  | { op: "accept" }
  | { op: "fail" };

export interface Assembly {
  /** Where each group begins; the first is the whole pattern. */
  readonly entries: readonly Instruction[];
  readonly registerCount: number;
  readonly size: number;
  /** It has a backreference, a recursion or a test of a group, so a failure depends on the way that led to it. */
  readonly readsGroups: boolean;
}

const ACCEPT: Instruction = { op: "accept" };
export const FAIL: Instruction = { op: "fail" };

export function assemble(tree: PatternTree): Assembly {
  const assembler = new Assembler(tree);
  assembler.emit({ kind: "group", number: 0, body: tree.root }, ACCEPT);
  return assembler;
}

/** Works from the end of the pattern backwards, since each instruction points to the next. */
class Assembler implements Assembly {
  readonly entries: Instruction[] = [];
  registerCount: number;
  size = 0;
  readsGroups = false;

  constructor(private readonly tree: PatternTree) {
    this.registerCount = 3 * (tree.groupCount + 1);
  }

  emit(node: PatternNode, next: Instruction): Instruction {
    if (++this.size > MAX_INSTRUCTIONS) refusePattern();
    switch (node.kind) {
      case "byte":
        return { op: "byte", set: node.set, next };
      case "sequence":
        return node.parts.reduceRight((rest, part) => this.emit(part, rest), next);
      case "choice":
        return anyOf(node.options.toReversed().map((option) => this.emit(option, next)));
      case "repeat":
        return this.repeat(node, next);
      case "group": {
        const startRegister = this.startRegisterOf(node.number);
        const body = this.emit(node.body, { op: "close", group: node.number, startRegister, next });
        const entry: Instruction = { op: "note", register: startRegister, next: body };
        this.entries[node.number] = entry;
        return entry;
      }
      case "atomic":
        return { op: "atomic", body: this.emit(node.body, ACCEPT), next };
      case "anchor":
        return { op: "anchor", anchor: node.anchor, next };
      case "look":
        return this.look(node, next, FAIL);
      case "backreference":
        return { op: "same", group: this.numberOf(node.group), ignoreCase: node.ignoreCase, next };
      case "recursion":
        return { op: "call", group: this.numberOf(node.group), next };
      case "conditional": {
        const [otherwise, ifTrue] = [this.emit(node.ifFalse, next), this.emit(node.ifTrue, next)];
        if (typeof node.test === "object") return this.look(node.test, ifTrue, otherwise);
        return { op: "isSet", group: this.numberOf(node.test), next: ifTrue, otherwise };
      }
      case "restart":
        return { op: "note", register: this.startRegisterOf(0), next };
    }
  }

  private startRegisterOf(group: number): number {
    return 2 * (this.tree.groupCount + 1) + group;
  }

  private numberOf(label: GroupLabel): number {
    this.readsGroups = true;
    const number = typeof label === "number" ? label : this.tree.groupNumbers.get(label);
    return number !== undefined && number <= this.tree.groupCount ? number : refusePattern();
  }

  private repeat({ body, min, max, greedy }: PatternNode & { kind: "repeat" }, next: Instruction): Instruction {
    if (body.kind === "byte" && (greedy || min === max)) return { op: "span", set: body.set, min, max, next };
    const fork = (more: Instruction): Instruction =>
      greedy ? { op: "fork", next: more, otherwise: next } : { op: "fork", next, otherwise: more };
    let entry = next;
    let required = min;
    if (max === Number.POSITIVE_INFINITY) {
      const register = this.registerCount++;
      const roundEnd: Instruction = { op: "progress", register, next, otherwise: next };
      const round: Instruction = { op: "note", register, next: this.emit(body, roundEnd) };
      roundEnd.next = fork(round);
      entry = min > 0 ? round : roundEnd.next;
      required--;
    } else {
      for (let optional = min; optional < max; optional++) entry = fork(this.emit(body, entry));
    }
    for (; required > 0; required--) entry = this.emit(body, entry);
    // A group that is never passed through may still be called.
    if (max === 0) this.emit(body, FAIL);
    return entry;
  }

  private look({ body, behind, negated }: Lookaround, holds: Instruction, fails: Instruction): Instruction {
    const test = behind ? this.behind(body) : this.emit(body, ACCEPT);
    return { op: "look", body: test, next: negated ? fails : holds, otherwise: negated ? holds : fails };
  }

  /** Steps back by each width that `body` can have, and accepts a match that ends where it set out. */
  private behind(body: PatternNode): Instruction {
    const [min, max] = widthsOf(body);
    if (max > min + MAX_LOOKBEHIND_SPREAD) refusePattern();
    const register = this.registerCount++;
    const next = this.emit(body, { op: "progress", register, next: FAIL, otherwise: ACCEPT });
    const steps = Array.from(
      { length: max - min + 1 },
      (_, extra): Instruction => ({ op: "back", length: min + extra, next }),
    );
    this.size += steps.length;
    return { op: "note", register, next: anyOf(steps) };
  }
}

/** The options come last first. */
function anyOf(options: Instruction[]): Instruction {
  return options.reduce((otherwise, next) => ({ op: "fork", next, otherwise }));
}

function widthsOf(node: PatternNode): [min: number, max: number] {
  switch (node.kind) {
    case "byte":
      return [1, 1];
    case "sequence":
      return node.parts.map(widthsOf).reduce(([a, b], [c, d]) => [a + c, b + d], [0, 0]);
    case "choice":
      return node.options.map(widthsOf).reduce(([a, b], [c, d]) => [Math.min(a, c), Math.max(b, d)]);
    case "repeat": {
      const [min, max] = widthsOf(node.body);
      return max * node.max > MAX_LOOKBEHIND_WIDTH ? refusePattern() : [min * node.min, max * node.max || 0];
    }
    case "group":
    case "atomic":
      return widthsOf(node.body);
    case "anchor":
    case "look":
      return [0, 0];
    default:
      return refusePattern();
  }
}
