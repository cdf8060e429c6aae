import type { LogEvent, LogFormat } from "./events.ts";
import { formatText } from "./text-format.ts";
import { formatXml } from "./xml-format.ts";

/** Within one time zone an event always gives the same text, which is how it is recognised in a log after a crash. */
export function formatEvent(event: LogEvent, format: LogFormat): string {
  return format === "text" ? formatText(event) : formatXml(event);
}
