import { MACRO_LIMITS, pastLimit } from "./limits.ts";

/** A value cut into plain text and macros, once, so that it can be expanded many times. */
export type Template = readonly Part[];

export type Part = string | Reference | ComputedReference | Call;

/** `$(NAME)` or `$(NAME:fallback)`. */
export interface Reference {
  readonly kind: "reference";
  readonly name: string;
  /** The name in lower case. */
  readonly key: string;
  readonly fallback?: Template;
}

/** `$(LIMIT_$(KIND))`, which is a reference only once its inside has been expanded. */
export interface ComputedReference {
  readonly kind: "computed";
  readonly inside: Template;
}

/** `$INT(...)` and the other functions. */
export interface Call {
  readonly kind: "call";
  readonly name: string;
  readonly inside: Template;
}

const OPENING =
  /\$\$|\$(ENV|INT|REAL|STRING|EVAL|CHOICE|SUBSTR|RANDOM_CHOICE|RANDOM_INTEGER|DIRNAME|BASENAME|F[fpduwnxbqaFPDUWNXBQA]{0,32})?\(/g;

const NAME = /[\w./]*/y;
/** HTCondor takes no other characters in a fallback, except between parentheses: `$(A:x-y)` is plain text. */
const FALLBACK = /[\w./$ ,\\:]*/y;

export function parseTemplate(text: string): Template {
  if (!text.includes("$")) return text === "" ? [] : [text];
  const closings = matchParentheses(text);

  function parseRange(start: number, end: number, depth: number): Part[] {
    if (depth > MACRO_LIMITS.expansionDepth) {
      throw pastLimit(`macros are nested more than ${MACRO_LIMITS.expansionDepth} deep`, "use fewer levels of $(");
    }
    const range = text.slice(start, end);
    const parts: Part[] = [];
    let done = 0;
    for (let found = find(range, 0); found; found = find(range, Math.max(done, found.index + found[0].length))) {
      // `$$(X)` waits for the match with a machine, though macros within it are expanded now.
      if (found[0] === "$$") continue;
      const open = start + found.index + found[0].length;
      const close = closings.get(open - 1);
      const part = close === undefined ? undefined : parseMacro(found[1], open, close, depth + 1);
      if (close === undefined || !part) continue;
      if (found.index > done) parts.push(range.slice(done, found.index));
      parts.push(part);
      done = close + 1 - start;
    }
    if (done < range.length) parts.push(range.slice(done));
    return parts;
  }

  function find(range: string, from: number): RegExpExecArray | null {
    OPENING.lastIndex = from;
    return OPENING.exec(range);
  }

  function parseMacro(call: string | undefined, open: number, close: number, depth: number): Part | undefined {
    const nameEnd = endOf(NAME, text, open);
    const isPlain = nameEnd === close || (text[nameEnd] === ":" && isFallback(nameEnd + 1, close));
    const isComputed = text[nameEnd] === "$";
    if (!isPlain && !isComputed && (call === undefined || call === "ENV")) return undefined;
    if (call) return { kind: "call", name: call, inside: parseRange(open, close, depth) };
    if (isComputed) return { kind: "computed", inside: parseRange(open, close, depth) };
    const name = text.slice(open, nameEnd);
    const reference: Reference = { kind: "reference", name, key: name.toLowerCase() };
    return nameEnd === close ? reference : { ...reference, fallback: parseRange(nameEnd + 1, close, depth) };
  }

  function isFallback(start: number, close: number): boolean {
    let index = endOf(FALLBACK, text, start);
    for (let partner = closings.get(index); partner !== undefined; partner = closings.get(index)) {
      index = endOf(FALLBACK, text, partner + 1);
    }
    return index === close;
  }

  return parseRange(0, text.length, 0);
}

/** The text that was parsed into `template`. */
export function printTemplate(template: Template): string {
  return template.map(printPart).join("");
}

/** The lower-case names that a value mentions directly: in `$(...)`, and as the possible operands of functions. */
export function namesIn(template: Template): string[] {
  return template.flatMap((part) => {
    if (typeof part === "string") return [];
    if (part.kind === "reference") return [part.key, ...namesIn(part.fallback ?? [])];
    const operands = part.kind === "call" && part.name !== "ENV" ? printTemplate(part.inside).split(",") : [];
    const names = operands.map((operand) => operand.trim().toLowerCase()).filter((word) => /^[a-z_][\w.]*$/.test(word));
    return [...names, ...namesIn(part.inside)];
  });
}

function printPart(part: Part): string {
  if (typeof part === "string") return part;
  if (part.kind === "reference") return `$(${part.name}${part.fallback ? `:${printTemplate(part.fallback)}` : ""})`;
  return `$${part.kind === "call" ? part.name : ""}(${printTemplate(part.inside)})`;
}

function endOf(run: RegExp, text: string, start: number): number {
  run.lastIndex = start;
  return start + (run.exec(text)?.[0].length ?? 0);
}

/** Where each "(" is closed. One pass, so that text full of unclosed ones costs no more than any other. */
function matchParentheses(text: string): Map<number, number> {
  const closings = new Map<number, number>();
  const open: number[] = [];
  for (let index = 0; index < text.length; index++) {
    if (text[index] === "(") open.push(index);
    const partner = text[index] === ")" ? open.pop() : undefined;
    if (partner !== undefined) closings.set(partner, index);
  }
  return closings;
}
