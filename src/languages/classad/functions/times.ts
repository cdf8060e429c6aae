import { attributesOf } from "../attributes.ts";
import {
  AbsoluteTime,
  ERROR,
  isInteger,
  literal,
  Real,
  RelativeTime,
  type Scalar,
  toNumber,
  truncate,
} from "../expr.ts";
import { type Datum, Scope, spend } from "../runtime.ts";
import {
  formatOffset,
  localOffsetSeconds,
  parseAbsoluteTime,
  parseRelativeTime,
  splitSpan,
  twoDigits,
  wallClockOf,
} from "../time.ts";
import { type Builtin, type Builtins, convertToNumber, eager, strict } from "./builtin.ts";

const DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const MONTHS = "January February March April May June July August September October November December".split(" ");
const COMPOSITES: Readonly<Record<string, string>> = {
  c: "%a %b %e %H:%M:%S %Y",
  D: "%m/%d/%y",
  F: "%Y-%m-%d",
  r: "%I:%M:%S %p",
  R: "%H:%M",
  T: "%H:%M:%S",
  x: "%m/%d/%y",
  X: "%H:%M:%S",
};
const PADDING: Readonly<Record<string, string>> = { _: " ", "0": "0", "-": "" };
const DAY_MS = 86_400_000;
const FIELD_STEPS = 30;
const ZONE_NAME_STEPS = 5000;

type Numeral = readonly [value: number, width: number, padding?: string];

/** As C's `strftime` in the C locale, with GNU's flags. */
function strftime(format: string, time: AbsoluteTime): string {
  return format.replace(/%([-_0^]{0,9})(\d{0,3})[EO]?(.)/gs, (whole, flags: string, width: string, letter: string) => {
    spend(FIELD_STEPS + Number(width));
    const composite = COMPOSITES[letter];
    const field = composite ? strftime(composite, time) : (numeral(letter, time) ?? word(letter, time) ?? whole);
    const padding = PADDING[flags.replaceAll("^", "").slice(-1)];
    if (typeof field === "string") {
      return (flags.includes("^") ? field.toUpperCase() : field).padStart(Number(width), padding || " ");
    }
    const [value, usualWidth, usualPadding = "0"] = field;
    return String(value).padStart(Math.max(Number(width), usualWidth), padding ?? usualPadding);
  });
}

function numeral(letter: string, time: AbsoluteTime): Numeral | undefined {
  const clock = wallClockOf(time);
  const [year, hour, weekday] = [clock.getUTCFullYear(), clock.getUTCHours(), clock.getUTCDay()];
  const sinceMonday = (weekday + 6) % 7;
  // An ISO week belongs to the year of its Thursday.
  const thursday = new Date(clock.getTime() + (3 - sinceMonday) * DAY_MS);
  const numerals: Record<string, Numeral> = {
    C: [Math.floor(year / 100), 2],
    d: [clock.getUTCDate(), 2],
    e: [clock.getUTCDate(), 2, " "],
    g: [thursday.getUTCFullYear() % 100, 2],
    G: [thursday.getUTCFullYear(), 1],
    H: [hour, 2],
    I: [hour % 12 || 12, 2],
    j: [dayOfYear(clock) + 1, 3],
    k: [hour, 2, " "],
    l: [hour % 12 || 12, 2, " "],
    m: [clock.getUTCMonth() + 1, 2],
    M: [clock.getUTCMinutes(), 2],
    s: [time.seconds, 1, " "],
    S: [clock.getUTCSeconds(), 2],
    u: [sinceMonday + 1, 1],
    U: [Math.floor((dayOfYear(clock) + 7 - weekday) / 7), 2],
    V: [Math.floor(dayOfYear(thursday) / 7) + 1, 2],
    w: [weekday, 1],
    W: [Math.floor((dayOfYear(clock) + 7 - sinceMonday) / 7), 2],
    y: [year % 100, 2],
    Y: [year, 1],
  };
  return numerals[letter];
}

function word(letter: string, time: AbsoluteTime): string | undefined {
  if (letter === "Z") return zoneName(time);
  const clock = wallClockOf(time);
  const [day, month] = [DAYS[clock.getUTCDay()], MONTHS[clock.getUTCMonth()]];
  const words: Record<string, string | undefined> = {
    a: day?.slice(0, 3),
    A: day,
    b: month?.slice(0, 3),
    B: month,
    h: month?.slice(0, 3),
    n: "\n",
    p: clock.getUTCHours() < 12 ? "AM" : "PM",
    P: clock.getUTCHours() < 12 ? "am" : "pm",
    t: "\t",
    z: `${time.offsetSeconds < 0 ? "-" : "+"}${formatOffset(time.offsetSeconds, "")}`,
    "%": "%",
  };
  return words[letter];
}

function zoneName(time: AbsoluteTime): string {
  if (time.offsetSeconds === 0) return "UTC";
  spend(ZONE_NAME_STEPS);
  const text = new Date(time.seconds * 1000).toLocaleTimeString("en-US", { timeZoneName: "short" });
  return text.slice(text.lastIndexOf(" ") + 1);
}

/** From 0. */
function dayOfYear(clock: Date): number {
  return Math.floor((clock.getTime() - new Date(clock).setUTCMonth(0, 1)) / DAY_MS);
}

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

function instantIn(when: Datum): AbsoluteTime | typeof ERROR {
  if (when instanceof AbsoluteTime) return when;
  return isInteger(when) || when instanceof Real ? instant(toNumber(when)) : ERROR;
}

function formatTime(values: Datum[], scope: Scope): Datum {
  if (values.includes(undefined)) return ERROR;
  const [when = now(scope), format = "%c"] = values;
  const time = instantIn(when);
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

const SPLIT_STEPS = 200;

function splitTime([when]: Datum[], { environment }: Scope): Datum {
  spend(SPLIT_STEPS);
  const time = when instanceof RelativeTime ? when : instantIn(when);
  if (time === ERROR) return ERROR;
  const parts = time instanceof RelativeTime ? partsOfSpan(time) : partsOfInstant(time);
  const entries = Object.entries(parts).map(([name, value]) => [name, literal(value)] as const);
  return new Scope(attributesOf(entries), undefined, undefined, environment);
}

function partsOfInstant(time: AbsoluteTime): Record<string, Scalar> {
  const clock = wallClockOf(time);
  return {
    Type: "AbsoluteTime",
    Year: clock.getUTCFullYear(),
    Month: clock.getUTCMonth() + 1,
    Day: clock.getUTCDate(),
    Hours: clock.getUTCHours(),
    Minutes: clock.getUTCMinutes(),
    Seconds: clock.getUTCSeconds(),
    Offset: time.offsetSeconds,
  };
}

/** Only the first part that is not zero has the sign. */
function partsOfSpan({ seconds: total }: RelativeTime): Record<string, Scalar> {
  const parts = splitSpan(Math.abs(total));
  const signed = total < 0 ? parts.findIndex((part) => part > 0) : -1;
  const [days = 0, hours = 0, minutes = 0, seconds = 0] = parts.map((part, at) => (at === signed ? -part : part));
  const whole = { Days: truncate(days), Hours: hours, Minutes: minutes };
  return { Type: "RelativeTime", ...whole, Seconds: new Real(seconds) };
}

/** An instant is read in the local zone, whatever its own. `place` is the field's among the parts of a span. */
function timeField(ofClock: ((clock: Date) => number) | undefined, place?: number): Builtin {
  return eager(1, 1, ([when]) => {
    spend(CALENDAR_STEPS);
    if (when instanceof RelativeTime)
      return place === undefined ? ERROR : truncate(splitSpan(when.seconds)[place] ?? 0);
    const local = when instanceof AbsoluteTime ? instant(when.seconds) : ERROR;
    return ofClock && local !== ERROR ? ofClock(wallClockOf(local)) : ERROR;
  });
}

function ofNow(read: (time: AbsoluteTime) => Datum): Builtin {
  const builtin = eager(0, 0, (_, scope) => {
    spend(CALENDAR_STEPS);
    const time = instant(now(scope));
    return time === ERROR ? ERROR : read(time);
  });
  return { ...builtin, volatileBelow: 1 };
}

export const TIME_FUNCTIONS: Builtins = {
  time: { ...eager(0, 0, (_, scope) => now(scope)), volatileBelow: 1 },
  abstime: { ...eager(0, 2, absTime), volatileBelow: 1 },
  reltime: strict(1, 1, relTime),
  formattime: { ...eager(0, 2, formatTime), volatileBelow: 1 },
  interval: eager(1, 1, interval),
  splittime: strict(1, 1, splitTime),
  currenttime: ofNow((time) => time),
  daytime: ofNow(({ seconds, offsetSeconds }) => new RelativeTime((seconds + offsetSeconds) % (DAY_MS / 1000))),
  timezoneoffset: ofNow(({ offsetSeconds }) => new RelativeTime(offsetSeconds)),
  getyear: timeField((clock) => clock.getUTCFullYear()),
  getmonth: timeField((clock) => clock.getUTCMonth() + 1),
  getdayofyear: timeField(dayOfYear),
  getdayofmonth: timeField((clock) => clock.getUTCDate()),
  getdayofweek: timeField((clock) => clock.getUTCDay()),
  getdays: timeField(undefined, 0),
  gethours: timeField((clock) => clock.getUTCHours(), 1),
  getminutes: timeField((clock) => clock.getUTCMinutes(), 2),
  getseconds: timeField((clock) => clock.getUTCSeconds(), 3),
};
