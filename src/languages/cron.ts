import { UserError } from "../base/errors.ts";

export const CRON_FIELDS = [
  { command: "cron_minute", attribute: "CronMinute", least: 0, most: 59 },
  { command: "cron_hour", attribute: "CronHour", least: 0, most: 23 },
  { command: "cron_day_of_month", attribute: "CronDayOfMonth", least: 1, most: 31 },
  { command: "cron_month", attribute: "CronMonth", least: 1, most: 12 },
  { command: "cron_day_of_week", attribute: "CronDayOfWeek", least: 0, most: 7 },
] as const;
type CronField = (typeof CRON_FIELDS)[number];

const ITEM = /^(?:\*|(\d+)(?:\s*-\s*(\d+))?)(?:\s*\/\s*(\d+))?$/;
const DAYS_IN_MONTH = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
const MINUTE_MS = 60_000;

/** The times that the `cron_*` commands name, in this process's time zone. */
export class CronSchedule {
  private readonly minutes: ReadonlySet<number> | undefined;
  private readonly hours: ReadonlySet<number> | undefined;
  private readonly days: ReadonlySet<number> | undefined;
  private readonly months: ReadonlySet<number> | undefined;
  private readonly weekdays: ReadonlySet<number> | undefined;

  /** The texts are in the order of `CRON_FIELDS`. */
  static parse(texts: readonly string[]): CronSchedule {
    return new CronSchedule(texts);
  }

  private constructor(texts: readonly string[]) {
    [this.minutes, this.hours, this.days, this.months, this.weekdays] = CRON_FIELDS.map((field, index) =>
      valuesOf(field, texts[index]?.trim() ?? "*"),
    );
    const firstDay = this.days && !this.weekdays ? Math.min(...this.days) : 1;
    if (!DAYS_IN_MONTH.some((days, index) => days >= firstDay && allows(this.months, index + 1)))
      throw new UserError({ code: "bad-cron", problem: "no month in cron_month has a day in cron_day_of_month" });
  }

  /** The first one that is later than `seconds`. */
  timeAfter(seconds: number): number {
    const time = new Date((Math.floor(seconds / 60) + 1) * MINUTE_MS);
    for (;;) {
      if (!this.hasDay(time)) time.setHours(24, 0);
      else if (!allows(this.hours, time.getHours())) time.setTime(+time + (60 - time.getMinutes()) * MINUTE_MS);
      else if (!allows(this.minutes, time.getMinutes())) time.setTime(+time + MINUTE_MS);
      else return +time / 1000;
    }
  }

  /** As in a crontab, where days of the month and of the week are both given, either will do. */
  private hasDay(time: Date): boolean {
    const { days, weekdays, months } = this;
    if (!allows(months, time.getMonth() + 1)) return false;
    if (!weekdays) return allows(days, time.getDate());
    return weekdays.has(time.getDay()) || weekdays.has(time.getDay() + 7) || days?.has(time.getDate()) === true;
  }
}

function allows(values: ReadonlySet<number> | undefined, value: number): boolean {
  return !values || values.has(value);
}

/** Undefined for a lone `*`. */
function valuesOf({ command, least, most }: CronField, text: string): Set<number> | undefined {
  if (text === "*") return undefined;
  const values = new Set<number>();
  for (const item of text.split(",")) {
    const [whole, from, to = from, step = 1] = ITEM.exec(item.trim()) ?? [];
    const [first, last] = [Number(from ?? least), Number(to ?? most)];
    if (whole === undefined || first < least || last > most || first > last || Number(step) < 1) {
      throw new UserError({
        code: "bad-cron",
        problem: `${command} cannot be "${item.trim().slice(0, 80)}"`,
        cure: `write *, numbers from ${least} to ${most}, or ranges such as 1-5 or */2, with commas between them`,
      });
    }
    for (let value = first; value <= last; value += Number(step)) values.add(value);
  }
  return values;
}
