import { EVENT_TYPES } from "./event-types.ts";
import type { EventBody, Exit, JobId, LogFormat } from "./events.ts";
import type { Attribute } from "./formats.ts";
import { EVENT_END, EventSplitter } from "./splitter.ts";

/** What a reader makes of an event, whether Kuntur or HTCondor wrote it. */
export interface ReadEvent extends JobId {
  readonly subproc: number;
  readonly number: number;
  readonly kind: EventBody["kind"] | "other";
  /** Of a submit or execute event. */
  readonly host?: string;
  /** Of an execute event. */
  readonly slotName?: string;
  /** Of a terminated event. */
  readonly exit?: Exit;
  /** Of a held, released, aborted or exception event. */
  readonly reason?: string;
  readonly format: LogFormat;
  /** The event as it stands in the log. */
  readonly text: string;
}

type Details = Pick<ReadEvent, "host" | "slotName" | "exit" | "reason">;

const HEADER = /^(\d{3}) \((\d+)\.(-?\d+)\.(-?\d+)\) /gm;
const ATTRIBUTE = /^ {4}<a n="(\w+)">(?:<s>([^<]*)|<[ir]>([^<]*)|<b v="(\w))/gm;
const CHARACTERS: Readonly<Record<string, string>> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };
const KINDS = new Map(Object.entries(EVENT_TYPES).map(([kind, { number }]) => [number, kind as EventBody["kind"]]));

/** Reads a log in pieces of any size. An event counts once it is whole, and what is no event is passed over. */
export class LogReader {
  private readonly splitter = new EventSplitter();

  push(bytes: Uint8Array): ReadEvent[] {
    return this.splitter.push(bytes).flatMap(({ record }) => {
      const text = record.toString();
      return (text.endsWith(EVENT_END.text) ? readText(text) : readXml(text)) ?? [];
    });
  }
}

function readText(record: string): ReadEvent | undefined {
  // An earlier header belongs to an event that its writer never finished. Only "\n" ends a line, unlike for `^`.
  const header = [...record.matchAll(HEADER)].findLast(({ index }) => index === 0 || record[index - 1] === "\n");
  if (!header) return undefined;
  const [number = 0, cluster = 0, proc = 0, subproc = 0] = header.slice(1).map(Number);
  const kind = KINDS.get(number) ?? "other";
  const text = record.slice(header.index);
  return { number, kind, cluster, proc, subproc, format: "text", text, ...textDetails(kind, text) };
}

function textDetails(kind: ReadEvent["kind"], text: string): Details {
  switch (kind) {
    case "submit":
    case "execute":
      return { host: / host: ([^\n]*)/.exec(text)?.[1], slotName: /\n\tSlotName: ([^\n]*)/.exec(text)?.[1] };
    case "terminated": {
      const [, code, signal] = /termination \((?:return value (-?\d+)|signal (\d+))\)/.exec(text) ?? [];
      return { exit: exitOf(code, signal, text.includes("\t(1) Corefile in")) };
    }
    case "held":
    case "released":
    case "aborted":
    case "exception":
      return { reason: /\n\t([^\n]*)/.exec(text)?.[1] };
    default:
      return {};
  }
}

/** The plain attributes of an XML event, without those of the ads inside it. */
export function xmlAttributes(text: string): Attribute[] {
  return Array.from(text.matchAll(ATTRIBUTE), ([, name = "", string, number, flag]) => {
    if (string === undefined) return [name, number === undefined ? flag === "t" : Number(number)];
    return [name, string.replace(/&(amp|lt|gt|quot|apos);/g, (entity, word: string) => CHARACTERS[word] ?? entity)];
  });
}

function readXml(record: string): ReadEvent | undefined {
  const text = record.slice(record.lastIndexOf("\n<c>\n") + 1);
  const values = new Map(xmlAttributes(text));
  const [number, cluster, proc, subproc] = ["EventTypeNumber", "Cluster", "Proc", "Subproc"].map((name) =>
    values.get(name),
  );
  if (typeof number !== "number" || typeof cluster !== "number") return undefined;
  const kind = KINDS.get(number) ?? "other";
  const job = { cluster, proc: Number(proc ?? 0), subproc: Number(subproc ?? 0) };
  return { number, kind, ...job, format: "xml", text, ...xmlDetails(kind, (name) => values.get(name)?.toString()) };
}

function xmlDetails(kind: ReadEvent["kind"], value: (name: string) => string | undefined): Details {
  switch (kind) {
    case "submit":
    case "execute":
      return { host: value("SubmitHost") ?? value("ExecuteHost"), slotName: value("SlotName") };
    case "terminated": {
      const code = value("TerminatedNormally") === "true" ? value("ReturnValue") : undefined;
      return { exit: exitOf(code, value("TerminatedBySignal"), value("CoreFile") !== undefined) };
    }
    case "held":
    case "released":
    case "aborted":
    case "exception":
      return { reason: value("HoldReason") ?? value("Reason") ?? value("Message") };
    default:
      return {};
  }
}

function exitOf(code: string | undefined, signal: string | undefined, dumpedCore: boolean): Exit | undefined {
  if (code !== undefined) return { kind: "code", code: Number(code) };
  return signal === undefined ? undefined : { kind: "signal", signal: Number(signal), dumpedCore };
}
