// `--each` and `--range`: the items of a sweep, and the command line for each.
import { basename } from "node:path";
import { describeError, UserError } from "../../base/errors.ts";
import { type Arguments, printError, usageError } from "../../client/command.ts";
import { readUserFile } from "../../client/submission.ts";
import { decodeKeepingBytes, encodingWarning } from "../../languages/text.ts";

const PLACEHOLDER = "{}";
/** Linux passes no longer argument to a program. */
const MAX_ITEM_BYTES = 2 ** 17 - 1;

/** Undefined if the command is to run once. */
export function itemsOf(args: Arguments, maxItems: number): string[] | undefined {
  const [given, other] = args.given.filter(({ name }) => name === "each" || name === "range");
  if (other) throw usageError("give one --each or one --range", "for combinations, put them in a list");
  const [value = ""] = given?.values ?? [];
  if (!given) return undefined;
  if (given.name === "range") return rangeOf(value, maxItems);
  const bytes = readUserFile(value);
  if (bytes) return linesOf(bytes, value === "-" ? "standard input" : value, maxItems);
  const cure = "name a file with one item on each line, or give - for standard input";
  throw new UserError({ code: "no-list", problem: `the list ${value} does not exist`, cure });
}

function linesOf(bytes: Uint8Array, file: string, maxItems: number): string[] {
  const text = decodeKeepingBytes(bytes, file);
  const items: string[] = [];
  for (const [line] of text.matchAll(/\S(?:[^\n]*\S)?/g)) {
    if (items.push(line) > maxItems) throw tooMany(file, maxItems);
    if (Buffer.byteLength(line) <= MAX_ITEM_BYTES) continue;
    const problem = `item ${items.length} of ${file} is longer than the ${MAX_ITEM_BYTES} bytes that an argument may have`;
    throw new UserError({ code: "long-item", problem, cure: "put one item on each line" });
  }
  const warning = encodingWarning(text, file);
  if (warning) printError(`WARNING: ${describeError(warning)}\n`);
  if (items.length > 0) return items;
  throw new UserError({ code: "empty-list", problem: `${file} has no items`, cure: "put one item on each line" });
}

const SPAN = /^(-?\d+)(?:(?:-|\.\.)(-?\d+)(?:(?::|\.\.)(\d+))?)?$/;

/** As Slurm's `--array` or a shell's braces: `1-100`, `0-90:10`, `1,5,7-9` or `001..100`. Both ends count. */
export function rangeOf(text: string, maxItems: number): string[] {
  if (text.includes("%")) {
    const cure = "leave out the % and its number; as many jobs run at a time as the pool has room for";
    throw usageError(`--range cannot be "${text}"`, cure);
  }
  const items: string[] = [];
  for (const span of text.split(",")) {
    const [, from, to = from, by = "1"] = SPAN.exec(span.trim()) ?? [];
    const [first, last, step] = [Number(from), Number(to), Number(by)];
    if (![first, last, step].every(Number.isSafeInteger) || last < first || step < 1) {
      const cure = "write FIRST-LAST or FIRST-LAST:STEP with the smaller number first, as in 1-100, 0-90:10 or 1,5,7-9";
      throw usageError(`--range cannot be "${text}"`, cure);
    }
    if (items.length + (last - first) / step >= maxItems) throw tooMany(`the range ${text}`, maxItems);
    const width = from?.startsWith("0") ? from.length : 0;
    for (let number = first; number <= last; number += step) items.push(String(number).padStart(width, "0"));
  }
  return items;
}

function tooMany(source: string, maxItems: number): UserError {
  const problem = `${source} has more than the ${maxItems} items that MAX_JOBS_PER_SUBMISSION allows`;
  return new UserError({ code: "too-many-jobs", problem, cure: "split it, or give each job several items" });
}

/** The item takes the place of each `{}` in the arguments, or else comes last. */
export function wordsFor(words: readonly string[], item: string): string[] {
  if (!words.slice(1).some((word) => word.includes(PLACEHOLDER))) return [...words, item];
  const script = /^[\w./+-]+$/.test(item) ? -1 : scriptIndexIn(words);
  return words.map((word, index) => {
    if (index === 0 || !word.includes(PLACEHOLDER)) return word;
    return index === script ? scriptFor(word, item) : word.replaceAll(PLACEHOLDER, () => item);
  });
}

/** Where the script of `sh -c SCRIPT` is, also behind a program such as `env` or `timeout`; or else -1. */
function scriptIndexIn(words: readonly string[]): number {
  const shell = words.findIndex((word) => /^(ba|da|a|k|mk|z)?sh$/.test(basename(word)));
  const option = words.findIndex((word, index) => shell >= 0 && index > shell && /^-[a-z]*c[a-z]*$/i.test(word));
  const isOption = (index: number): boolean =>
    /^[-+]/.test(words[index] ?? "") || /^[-+][a-z]*o$/i.test(words[index - 1] ?? "");
  return option < 0 ? -1 : words.findIndex((_word, index) => index > option && !isOption(index));
}

const ITEM = `\${kuntur_item}`;
const ITEM_WITHIN: Readonly<Record<string, string>> = { '"': ITEM, "'": `'"${ITEM}"'` };

/** The script reads the item from a variable, so that the shell never takes any of it for code. */
function scriptFor(script: string, item: string): string {
  /** The quotes and command substitutions that are open. */
  const open: string[] = [];
  let text = "";
  for (let at = 0; at < script.length; ) {
    const within = open.at(-1);
    const token = (within === "'" ? /^\{\}|^./s : /^\{\}|^\\.|^\$\(|^./s).exec(script.slice(at, at + 2))?.[0] ?? "";
    at += token.length;
    text += token === PLACEHOLDER ? (ITEM_WITHIN[within ?? ""] ?? `"${ITEM}"`) : token;
    if (token === (within === "(" ? ")" : within)) open.pop();
    else if (token === "$(") open.push("(");
    else if (/^['"(]$/.test(token) && (within === undefined || within === "(")) open.push(token);
  }
  return `kuntur_item='${item.replaceAll("'", "'\\''")}'; ${text}`;
}
