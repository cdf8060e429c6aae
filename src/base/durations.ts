const UNIT_SECONDS: readonly (readonly [RegExp, number])[] = [
  [/^(s|secs?|seconds?)$/, 1],
  [/^(m|mins?|minutes?)$/, 60],
  [/^(h|hrs?|hours?)$/, 3600],
  [/^(d|days?)$/, 86_400],
  [/^(w|weeks?)$/, 604_800],
];
export const NUMBER = String.raw`\d+(?:\.\d+)?(?:e[-+]?\d+)?`;
const TIME_PART = new RegExp(`(${NUMBER}) *([a-z]+) *`, "gy");
const MAX_SECONDS = 10 * 366 * 86_400;

/** Such as `90s` or `1h30m`, in lower case. A bare number is refused, since people mean seconds, minutes and hours by it. */
export function secondsIn(text: string): number | undefined {
  if (text === "0") return 0;
  let [seconds, length] = [0, 0];
  for (const [part, amount, unit = ""] of text.slice(0, 100).matchAll(TIME_PART)) {
    seconds += Number(amount) * (UNIT_SECONDS.find(([spelling]) => spelling.test(unit))?.[1] ?? Number.NaN);
    length += part.length;
  }
  return length > 0 && length === text.length && seconds <= MAX_SECONDS ? seconds : undefined;
}

/** Rounded for reading, such as `90 s` or `3 h`. */
export function spanOf(ms: number): string {
  const units = [
    ["days", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
  ] as const;
  const [unit, unitMs] = units.find(([, length]) => ms >= 2 * length) ?? ["s", 1000];
  return `${Math.round(ms / unitMs)} ${unit}`;
}
