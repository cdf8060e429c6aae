import { TextCache } from "../cache.ts";
import { budget, EXHAUSTED, spend } from "../runtime.ts";
import { type Assembly, assemble } from "./assembler.ts";
import { Backtracker } from "./backtracker.ts";
import { parsePattern } from "./parser.ts";
import { BAD_PATTERN, type Captures, type PatternTree } from "./tree.ts";

const COMPILE_STEPS = 100;
const COMPILE_STEPS_PER_BYTE = 15;
const COMPILE_STEPS_PER_INSTRUCTION = 4;
const REFUSAL_STEPS = 50_000;
const SEARCH_STEPS = 8;
const MAX_CACHED_INSTRUCTIONS = 200_000;

/** A Perl-compatible regular expression over bytes. */
export class Pattern {
  readonly assembly: Assembly;

  constructor(private readonly tree: PatternTree) {
    this.assembly = assemble(tree);
  }

  get groupCount(): number {
    return this.tree.groupCount;
  }

  /** Plain backtracking is quickest for the usual pattern. One that uses up half the budget is tried again, memoized. */
  search(subject: string, from = 0): Captures | undefined {
    for (const memoizes of this.assembly.readsGroups ? [false] : [false, true]) {
      const allowance = memoizes ? budget.steps : budget.steps >> 1;
      const backtracker = new Backtracker(this.assembly, subject, allowance, memoizes);
      const found = backtracker.search(from)?.slice(0, 2 * (this.groupCount + 1));
      spend(SEARCH_STEPS + Math.ceil(allowance - backtracker.steps));
      if (backtracker.steps >= 0) return found;
    }
    throw EXHAUSTED;
  }
}

const patterns = new TextCache(
  (key): Pattern | "malformed" | "oversized" => {
    const colon = key.indexOf(":");
    let tree: PatternTree | undefined;
    try {
      tree = parsePattern(key.slice(colon + 1), key.slice(0, colon));
      return new Pattern(tree);
    } catch (error) {
      if (error !== BAD_PATTERN) throw error;
      return tree ? "oversized" : "malformed";
    }
  },
  MAX_CACHED_INSTRUCTIONS,
  (key, pattern) => 20 + key.length + (pattern instanceof Pattern ? pattern.assembly.size : 0),
);

/**
 * Undefined if the pattern is not valid. Compiling is paid for even when it was done before, so that an expression's
 * value never depends on what the cache holds.
 */
export function compilePattern(bytes: string, options: string): Pattern | undefined {
  spend(COMPILE_STEPS + bytes.length * COMPILE_STEPS_PER_BYTE);
  const flags = options === "" ? "" : ["i", "m", "s", "x"].filter((flag) => options.includes(flag)).join("");
  const pattern = patterns.get(`${flags}:${bytes}`);
  if (pattern === "oversized") spend(REFUSAL_STEPS);
  if (!(pattern instanceof Pattern)) return undefined;
  spend(pattern.assembly.size * COMPILE_STEPS_PER_INSTRUCTION);
  return pattern;
}
