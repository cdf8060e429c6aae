// Job logs, as text or XML: the events, writing them, and reading them back. An event always gives the same bytes, so
// a writer can find it again after a crash. A reader takes a log in pieces of any size, and waits for an unfinished event.
export type { Effort, EventBody, Exit, JobId, LogEvent, LogFormat, ResourceRow } from "./events.ts";
export { formatEvent, formatEvents } from "./formats.ts";
export { LogReader, type ReadEvent } from "./reader.ts";
export { EVENT_END, EventSplitter } from "./splitter.ts";
export { type Transcription, transcribe } from "./transcribe.ts";
