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

function comparison(spelling: string, holds: (order: number) => boolean): Builtin {
  return { ...strict(2, 2, ([left, right]) => holds(compareVersions(left, right))), spelling };
}

function inRange([version, least, most]: Datum[]): Datum {
  if (least === undefined || most === undefined) return undefined;
  if (version === undefined || version === ERROR || least === ERROR || most === ERROR) return ERROR;
  return compareVersions(least, version) <= 0 && compareVersions(version, most) <= 0;
}

export const VERSION_FUNCTIONS: Builtins = {
  versioncmp: strict(2, 2, ([left, right]) => compareVersions(left, right)),
  versiongt: comparison("versionGT", (order) => order > 0),
  versionge: comparison("versionGE", (order) => order >= 0),
  versionlt: comparison("versionLT", (order) => order < 0),
  versionle: comparison("versionLE", (order) => order <= 0),
  versioneq: comparison("versionEQ", (order) => order === 0),
  version_in_range: eager(3, 3, inRange),
};
