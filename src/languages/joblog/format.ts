import type { LogEvent, LogFormat } from "./events.ts";
import { textOf } from "./text-format.ts";
import { formatXml } from "./xml-format.ts";

/** Within one time zone an event always gives the same text, which is how it is recognised in a log after a crash. */
export function formatEvent(event: LogEvent, format: LogFormat): string {
  return format === "text" ? textOf(event)(event.proc) : formatXml(event);
}

/** The same for each. A large cluster's submit events differ only in the job's number, and are put into words once. */
export function formatEvents(events: readonly LogEvent[], format: LogFormat): string[] {
  if (format !== "text") return events.map(formatXml);
  let textFor: ((proc: number) => string) | undefined;
  return events.map((event, index) => {
    if (!textFor || !isRepeat(event, events[index - 1])) textFor = textOf(event);
    return textFor(event.proc);
  });
}

function isRepeat(event: LogEvent, last: LogEvent | undefined): boolean {
  if (event.kind !== "submit" || last?.kind !== "submit") return false;
  return (
    event.cluster === last.cluster && event.atMs === last.atMs && event.host === last.host && event.notes === last.notes
  );
}
