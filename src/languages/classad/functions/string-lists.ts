import { lowerAscii } from "../bytes.ts";
import { TextCache } from "../cache.ts";
import { spend } from "../limits.ts";
import { parseRealPrefix } from "../reals.ts";
import type { Datum } from "../runtime.ts";
import { ERROR, Real, truncate } from "../scalar.ts";
import { allStrings, type Builtin, type Builtins, eager, errorFirst } from "./builtin.ts";

const ITEM_STEPS = 6;

const separatorSets = new TextCache((separators) => new Set(separators), 1 << 12);

/** The items between separators, without the blanks around them. Empty ones are dropped. */
export function splitList(list: string, separators = ", "): string[] {
  spend(ITEM_STEPS + ((list.length + separators.length) >> 1));
  const items: string[] = [];
  const isSeparator = separatorSets.get(separators);
  let start = 0;
  for (let at = 0; at <= list.length; at++) {
    if (at < list.length && !isSeparator.has(list.charAt(at))) continue;
    const item = trimBlanks(list, start, at);
    if (item !== "") items.push(item);
    start = at + 1;
  }
  spend(items.length * ITEM_STEPS);
  return items;
}

function trimBlanks(text: string, start: number, end: number): string {
  let [from, to] = [start, end];
  while (from < to && isBlank(text.charCodeAt(from))) from++;
  while (from < to && isBlank(text.charCodeAt(to - 1))) to--;
  return text.slice(from, to);
}

function isBlank(code: number): boolean {
  return code === 0x20 || (code >= 0x09 && code <= 0x0d);
}

function ofItems(apply: (items: string[]) => Datum): Builtin {
  return eager(1, 2, (values) => (allStrings(values) ? apply(splitList(values[0] ?? "", values[1])) : ERROR));
}

/** The result is an integer, even for an average, unless some item is written as a real. */
function summary(ifEmpty: Datum, summarize: (numbers: number[]) => number): Builtin {
  return ofItems((items) => {
    if (items.length === 0) return ifEmpty;
    spend(items.length * ITEM_STEPS);
    const numbers = items.map(parseRealPrefix);
    if (!numbers.every((number) => number !== undefined)) return ERROR;
    const result = summarize(numbers);
    return items.every((item) => /^[-+\d]+$/.test(item)) ? truncate(result) : new Real(result);
  });
}

function sum(numbers: number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}

/** An undefined argument counts as an empty string, unless both of the first two are undefined. */
function lenient(
  fold: (text: string) => string,
  holds: (first: string, itemsOf: (list: string) => string[], second: string) => boolean,
): Builtin {
  return eager(2, 3, (values) => {
    const texts = values.map((value) => value ?? "");
    if (!allStrings(texts)) return ERROR;
    if (values[0] === undefined && values[1] === undefined) return undefined;
    const [first = "", second = "", separators = ", \t\r\n"] = texts;
    return holds(first, (list) => splitList(list, separators).map(fold), second);
  });
}

function membership(fold: (text: string) => string): Builtin {
  return lenient(fold, (wanted, itemsOf, list) => itemsOf(list).includes(fold(wanted)));
}

function subset(fold: (text: string) => string): Builtin {
  return lenient(fold, (some, itemsOf, all) => {
    const available = new Set(itemsOf(all));
    const wanted = itemsOf(some);
    return wanted.length === 0 ? some === "" : wanted.every((item) => available.has(item));
  });
}

function intersect(values: Datum[]): Datum {
  if (!allStrings(values)) return ERROR;
  const [first = "", second = ""] = values;
  const separators = values[2] || undefined;
  const available = new Set(splitList(second, separators));
  return splitList(first, separators).some((item) => available.has(item));
}

export const STRING_LIST_FUNCTIONS: Builtins = {
  stringlistsize: ofItems((items) => items.length),
  stringlistsum: summary(new Real(0), sum),
  stringlistavg: summary(new Real(0), (numbers) => sum(numbers) / numbers.length),
  stringlistmin: summary(undefined, (numbers) => numbers.reduce((a, b) => (b < a ? b : a))),
  stringlistmax: summary(undefined, (numbers) => numbers.reduce((a, b) => (b > a ? b : a))),
  stringlistmember: membership(String),
  stringlistimember: membership(lowerAscii),
  stringlistsubsetmatch: subset(String),
  stringlistisubsetmatch: subset(lowerAscii),
  stringlistsintersect: errorFirst(2, 3, intersect),
};
