import { re2 } from "../../../base/libraries.ts";
import { EXHAUSTED, spend } from "../runtime.ts";
import type { Anchor, ByteSet, Captures, PatternNode, PatternTree } from "./tree.ts";

const MAX_COUNT = 1000;
const COMPILE_STEPS_PER_NODE = 500;
const MATCH_STEPS_PER_NODE_AND_BYTE = 3;
const ANCHORS: Readonly<Record<Anchor, string | undefined>> = {
  start: "\\A",
  end: "\\z",
  endOrFinalNewline: "\\z",
  lineStart: "(?m:^)",
  lineEnd: "(?m:$)",
  wordBoundary: "\\b",
  notWordBoundary: "\\B",
  searchStart: undefined,
};

/**
 * Matches in linear time with RE2, which is loaded on first use. Where RE2 cannot stand in for PCRE, or would be too
 * slow itself, the evaluation ends.
 */
export function searchLinearly(tree: PatternTree, subject: string, from: number): Captures | undefined {
  const { source, size } = translate(tree.root);
  // The two disagree on where lines start and end when the last one is closed by a newline.
  if (subject.endsWith("\n") && /\\z|\^\)/.test(source)) throw EXHAUSTED;
  spend(size * (COMPILE_STEPS_PER_NODE + MATCH_STEPS_PER_NODE_AND_BYTE * (subject.length - from)));
  const matcher = re2().RE2JS.compile(source).matcher(subject);
  if (matcher.groupCount() !== tree.groupCount) throw EXHAUSTED;
  if (!matcher.find(from)) return undefined;
  return Array.from({ length: tree.groupCount + 1 }, (_, group) => [matcher.start(group), matcher.end(group)]).flat();
}

/** `size` counts each copy that a counted repetition makes. */
function translate(node: PatternNode): { source: string; size: number } {
  if (node.kind === "byte") return { source: translateSet(node.set), size: 1 };
  if (node.kind === "anchor") return { source: ANCHORS[node.anchor] ?? giveUp(), size: 1 };
  if (node.kind === "sequence" || node.kind === "choice") {
    const parts = (node.kind === "sequence" ? node.parts : node.options).map(translate);
    const source = parts.map((part) => part.source).join(node.kind === "choice" ? "|" : "");
    return { source: `(?:${source})`, size: parts.reduce((size, part) => size + part.size, 1) };
  }
  if (node.kind !== "group" && node.kind !== "repeat") giveUp();
  const body = translate(node.body);
  if (node.kind === "group") return { source: `(${body.source})`, size: body.size + 1 };
  const isBounded = Number.isFinite(node.most);
  const size = body.size * Math.max(1, isBounded ? node.most : node.least) + 1;
  if (size > MAX_COUNT) giveUp();
  return { source: `(?:${body.source}){${node.least},${isBounded ? node.most : ""}}${node.greedy ? "" : "?"}`, size };
}

function translateSet(set: ByteSet): string {
  // A character that no byte is keeps an empty class well-formed.
  let ranges = "\\x{100}";
  for (let first = set.indexOf(1); first >= 0; ) {
    const gap = set.indexOf(0, first);
    const end = gap < 0 ? set.length : gap;
    ranges += `\\x{${first.toString(16)}}-\\x{${(end - 1).toString(16)}}`;
    first = set.indexOf(1, end);
  }
  spend(ranges.length);
  return `[${ranges}]`;
}

function giveUp(): never {
  throw EXHAUSTED;
}
