import { expect, test } from "vitest";
import { CronSchedule } from "../../src/languages/cron.ts";

const local = (text) => new Date(text).getTime() / 1000;

// 1 January 2030 is a Tuesday.
test.each([
  ["* * * * *", "2030-01-01T10:21"],
  ["*/15 1-5 * * *", "2030-01-02T01:00"],
  ["5,50-59/4 * * * *", "2030-01-01T10:50"],
  ["0 0 * * 7", "2030-01-06T00:00"],
  ["0 0 20 * 5", "2030-01-04T00:00"],
  ["0 0 29 2 *", "2032-02-29T00:00"],
])("%s comes next at %s", (fields, next) => {
  expect(CronSchedule.parse(fields.split(" ")).timeAfter(local("2030-01-01T10:20"))).toBe(local(next));
});

test.each(["60 * * * *", "* 5-1 * * *", "*/0 * * * *", "* * * * mon", "* * 30 2 *"])("%s is refused", (fields) => {
  expect(() => CronSchedule.parse(fields.split(" "))).toThrow(/cron_/);
});
