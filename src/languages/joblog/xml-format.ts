import { EVENT_TYPES } from "./event-types.ts";
import type { Effort, Exit, LogEvent, ResourceRow } from "./events.ts";
import { cpuTime, localTime, NO_CPU_TIME, oneLine, padded } from "./phrases.ts";

const NOTE_NAMES = ["LogNotes", "UserNotes", "Warnings"];
const ENTITIES: Readonly<Record<string, string>> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

export type Attribute = readonly [name: string, value: string | number | boolean | undefined];

/** An event from its attributes, less those without a value. */
export function xmlOf(attributes: readonly Attribute[]): string {
  const lines = attributes.map(([name, value]) => {
    if (typeof value === "number") return amount(name, value);
    return typeof value === "boolean" ? flag(name, value) : text(name, value);
  });
  return `<c>\n${lines.join("")}</c>\n`;
}

export function formatXml(event: LogEvent): string {
  const { number, name } = EVENT_TYPES[event.kind];
  const time = `${localTime(event.atMs).replace(" ", "T")}.${padded(Math.floor(event.atMs % 1000), 3)}`;
  const header =
    text("MyType", name) +
    amount("EventTypeNumber", number) +
    text("EventTime", time) +
    amount("Cluster", event.cluster) +
    amount("Proc", event.proc) +
    amount("Subproc", 0);
  return `<c>\n${header}${body(event)}</c>\n`;
}

function body(event: LogEvent): string {
  switch (event.kind) {
    case "submit":
      return text("SubmitHost", event.host) + NOTE_NAMES.map((name, at) => text(name, event.notes?.[at])).join("");
    case "execute":
      return text("ExecuteHost", event.host) + text("SlotName", event.slotName);
    case "evicted":
      return (
        flag("Checkpointed", false) +
        flag("TerminatedAndRequeued", event.exit !== undefined) +
        (event.exit ? exit(event.exit) : flag("TerminatedNormally", false)) +
        text("Reason", event.reason) +
        effort(event.run, "Run") +
        event.resources.map(resource).join("")
      );
    case "terminated":
      return (
        exit(event.exit) +
        effort(event.run, "Run") +
        effort(event.total, "Total") +
        event.resources.map(resource).join("")
      );
    case "imageSize":
      return (
        amount("Size", Math.ceil(event.imageKiB)) +
        amount("MemoryUsage", Math.ceil(event.memoryMiB)) +
        amount("ResidentSetSize", Math.ceil(event.residentKiB))
      );
    case "exception":
      return text("Message", event.reason) + real("SentBytes", 0) + real("ReceivedBytes", 0);
    case "aborted":
    case "released":
      return text("Reason", event.reason);
    case "suspended":
      return amount("NumberOfPIDs", event.processes);
    case "unsuspended":
      return "";
    case "held":
      return (
        text("HoldReason", event.reason) +
        amount("HoldReasonCode", event.code) +
        amount("HoldReasonSubCode", event.subcode)
      );
    case "reconnectFailed":
      return (
        text("Reason", event.reason) +
        text("StartdName", event.slotName) +
        text("EventDescription", "Job reconnect impossible: rescheduling job")
      );
  }
}

function exit(how: Exit): string {
  if (how.kind === "code") return flag("TerminatedNormally", true) + amount("ReturnValue", how.code);
  const core = how.dumpedCore ? text("CoreFile", "core") : "";
  return flag("TerminatedNormally", false) + amount("TerminatedBySignal", how.signal) + core;
}

function effort(used: Effort, span: "Run" | "Total"): string {
  const prefix = span === "Run" ? "" : span;
  return (
    text(`${span}RemoteUsage`, cpuTime(used)) +
    text(`${span}LocalUsage`, NO_CPU_TIME) +
    real(`${prefix}SentBytes`, used.bytesSent) +
    real(`${prefix}ReceivedBytes`, used.bytesReceived)
  );
}

function resource({ name, used, requested, allocated }: ResourceRow): string {
  const word = name.replace(/\W/g, "_");
  const usage = used === undefined ? "" : amount(`${word}Usage`, used);
  return usage + amount(`Request${word}`, requested) + amount(word, allocated);
}

function text(name: string, value: string | undefined): string {
  if (!value) return "";
  return attribute(name, `<s>${oneLine(value).replace(/[&<>]/g, (mark) => ENTITIES[mark] ?? mark)}</s>`);
}

function amount(name: string, value: number): string {
  return Number.isInteger(value) ? attribute(name, `<i>${value}</i>`) : real(name, value);
}

function real(name: string, value: number): string {
  return attribute(name, `<r>${Number.isInteger(value) ? value.toFixed(1) : value}</r>`);
}

function flag(name: string, value: boolean): string {
  return attribute(name, `<b v="${value ? "t" : "f"}"/>`);
}

function attribute(name: string, value: string): string {
  return `    <a n="${name}">${value}</a>\n`;
}
