import { compareIgnoringCase, fromBytes, isAscii, lowerAscii, toBytes, upperAscii } from "../bytes.ts";
import { spend, spendOnText } from "../limits.ts";
import { ComputedList, type Datum, List, Scope } from "../runtime.ts";
import { ERROR, isInteger } from "../scalar.ts";
import { allStrings, type Builtin, type Builtins, eager, MANY, strict } from "./builtin.ts";
import { convertToString } from "./types.ts";

const NON_ASCII_STEPS_PER_CHARACTER = 6;

export function bytesOf(text: string): string {
  if (isAscii(text)) return text;
  spend(text.length * NON_ASCII_STEPS_PER_CHARACTER);
  return toBytes(text);
}

export function textOf(bytes: string): string {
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
