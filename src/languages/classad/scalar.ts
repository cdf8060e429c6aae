export const ERROR: unique symbol = Symbol("error");

/** Reals are boxed, so that a plain number is always an integer. */
export class Real {
  constructor(readonly value: number) {}
}

export class AbsoluteTime {
  constructor(
    readonly seconds: number,
    /** East of Greenwich. */
    readonly offsetSeconds: number,
  ) {}
}

export class RelativeTime {
  constructor(readonly seconds: number) {}
}

/** 64 bits, signed. It is a bigint only where a number would not be exact. */
export type Integer = number | bigint;

export type Scalar = undefined | typeof ERROR | boolean | Integer | Real | string | AbsoluteTime | RelativeTime;

const MIN_INTEGER = -(2n ** 63n);

export function isInteger(value: unknown): value is Integer {
  return typeof value === "number" || typeof value === "bigint";
}

/** Wraps around as 64-bit arithmetic does. */
export function wrapInteger(wide: bigint): Integer {
  const wrapped = BigInt.asIntN(64, wide);
  const narrow = Number(wrapped);
  return Number.isSafeInteger(narrow) ? narrow : wrapped;
}

/** Drops the fraction. What does not fit becomes the least integer, as it does for HTCondor on x86. */
export function truncate(real: number): Integer {
  const whole = Math.trunc(real);
  if (Number.isSafeInteger(whole)) return whole + 0;
  return Math.abs(whole) < 2 ** 63 ? BigInt(whole) : MIN_INTEGER;
}

/** An integer if `number` is whole and fits, else a real. */
export function fromNumber(number: number): Integer | Real {
  return Number.isInteger(number) && Math.abs(number) < 2 ** 63 ? truncate(number) : new Real(number);
}

/** The value of an integer, a real or a boolean. */
export function toNumber(value: unknown): number | undefined {
  if (typeof value === "number") return value;
  if (value instanceof Real) return value.value;
  return typeof value === "boolean" || typeof value === "bigint" ? Number(value) : undefined;
}

/** A boolean, or whether a number is other than zero. */
export function toBoolean(value: unknown): boolean | undefined {
  if (typeof value === "boolean") return value;
  const number = toNumber(value);
  return number === undefined ? undefined : number !== 0;
}

/** Whether the value would satisfy `Requirements`. */
export function isTrue(value: unknown): boolean {
  return value === true || toBoolean(value) === true;
}
