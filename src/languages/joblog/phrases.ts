import type { Effort } from "./events.ts";

/** HTCondor's readers take lines of up to 8 KiB, and a character may need three bytes. */
const LONGEST_TEXT = 2500;
// oxlint-disable-next-line no-control-regex
const CONTROLS = /[\u0000-\u001f\u007f]+/g;

export const NO_CPU_TIME = "Usr 0 00:00:00, Sys 0 00:00:00";

/** Users' text stays on one line, which never begins at the margin. So it can neither end an event nor begin one. */
export function oneLine(text: string): string {
  const line = text.replace(CONTROLS, " ");
  return line.length > LONGEST_TEXT ? `${line.slice(0, LONGEST_TEXT)} [cut]` : line;
}

export function padded(number: number, width: number): string {
  return String(number).padStart(width, "0");
}

export function cpuTime({ userSeconds, systemSeconds }: Effort): string {
  return `Usr ${duration(userSeconds)}, Sys ${duration(systemSeconds)}`;
}

function duration(seconds: number): string {
  const whole = Math.floor(seconds);
  const clock = [Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60, whole % 60];
  return `${Math.floor(whole / 86400)} ${clock.map((part) => padded(part, 2)).join(":")}`;
}

/** Events come in runs that share a second, and formatting the time is most of the work. */
let latest = { second: Number.NaN, text: "" };

/** As in `2026-03-01 14:05:09`. */
export function localTime(atMs: number): string {
  const second = Math.floor(atMs / 1000);
  if (second !== latest.second) {
    const shifted = new Date(atMs - new Date(atMs).getTimezoneOffset() * 60_000);
    latest = { second, text: shifted.toISOString().slice(0, 19).replace("T", " ") };
  }
  return latest.text;
}

/** As in `2026-03-01T13:05:09Z`. */
export function utcTime(atMs: number): string {
  return `${new Date(atMs).toISOString().slice(0, 19)}Z`;
}
