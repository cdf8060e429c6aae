import { UserError } from "../../base/errors.ts";
import { evaluate, type Field, toNumber } from "../classad/index.ts";
import { excerpt } from "../macros/index.ts";
import { parseField, parseUserExpr } from "./expression-text.ts";
import type { Setting } from "./job.ts";

export const KIB = 1024;
export const MIB = 1024 * KIB;

const SIZE = /^([-+]?(?:\d+|(?=\.\d)))(?:(\.\d{0,3})\d*)?\s*(?:([KMGT])B?)?$/i;

export function badValue({ name, text, at }: Setting, problem: string, cure: string): UserError {
  return new UserError({ code: "bad-submit-value", problem: `${name} = ${excerpt(text)}: ${problem}`, cure, at });
}

export function expressionOf(setting: Setting, cure?: string): Field {
  try {
    return parseField(setting.text);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const advice = commentAdvice(setting) ?? cure ?? error.complaint.cure ?? "write a ClassAd expression";
    throw badValue(setting, `Parse error in expression: ${error.complaint.problem}`, advice);
  }
}

export function booleanOf(setting: Setting): boolean {
  const number = constantNumber(setting.text);
  if (number !== undefined) return number !== 0;
  throw badValue(setting, "this must be a boolean", commentAdvice(setting) ?? "write true or false");
}

export function integerOf(setting: Setting): number {
  const number = constantNumber(setting.text);
  if (number !== undefined && Number.isSafeInteger(Math.trunc(number))) return Math.trunc(number);
  throw badValue(setting, "this must be an integer", commentAdvice(setting) ?? "write a whole number");
}

/** The value of arithmetic that needs no ad, such as `2 * 8`. A boolean counts as 0 or 1. */
export function constantNumber(text: string): number | undefined {
  // An expression may not have leading zeros.
  if (/^\d+$/.test(text)) return Number(text);
  try {
    return toNumber(evaluate(parseUserExpr(text)));
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

export function choiceOf<Choice>(setting: Setting, choices: Readonly<Record<string, Choice>>): Choice {
  const chosen = Object.entries(choices).find(([word]) => word.toLowerCase() === setting.text.toLowerCase());
  if (chosen) return chosen[1];
  const cure = commentAdvice(setting) ?? `write one of ${Object.keys(choices).join(", ")}`;
  throw badValue(setting, "no such choice", cure);
}

/** Reads `1.5 GB` as a number of units, rounded up. As in HTCondor, only three decimals count. */
export function parseSize(text: string, unitBytes: number): number | undefined {
  const [, whole, fraction = "", suffix] = SIZE.exec(text) ?? [];
  if (whole === undefined) return undefined;
  const factor = suffix ? KIB ** ("KMGT".indexOf(suffix.toUpperCase()) + 1) : unitBytes;
  const amount = Number(`${whole}${fraction}`) || 0;
  const units = Math.trunc((amount * factor + unitBytes - 1) / unitBytes);
  return Number.isSafeInteger(units) ? units : undefined;
}

/** A size with or without a unit, or else an expression. */
export function sizeOf(setting: Setting, unitBytes: number): Field {
  const cure = "write a number and one of KB, MB, GB or TB (powers of 1024), or an expression without units";
  return parseSize(setting.text, unitBytes) ?? expressionOf(setting, cure);
}

export function unquoted(text: string): string {
  return /^"(.*)"$/s.exec(text)?.[1] ?? text;
}

export function commaList(text: string): string[] {
  return text
    .split(/[,\n]/)
    .map((item) => item.trim())
    .filter((item) => item !== "");
}

export function wordList(text: string): string[] {
  return text.match(/[^\s,]+/g) ?? [];
}

export function commentAdvice({ text }: Pick<Setting, "text">): string | undefined {
  return /\s#/.test(text) ? "put the comment on a line of its own: a # after a value is part of it" : undefined;
}
