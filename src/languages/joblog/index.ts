export type { Effort, EventBody, Exit, JobId, LogEvent, LogFormat, ResourceRow } from "./events.ts";
export { formatEvent, formatEvents } from "./formats.ts";
export { LogReader, type ReadEvent } from "./reader.ts";
export { EVENT_END, EventSplitter } from "./splitter.ts";
export { type Transcription, transcribe } from "./transcribe.ts";
