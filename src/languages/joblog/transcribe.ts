import { EVENT_TYPES } from "./event-types.ts";
import { type Attribute, localTime, transferTypeOf, utcTime, xmlOf } from "./formats.ts";
import { type ReadEvent, xmlAttributes } from "./reader.ts";

export interface Transcription {
  /** An event of an XML log stays XML where text is asked for. */
  readonly form: "text" | "xml" | "json";
  readonly showsYear: boolean;
  readonly inUtc: boolean;
}

const TEXT_TIME = /(?<=^\S+ \S+ )(?:\d{4}-)?\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?Z?/;
const LABELLED_LINE = /^\t+(.+?) {2}- {2}(.+)$/gm;
const LABELS = new Map([
  ["Run Remote Usage", "RunRemoteUsage"],
  ["Run Local Usage", "RunLocalUsage"],
  ["Total Remote Usage", "TotalRemoteUsage"],
  ["Total Local Usage", "TotalLocalUsage"],
  ["Run Bytes Sent By Job", "SentBytes"],
  ["Run Bytes Received By Job", "ReceivedBytes"],
  ["Total Bytes Sent By Job", "TotalSentBytes"],
  ["Total Bytes Received By Job", "TotalReceivedBytes"],
  ["MemoryUsage of job (MB)", "MemoryUsage"],
  ["ResidentSetSize of job (KB)", "ResidentSetSize"],
]);

/** Writes an event that was read in another form. Old logs give no year, so the caller supplies one. */
export function transcribe(event: ReadEvent, style: Transcription, defaultYear: number): string {
  const timeOf = (written: string): string => convertTime(written, style.inUtc, defaultYear);
  if (style.form === "text" && event.format === "text") {
    return event.text.replace(TEXT_TIME, (written) =>
      style.showsYear ? timeOf(written) : timeOf(written).slice(5).replace("-", "/"),
    );
  }
  const attributes = (event.format === "xml" ? xmlAttributes(event.text) : textAttributes(event)).map(
    ([name, value]): Attribute => [name, name === "EventTime" ? timeOf(String(value)).replace(" ", "T") : value],
  );
  return style.form === "json" ? `${JSON.stringify(Object.fromEntries(attributes), null, 2)}\n` : xmlOf(attributes);
}

function convertTime(written: string, inUtc: boolean, defaultYear: number): string {
  const dated = written.includes("/") ? `${defaultYear}-${written.replace("/", "-")}` : written;
  const atMs = Date.parse(dated.replace(" ", "T"));
  if (Number.isNaN(atMs)) return written;
  return inUtc ? utcTime(atMs).replace("T", " ") : localTime(atMs);
}

/** All but the table of resources. */
function textAttributes(event: ReadEvent): Attribute[] {
  const { kind, text, exit } = event;
  const found = (pattern: RegExp): string | undefined => pattern.exec(text)?.[1];
  const number = (pattern: RegExp): number | undefined => (pattern.test(text) ? Number(found(pattern)) : undefined);
  const [, step, way] = / (Entered|Started|Finished) [a-z ]+ (input|output) files\n/.exec(text) ?? [];
  return [
    ["MyType", kind === "other" ? undefined : EVENT_TYPES[kind].name],
    ["EventTypeNumber", event.number],
    ["EventTime", TEXT_TIME.exec(text)?.[0]],
    ["Cluster", event.cluster],
    ["Proc", event.proc],
    ["Subproc", event.subproc],
    [kind === "submit" ? "SubmitHost" : "ExecuteHost", event.host],
    ["LogNotes", kind === "submit" ? found(/\n {4}(.+)/) : undefined],
    ["Info", kind === "generic" ? found(/^(?:\S+ ){4}(.+)/) : undefined],
    ["SlotName", kind === "execute" ? found(/\n\tSlotName: (.+)/) : undefined],
    ["Size", kind === "imageSize" ? number(/updated: (\d+)/) : undefined],
    [
      "Type",
      kind === "transfer" && way ? transferTypeOf(way, step === "Finished") - Number(step === "Entered") : undefined,
    ],
    ["Host", kind === "transfer" ? found(/\n\tTransferring to host: (.+)/) : undefined],
    ["TerminatedNormally", exit && exit.kind === "code"],
    exit?.kind === "code" ? ["ReturnValue", exit.code] : ["TerminatedBySignal", exit?.signal],
    [kind === "held" ? "HoldReason" : kind === "exception" ? "Message" : "Reason", event.reason],
    ["HoldReasonCode", number(/\n\tCode (\d+) Subcode -?\d+\n\.\.\./)],
    ["HoldReasonSubCode", number(/\n\tCode \d+ Subcode (-?\d+)\n\.\.\./)],
    ...[...text.matchAll(LABELLED_LINE)].flatMap(([, value = "", label = ""]): Attribute[] => {
      const name = LABELS.get(label);
      return name ? [[name, /^\d+$/.test(value) ? Number(value) : value]] : [];
    }),
  ];
}
