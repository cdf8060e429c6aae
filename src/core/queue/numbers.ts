// Users' expressions can give any number at all, and what is made of them must survive JSON, timers and the job log.

const LARGEST_AMOUNT = 2 ** 52;
const LARGEST_CODE = 2 ** 31 - 1;

/** Finite and at least `least`. */
export function amountOf(number: number | undefined, least = 0): number {
  return Math.min(Math.max(least, number || 0), LARGEST_AMOUNT);
}

/** A whole number of 32 bits. */
export function codeOf(number: number | undefined): number {
  return Math.trunc(Math.min(Math.max(-LARGEST_CODE, number || 0), LARGEST_CODE));
}
