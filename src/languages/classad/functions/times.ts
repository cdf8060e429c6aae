import { spend } from "../limits.ts";
import type { Datum, Scope } from "../runtime.ts";
import { AbsoluteTime, ERROR, isInteger, Real, RelativeTime, toNumber } from "../scalar.ts";
import { localOffsetSeconds, parseAbsoluteTime, parseRelativeTime, splitSpan, twoDigits } from "../time.ts";
import { type Builtins, eager, strict } from "./builtin.ts";
import { strftime } from "./strftime.ts";
import { convertToNumber } from "./types.ts";

const CALENDAR_STEPS = 50;
/** JavaScript's dates reach a little further. */
const MAX_SECONDS = 8e12;

function now({ environment }: Scope): number {
  return Math.floor(environment.nowSeconds());
}

function instant(seconds: number | undefined, offsetSeconds?: number): AbsoluteTime | typeof ERROR {
  if (seconds === undefined || !(Math.abs(seconds) + Math.abs(offsetSeconds ?? 0) < MAX_SECONDS)) return ERROR;
  return new AbsoluteTime(Math.trunc(seconds) + 0, Math.trunc(offsetSeconds ?? localOffsetSeconds(seconds)) + 0);
}

function absTime(values: Datum[], scope: Scope): Datum {
  spend(CALENDAR_STEPS);
  const [when, zone] = values.length === 0 ? [now(scope)] : values;
  const offset = zone instanceof AbsoluteTime ? undefined : secondsIn(zone);
  if (values.length === 2 && offset === undefined) return ERROR;
  if (typeof when === "string") return values.length === 1 ? (parseAbsoluteTime(when) ?? ERROR) : when;
  return when === undefined || when instanceof AbsoluteTime ? when : instant(secondsIn(when), offset);
}

/** From text, HTCondor gives the seconds as a real. */
function relTime([span]: Datum[]): Datum {
  spend(CALENDAR_STEPS + (typeof span === "string" ? (span.length ** 2) >> 3 : 0));
  const seconds = typeof span === "string" ? parseRelativeTime(span)?.seconds : secondsIn(span);
  if (seconds === undefined || !Number.isFinite(seconds)) return ERROR;
  return typeof span === "string" ? new Real(seconds) : new RelativeTime(seconds);
}

function secondsIn(value: Datum): number | undefined {
  return typeof value === "boolean" || typeof value === "string" ? undefined : convertToNumber(value);
}

function formatTime(values: Datum[], scope: Scope): Datum {
  if (values.includes(undefined)) return ERROR;
  const [when = now(scope), format = "%c"] = values;
  const time =
    when instanceof AbsoluteTime ? when : isInteger(when) || when instanceof Real ? instant(toNumber(when)) : ERROR;
  return time === ERROR || typeof format !== "string" ? ERROR : strftime(format, time);
}

function interval([value]: Datum[]): Datum {
  spend(CALENDAR_STEPS);
  const total = convertToNumber(value);
  if (total === undefined || !Number.isFinite(total)) return ERROR;
  const [days, hours, minutes, seconds] = splitSpan(Math.trunc(total));
  const padded = (part: number): string => twoDigits(Math.abs(part));
  if (days !== 0) return `${days}+${padded(hours)}:${padded(minutes)}:${padded(seconds)}`;
  if (hours !== 0) return `${hours}:${padded(minutes)}:${padded(seconds)}`;
  return minutes !== 0 ? `${minutes}:${padded(seconds)}` : `${seconds}`;
}

export const TIME_FUNCTIONS: Builtins = {
  time: { ...eager(0, 0, (_, scope) => now(scope)), volatileBelow: 1 },
  abstime: { ...eager(0, 2, absTime), volatileBelow: 1 },
  reltime: strict(1, 1, relTime),
  formattime: { ...eager(0, 2, formatTime), volatileBelow: 1 },
  interval: eager(1, 1, interval),
};
