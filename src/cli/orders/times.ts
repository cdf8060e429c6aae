import { isoTime } from "../../base/clock.ts";
import { usageError } from "../../client/command.ts";

const ISO_TIME =
  /^(\d{4})-?(\d\d)-?(\d\d)[T ](\d\d):?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?(?:(Z)|([-+])([01]\d|2[0-3])(?::?([0-5]\d))?)?$/i;
const EXAMPLE = "write a date, a time and a zone, as in 2031-03-01T06:00:00Z or 2031-03-01T07:00+01:00";

/** Milliseconds since 1970. A time without a zone is refused: the operator's zone need not be the machine's. */
export function parseTime(text: string, option: string): number {
  const parts = ISO_TIME.exec(text);
  if (!parts) throw usageError(`${option} takes an ISO 8601 time, not "${text}"`, EXAMPLE);
  const [, year, month, day, hour, minute, second = "00", fraction = "0", utc, sign, zoneHours, zoneMinutes] = parts;
  if (!utc && !sign) throw usageError(`${option} ${text} does not say in which time zone`, EXAMPLE);
  const wallClock = `${year}-${month}-${day}T${hour}:${minute}:${second}Z`;
  const wallClockMs = Date.parse(wallClock);
  // Date.parse takes 30 February for a day in March.
  if (Number.isNaN(wallClockMs) || isoTime(wallClockMs) !== wallClock) {
    throw usageError(
      `${option} ${text} is not a valid date and time`,
      "the order is year, month, day; hours go up to 23",
    );
  }
  const offsetMinutes = (sign === "-" ? -1 : 1) * (60 * Number(zoneHours ?? 0) + Number(zoneMinutes ?? 0));
  return wallClockMs + Math.round(1000 * Number(`0.${fraction}`)) - 60_000 * offsetMinutes;
}
