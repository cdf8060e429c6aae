import { UserError } from "../../base/errors.ts";
import { commentAdvice, constantNumber, wordList } from "./job.ts";

/** Python's `[start:end:step]`, except that `[n]` means `[n:]`. */
export interface Slice {
  readonly start?: number;
  readonly end?: number;
  readonly step: number;
}

export interface ItemClause {
  readonly keyword: "in" | "from" | "matching";
  readonly variables: readonly string[];
  readonly only?: "files" | "dirs";
  /** `from table`: the items are CSV, whose first row names the variables. */
  readonly isTable?: boolean;
  readonly slice: Slice;
  /** `text` is all there is, is all there is between parentheses, or is the start of a list that later lines continue. */
  readonly form: "bare" | "enclosed" | "open";
  readonly text: string;
}

export interface QueueStatement {
  /** Jobs for each item. */
  readonly count: number;
  readonly items?: ItemClause;
}

const KEYWORD = /(?<![^\s(])(in|from|matching)(?![^\s(])/i;
const VARIABLE = /^[A-Za-z_][\w.]*$/;
const SLICE = /^\[([-+]?\d+)?(?::([-+]?\d+)?)?(?::([-+]?\d+)?)?\]\s*/;
const TABLE = /^table\s+/i;
const KIND = /^(files|dirs|any)(?![^\s([])\s*/i;

/** Parses what follows the word `queue`, with its macros already expanded. */
export function parseQueueStatement(text: string): QueueStatement {
  const found = KEYWORD.exec(text);
  if (!found) return { count: parseCount(text.trim()) };
  const keyword = found[0].toLowerCase() as ItemClause["keyword"];
  const { countText, variables } = splitHead(text.slice(0, found.index));
  const { rest, ...selection } = takeSelection(keyword, text.slice(found.index + keyword.length).trim());
  if (rest === "")
    throw badQueue(`nothing follows "${keyword}"`, "add the items, or end the line with ( to open a list");
  return { count: parseCount(countText), items: { keyword, variables, ...selection, ...listOf(rest) } };
}

export function badQueue(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-queue", problem: `invalid queue statement: ${problem}`, cure });
}

export function isVariableName(name: string): boolean {
  return VARIABLE.test(name);
}

function parseCount(text: string): number {
  const count = text === "" ? 1 : constantNumber(text);
  if (count !== undefined && count >= 0) return Math.trunc(count);
  const forms = "write queue N, queue NAME in (A, B), queue NAMES from FILE or queue NAME matching PATTERN";
  throw badQueue(`"${text}" is not a number of jobs`, commentAdvice({ text }) ?? forms);
}

/** The names at the end are the variables, and whatever precedes them is the count. */
function splitHead(head: string): { countText: string; variables: string[] } {
  const words = Array.from(head.matchAll(/[^\s,]+/g));
  const lastOfCount = words.findLast(([word]) => !VARIABLE.test(word));
  const countEnd = lastOfCount ? lastOfCount.index + lastOfCount[0].length : 0;
  const variables = wordList(head.slice(countEnd));
  return { countText: head.slice(0, countEnd).trim(), variables: variables.length > 0 ? variables : ["Item"] };
}

function takeSelection(
  keyword: string,
  text: string,
): Pick<ItemClause, "only" | "isTable" | "slice"> & { rest: string } {
  let rest = text;
  const take = (pattern: RegExp): string[] | undefined => {
    const found = pattern.exec(rest) ?? undefined;
    rest = rest.slice(found?.[0].length);
    return found;
  };
  if (keyword !== "matching") {
    const takeTable = (): boolean => keyword === "from" && take(TABLE) !== undefined;
    const isTableFirst = takeTable();
    const slice = take(SLICE);
    if (!slice && rest.startsWith("[")) throw badQueue(`"${rest}" starts with a bad slice`, "write [START:END:STEP]");
    return { isTable: isTableFirst || takeTable(), slice: sliceOf(slice), rest };
  }
  const kindFirst = take(KIND);
  // In `[12].dat` the brackets belong to the pattern.
  const slice = /^\[[^\]]*\][\s(]/.test(rest) ? take(SLICE) : undefined;
  const kind = (kindFirst ?? take(KIND))?.[1]?.toLowerCase();
  return { only: kind === "files" || kind === "dirs" ? kind : undefined, slice: sliceOf(slice), rest };
}

function sliceOf(parts: string[] = []): Slice {
  const [start, end, step = 1] = parts.slice(1).map((part) => (part ? Number(part) : undefined));
  if (step === 0) throw badQueue("a slice cannot have a step of 0", "use a step of 1 or more");
  // HTCondor does not reverse the items either.
  return { start, end, step: Math.abs(step) };
}

function listOf(text: string): Pick<ItemClause, "form" | "text"> {
  if (!text.startsWith("(")) return { form: "bare", text };
  if (text.endsWith(")")) return { form: "enclosed", text: text.slice(1, -1).trim() };
  return { form: "open", text: text.slice(1).trim() };
}
