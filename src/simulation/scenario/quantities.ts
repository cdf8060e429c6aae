import { z } from "zod";
import { NUMBER, secondsIn } from "../../base/durations.ts";
import type { RunTime } from "./scenario.ts";

const SIZE = new RegExp(`^(${NUMBER}) *(?:([kmgt])i?b?)?$`);
const RATE = new RegExp(`^(${NUMBER}) *(?:/|per ) *(.+)$`);

/** Reads one value from its text, in lower case. `wanted` completes the sentence "write ...". */
function scalar<Value>(wanted: string, read: (text: string) => Value | undefined): z.ZodType<Value> {
  return z.unknown().transform((input, context) => {
    const isScalar = typeof input === "string" || typeof input === "number" || typeof input === "boolean";
    const value = isScalar ? read(String(input).trim().toLowerCase()) : undefined;
    if (value === undefined) context.issues.push({ code: "custom", input, message: `write ${wanted}` });
    return value ?? z.NEVER;
  });
}

function numberIn(text: string, least: number, most: number): number | undefined {
  const number = text === "" ? Number.NaN : Number(text.replaceAll("_", ""));
  return number >= least && number <= most ? number : undefined;
}

function spanIn(text: string): number | undefined {
  const seconds = secondsIn(text.trim());
  return seconds !== undefined && seconds >= 1 ? seconds : undefined;
}

function runTimeIn(text: string): RunTime | undefined {
  const [, mean] = /^about (.*)$/.exec(text) ?? [];
  const meanSeconds = mean === undefined ? undefined : spanIn(mean);
  if (meanSeconds) return { kind: "exponential", meanSeconds };
  const ends = text.split(/\.\.| to |[-–]/).map(spanIn);
  const [minSeconds, maxSeconds] = [ends[0], ends.at(-1)];
  if (ends.length > 2 || !minSeconds || !maxSeconds || maxSeconds < minSeconds) return undefined;
  return { kind: "uniform", minSeconds, maxSeconds };
}

/** A bare number is in the unit that HTCondor takes it in, and so is the result. */
function size(unit: "m" | "k"): z.ZodType<number> {
  return scalar("a size, such as 512MB or 64GB", (text) => {
    const [, amount, given = unit] = SIZE.exec(text) ?? [];
    return numberIn(
      String(Math.ceil(Number(amount) * 1024 ** ("kmgt".indexOf(given) - "kmgt".indexOf(unit)))),
      1,
      2 ** 48,
    );
  });
}

export function whole(least: number, most: number): z.ZodType<number> {
  return scalar(`a whole number from ${least} to ${most}`, (text) => {
    const number = numberIn(text, least, most);
    return Number.isInteger(number) ? number : undefined;
  });
}

export function amount(least: number): z.ZodType<number> {
  return scalar(`a number of ${least} or more`, (text) => numberIn(text, least, Number.MAX_VALUE));
}

export function oneOf<const Word extends string>(...words: Word[]): z.ZodType<Word> {
  return scalar(`one of ${words.join(", ")}`, (text) => words.find((word) => word === text));
}

export const flag = scalar("true or false", (text) =>
  /^(true|yes|on|false|no|off)$/.test(text) ? /^(true|yes|on)$/.test(text) : undefined,
);
export const moment = scalar("a time with its unit, such as 90s, 20m, 1h30m or 2d", secondsIn);
export const span = scalar("a time of 1s or more with its unit, such as 90s, 20m, 1h30m or 2d", spanIn);
export const runTime = scalar(
  "a time such as 2h, a range such as 1h to 3h, a mean such as about 2h, or a list",
  runTimeIn,
);
export const mebibytes = size("m");
export const kibibytes = size("k");

/** Gives the mean gap in seconds. */
export const rate = scalar("how many in what time, such as 30/h or 2 per day", (text) => {
  const [, count, period = ""] = RATE.exec(text) ?? [];
  const gapSeconds = (spanIn(/^\d/.test(period) ? period : `1${period}`) ?? 0) / Number(count);
  return gapSeconds > 0 && Number.isFinite(gapSeconds) ? gapSeconds : undefined;
});

export const cores = scalar("a whole number of cores, or a percentage up to 100%", (text) => {
  const isPercent = text.endsWith("%");
  const cpus = numberIn(text.replace(/ *%$/, ""), 0, isPercent ? 100 : 1e9);
  return cpus !== undefined && (isPercent || Number.isInteger(cpus)) ? { cpus, isPercent } : undefined;
});
