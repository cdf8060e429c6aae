import { AbsoluteTime, RelativeTime } from "./expr.ts";

const DAY_SECONDS = 86_400;
const MAX_TIME_TEXT_LENGTH = 100;
const ZONE = /(?:[zZ]|([-+])(\d\d):?(\d\d))$/;
const DATE = /^\D*(\d{4})(?:\D*(\d\d)(?:\D*(\d\d)(?:\D*(\d\d)(?:\D*(\d\d)(?:\D*(\d\d))?)?)?)?)?\D*$/;
const CLOCK_SPAN = /^(-)?(?:(\d+)[+dD])?(?:(?:(\d*):)?(\d*):)?(\d*\.?\d*)[sS]?$/;
const UNIT_SPAN = /^(-)?(?:(\d+)[+dD])?(?:(\d+)[hH:])?(?:(\d+)[mM:])?(\d*\.?\d*)[sS]?$/;

export function twoDigits(number: number): string {
  return String(number).padStart(2, "0");
}

export function localOffsetSeconds(seconds: number): number {
  return -new Date(seconds * 1000).getTimezoneOffset() * 60 || 0;
}

/** A date whose UTC fields show the wall clock of the time's own zone. */
export function wallClockOf(time: AbsoluteTime): Date {
  return new Date((time.seconds + time.offsetSeconds) * 1000);
}

export function formatOffset(offsetSeconds: number, separator: string): string {
  const minutes = Math.trunc(Math.abs(offsetSeconds) / 60);
  return `${twoDigits(Math.trunc(minutes / 60))}${separator}${twoDigits(minutes % 60)}`;
}

export function formatAbsoluteTime(time: AbsoluteTime): string {
  const clock = wallClockOf(time);
  const date = `${clock.getUTCFullYear()}-${twoDigits(clock.getUTCMonth() + 1)}-${twoDigits(clock.getUTCDate())}`;
  const hour = [clock.getUTCHours(), clock.getUTCMinutes(), clock.getUTCSeconds()].map(twoDigits).join(":");
  return `${date}T${hour}${time.offsetSeconds > 0 ? "+" : "-"}${formatOffset(time.offsetSeconds, ":")}`;
}

export function splitSpan(total: number): [days: number, hours: number, minutes: number, seconds: number] {
  const days = Math.trunc(total / DAY_SECONDS);
  return [days, Math.trunc((total % DAY_SECONDS) / 3600), Math.trunc((total % 3600) / 60), total % 60];
}

export function formatRelativeTime(time: RelativeTime): string {
  const [days, hours, minutes, seconds] = splitSpan(Math.abs(time.seconds));
  const sign = time.seconds < 0 ? "-" : "";
  const tail = twoDigits(Number(seconds.toPrecision(6)));
  if (days > 0) return `${sign}${days}+${twoDigits(hours)}:${twoDigits(minutes)}:${tail}`;
  if (hours > 0) return `${sign}${twoDigits(hours)}:${twoDigits(minutes)}:${tail}`;
  return minutes > 0 ? `${sign}${twoDigits(minutes)}:${tail}` : `${sign}${tail}`;
}

export function parseAbsoluteTime(text: string): AbsoluteTime | undefined {
  if (text.length > MAX_TIME_TEXT_LENGTH) return undefined;
  const trimmed = text.trim();
  const zone = ZONE.exec(trimmed);
  const fields = DATE.exec(trimmed.slice(0, zone?.index));
  if (!fields) return undefined;
  const field = (index: number, fallback = 0): number => Number(fields[index] ?? fallback);
  const wall = Date.UTC(field(1), field(2, 1) - 1, field(3, 1), field(4), field(5), field(6)) / 1000;
  const offset = zone
    ? (zone[1] === "-" ? -1 : 1) * (Number(zone[2] ?? 0) * 3600 + Number(zone[3] ?? 0) * 60) + 0
    : localOffsetSeconds(wall - localOffsetSeconds(wall));
  return new AbsoluteTime(wall - offset, offset);
}

export function parseRelativeTime(text: string): RelativeTime | undefined {
  if (text.length > MAX_TIME_TEXT_LENGTH) return undefined;
  const compact = text.replace(/\s+/g, "");
  const fields = CLOCK_SPAN.exec(compact) ?? UNIT_SPAN.exec(compact);
  if (!fields) return undefined;
  const field = (index: number): number => Number(fields[index]) || 0;
  const seconds = field(2) * DAY_SECONDS + field(3) * 3600 + field(4) * 60 + field(5);
  return new RelativeTime(fields[1] ? -seconds : seconds);
}
