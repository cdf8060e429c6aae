import { print } from "../../client/command.ts";
import { toBytes } from "../../languages/classad/index.ts";

// Also the marks that reorder text or break lines, with which one user's job could pose as another's row.
// oxlint-disable-next-line no-control-regex
const CONTROL_CHARACTERS = /[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udcff]/gu;
const STRAY_BYTE = /[\udc80-\udcff]/u;
const SIZE_UNITS = ["B ", "KB", "MB", "GB", "TB"];

/** ClassAd strings are bytes, and those that are not UTF-8 reach the output unchanged. */
export function printAdText(text: string): void {
  print(STRAY_BYTE.test(text) ? Buffer.from(toBytes(text), "latin1") : text);
}

/** Users' text, made safe to show on one line of someone else's terminal. */
export function printable(text: string): string {
  return text.replace(CONTROL_CHARACTERS, (character) => (/\s/.test(character) ? " " : "?"));
}

/** `12/5  09:30`, in local time. */
export function shortDate(unixSeconds: number): string {
  const date = new Date(unixSeconds * 1000);
  const day = `${String(date.getMonth() + 1).padStart(2)}/${String(date.getDate()).padEnd(2)}`;
  return `${day} ${twoDigits(date.getHours())}:${twoDigits(date.getMinutes())}`;
}

/** `12/05/26 09:30:00`, in local time. */
export function timestamp(unixSeconds: number): string {
  const date = new Date(unixSeconds * 1000);
  const day = [date.getMonth() + 1, date.getDate(), date.getFullYear() % 100].map(twoDigits).join("/");
  return `${day} ${[date.getHours(), date.getMinutes(), date.getSeconds()].map(twoDigits).join(":")}`;
}

/** `  1+02:03:04`. A clock that is behind gives no negative time. */
export function duration(seconds: number): string {
  const whole = Math.max(0, Math.floor(seconds));
  const days = String(Math.floor(whole / 86400)).padStart(3);
  const clock = [Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60, whole % 60];
  return `${days}+${clock.map(twoDigits).join(":")}`;
}

/** `23.5 GB`. */
export function readableSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  return `${(bytes / 1024 ** power).toFixed(1)} ${SIZE_UNITS[power]}`;
}

export function twoDigits(number: number): string {
  return String(number).padStart(2, "0");
}
