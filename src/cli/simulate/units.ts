const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
] as const;

/** As a scenario writes it, such as `1h30m`, with at most this many units. */
export function timeText(seconds: number, maxUnits = 2): string {
  let left = Math.round(seconds);
  const first = UNITS.findIndex(([, size]) => left >= size);
  if (first < 0) return "0s";
  const parts = UNITS.slice(first, first + maxUnits).map(([unit, size]) => {
    const count = Math.floor(left / size);
    left -= count * size;
    return count > 0 ? `${count}${unit}` : "";
  });
  return parts.join("");
}

export function percentText(fraction: number): string {
  return `${(100 * fraction).toFixed(1)}%`;
}

export function hoursText(seconds: number): string {
  return (seconds / 3600).toFixed(1);
}
