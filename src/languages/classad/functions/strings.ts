import { compareIgnoringCase, fromBytes, isAscii, lowerAscii, toBytes, upperAscii } from "../bytes.ts";
import { TextCache } from "../cache.ts";
import { ERROR, isInteger, parseRealPrefix, Real, truncate } from "../expr.ts";
import { compilePattern, type Pattern } from "../patterns/pattern.ts";
import type { Captures } from "../patterns/tree.ts";
import { ComputedList, type Datum, List, Scope, spend, spendOnText } from "../runtime.ts";
import {
  allStrings,
  type Builtin,
  type Builtins,
  convertToString,
  eager,
  errorFirst,
  MANY,
  strict,
} from "./builtin.ts";

const NON_ASCII_STEPS_PER_CHARACTER = 6;

function bytesOf(text: string): string {
  if (isAscii(text)) return text;
  spend(text.length * NON_ASCII_STEPS_PER_CHARACTER);
  return toBytes(text);
}

function textOf(bytes: string): string {
  if (!isAscii(bytes)) spend(bytes.length * NON_ASCII_STEPS_PER_CHARACTER);
  return fromBytes(bytes);
}

/** Separators begin after the first part that is not empty. */
function concatenate(values: readonly Datum[], separator: string): string {
  const texts = values.map(convertToString);
  const parts = texts.slice(texts.findIndex(Boolean));
  spendOnText(parts.reduce((length, part) => length + part.length + separator.length, 0));
  // By way of bytes, so that the halves of a character come together again.
  return textOf(bytesOf(parts.join(separator)));
}

function strcat(values: Datum[]): Datum {
  for (const value of values) if (value === undefined || value === ERROR) return value;
  return concatenate(values, "");
}

function join(values: Datum[]): Datum {
  const last = values.at(-1);
  const isOfList = values.length <= 2 && last instanceof List;
  const separator = isOfList && values.length === 1 ? "" : values[0];
  const items = isOfList ? last.values() : values.slice(1);
  if (separator === ERROR || items.includes(ERROR)) return ERROR;
  const defined = items.filter((item) => item !== undefined);
  if (defined.length === 0 && (items.length > 0 || (values.length > 0 && separator === undefined))) return undefined;
  return concatenate(defined, convertToString(separator ?? ""));
}

function substr([text, offset, length]: Datum[]): Datum {
  if (typeof text !== "string" || !isInteger(offset) || !(length === undefined || isInteger(length))) return ERROR;
  const rest = bytesOf(text).slice(Number(offset));
  return textOf(length === undefined ? rest : rest.slice(0, Number(length)));
}

function size([value]: Datum[]): Datum {
  if (typeof value === "string") return bytesOf(value).length;
  if (value instanceof Scope) return value.entries().length;
  return value instanceof List ? value.length : ERROR;
}

/** Blanks only separate; any other separator, when it comes twice in a row, encloses an empty item. */
function split(values: Datum[]): Datum {
  if (!allStrings(values)) return ERROR;
  const [text = "", separators = ", \t"] = values.map(bytesOf);
  spend(text.length);
  const isSeparator = new Set(separators);
  const items: string[] = [];
  let start = 0;
  let previous = "";
  for (let at = 0; at < text.length; at++) {
    const character = text.charAt(at);
    if (!isSeparator.has(character)) continue;
    if (at > start) items.push(text.slice(start, at));
    else if (character === previous) items.push("");
    if (!/[ \t-\r]/.test(character)) previous = character;
    start = at + 1;
  }
  if (start < text.length) items.push(text.slice(start));
  return new ComputedList(items.map(textOf));
}

function splitAtSign(withoutSign: (name: string) => string[]): Builtin {
  return eager(1, 1, ([name]) => {
    if (typeof name !== "string") return ERROR;
    const at = name.indexOf("@");
    return new ComputedList(at < 0 ? withoutSign(name) : [name.slice(0, at), name.slice(at + 1)]);
  });
}

function comparison(compare: (left: string, right: string) => number): Builtin {
  return strict(2, 2, ([left, right]) => compare(bytesOf(convertToString(left)), bytesOf(convertToString(right))));
}

export const STRING_FUNCTIONS: Builtins = {
  strcat: eager(0, MANY, strcat),
  join: eager(0, MANY, join),
  substr: strict(2, 3, substr),
  size: strict(1, 1, size),
  toupper: strict(1, 1, ([value]) => upperAscii(convertToString(value))),
  tolower: strict(1, 1, ([value]) => lowerAscii(convertToString(value))),
  strcmp: comparison((left, right) => (left < right ? -1 : left > right ? 1 : 0)),
  stricmp: comparison((left, right) => Math.sign(compareIgnoringCase(left, right))),
  split: eager(1, 2, split),
  splitusername: splitAtSign((name) => [name, ""]),
  splitslotname: splitAtSign((name) => ["", name]),
};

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

export function patternOf(source: Datum, options: Datum = ""): Pattern | undefined {
  if (typeof source !== "string" || typeof options !== "string") return undefined;
  return compilePattern(bytesOf(source), lowerAscii(options));
}

export function matches(pattern: Pattern, text: string): boolean {
  return pattern.search(bytesOf(text)) !== undefined;
}

function regexp([source, subject, options]: Datum[]): Datum {
  const pattern = patternOf(source, options);
  return pattern && typeof subject === "string" ? matches(pattern, subject) : ERROR;
}

function regexpMember([source, list, options]: Datum[]): Datum {
  const pattern = patternOf(source, options);
  if (!pattern || !(list instanceof List)) return ERROR;
  let result: false | undefined = false;
  for (let index = 0; index < list.length; index++) {
    const item = list.at(index);
    if (item === undefined) result = undefined;
    else if (typeof item !== "string") return ERROR;
    else {
      spendOnText(item.length);
      if (matches(pattern, item)) return true;
    }
  }
  return result;
}

function stringListRegexpMember(values: Datum[]): Datum {
  if (!allStrings(values)) return ERROR;
  const [source, list = "", separators, options] = values;
  const pattern = patternOf(source, options);
  if (!pattern) return ERROR;
  const items = splitList(list, separators);
  return items.length === 0 ? undefined : items.some((item) => matches(pattern, item));
}

/** With the option `f`, the text around the matches is kept; with `g`, every match is replaced. */
function substitution(impliedOptions: string): Builtin {
  return errorFirst(3, 4, (values) => {
    if (!allStrings(values)) return ERROR;
    const [source, text = "", replacement = "", given = ""] = values;
    const options = lowerAscii(given + impliedOptions);
    const pattern = patternOf(source, options);
    if (!pattern) return ERROR;
    const subject = bytesOf(text);
    const template = bytesOf(replacement).split(/\\(\d)/);
    const [keepsRest, isGlobal] = [options.includes("f"), options.includes("g")];
    let result = "";
    let copied = 0;
    for (let found = pattern.search(subject); found; ) {
      const [start = 0, end = 0] = found;
      const expanded = expand(template, subject, found);
      // HTCondor cannot step past an empty match at the very end.
      if (expanded === undefined || (isGlobal && start === subject.length)) return ERROR;
      result += keepsRest ? subject.slice(copied, start) + expanded : expanded;
      copied = end;
      found = isGlobal ? pattern.search(subject, end === start ? end + 1 : end) : undefined;
    }
    if (keepsRest) result += subject.slice(copied);
    return textOf(result);
  });
}

/** `template` has text and group numbers in turn. Undefined if it names a group after the last that matched. */
function expand(template: string[], subject: string, found: Captures): string | undefined {
  const lastMatched = found.findLastIndex((position) => position >= 0) >> 1;
  let expanded = "";
  for (const [index, part] of template.entries()) {
    const group = index % 2 === 0 ? undefined : Number(part);
    if (group !== undefined && group > lastMatched) return undefined;
    const piece = group === undefined ? part : subject.slice(found[2 * group], found[2 * group + 1]);
    spend(2 + (piece.length >> 2));
    expanded += piece;
  }
  return expanded;
}

export const REGEXP_FUNCTIONS: Builtins = {
  regexp: errorFirst(2, 3, regexp),
  regexpmember: errorFirst(2, 3, regexpMember),
  stringlist_regexpmember: eager(2, 4, stringListRegexpMember),
  regexps: substitution(""),
  replace: substitution("f"),
  replaceall: substitution("fg"),
};

const ZERO = 0x30;

function isDigit(text: string, at: number): boolean {
  const code = text.charCodeAt(at);
  return code >= ZERO && code <= ZERO + 9;
}

function endOfDigits(text: string, from: number): number {
  let at = from;
  while (isDigit(text, at)) at++;
  return at;
}

function leadingZeros(text: string, from: number): number {
  let at = from;
  while (text[at] === "0" && isDigit(text, at + 1)) at++;
  return at - from;
}

/** Orders by byte, except that runs of digits count as numbers, and as fractions if they start with a zero. */
function compareVersions(leftValue: Datum, rightValue: Datum): number {
  const left = bytesOf(convertToString(leftValue));
  const right = bytesOf(convertToString(rightValue));
  if (left === right) return 0;
  let at = 0;
  while (left[at] === right[at]) at++;
  const difference = (left.charCodeAt(at) || 0) - (right.charCodeAt(at) || 0);
  let start = at;
  while (isDigit(left, start - 1)) start--;
  if (!isDigit(left, start) || !isDigit(right, start)) return difference;
  const [leftZeros, rightZeros] = [leadingZeros(left, start), leadingZeros(right, start)];
  if (leftZeros > 0 || rightZeros > 0) return rightZeros - leftZeros || difference;
  return endOfDigits(left, at) - endOfDigits(right, at) || difference;
}

function versionComparison(spelling: string, holds: (order: number) => boolean): Builtin {
  return { ...strict(2, 2, ([left, right]) => holds(compareVersions(left, right))), spelling };
}

function inRange([version, least, most]: Datum[]): Datum {
  if (least === undefined || most === undefined) return undefined;
  if (version === undefined || version === ERROR || least === ERROR || most === ERROR) return ERROR;
  return compareVersions(least, version) <= 0 && compareVersions(version, most) <= 0;
}

export const VERSION_FUNCTIONS: Builtins = {
  versioncmp: strict(2, 2, ([left, right]) => compareVersions(left, right)),
  versiongt: versionComparison("versionGT", (order) => order > 0),
  versionge: versionComparison("versionGE", (order) => order >= 0),
  versionlt: versionComparison("versionLT", (order) => order < 0),
  versionle: versionComparison("versionLE", (order) => order <= 0),
  versioneq: versionComparison("versionEQ", (order) => order === 0),
  version_in_range: eager(3, 3, inRange),
};
