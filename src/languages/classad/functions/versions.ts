import type { Datum } from "../runtime.ts";
import { ERROR } from "../scalar.ts";
import { type Builtin, type Builtins, eager, strict } from "./builtin.ts";
import { bytesOf } from "./strings.ts";
import { convertToString } from "./types.ts";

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
  if (left[start] !== "0" && right[start] !== "0")
    return Math.sign(endOfDigits(left, at) - endOfDigits(right, at)) || difference;
  const isAfterZeros = /^0+$/.test(left.slice(start, at));
  if (isAfterZeros && isDigit(left, at) !== isDigit(right, at)) return isDigit(left, at) ? -1 : 1;
  return difference;
}

function comparison(holds: (order: number) => Datum): Builtin {
  return strict(2, 2, ([left, right]) => holds(compareVersions(left, right)));
}

function inRange([version, least, most]: Datum[]): Datum {
  if (least === undefined || most === undefined) return undefined;
  if (version === undefined || version === ERROR || least === ERROR || most === ERROR) return ERROR;
  return compareVersions(least, version) <= 0 && compareVersions(version, most) <= 0;
}

export const VERSION_FUNCTIONS: Builtins = {
  versioncmp: comparison((order) => order),
  versiongt: comparison((order) => order > 0),
  versionge: comparison((order) => order >= 0),
  versionlt: comparison((order) => order < 0),
  versionle: comparison((order) => order <= 0),
  versioneq: comparison((order) => order === 0),
  version_in_range: eager(3, 3, inRange),
};
