import { EVENT_TYPES } from "./event-types.ts";
import type { Effort, Exit, LogEvent, ResourceRow } from "./events.ts";
import { cpuTime, localTime, NO_CPU_TIME, oneLine, padded, utcTime } from "./phrases.ts";

const UNITS = new Map([
  ["Disk", " (KB)"],
  ["Memory", " (MB)"],
]);

/** Gives the event's text for any job of its cluster. */
export function textOf(event: LogEvent): (proc: number) => string {
  const before = `${padded(EVENT_TYPES[event.kind].number, 3)} (${padded(event.cluster, 3)}.`;
  const after = `.000) ${localTime(event.atMs)} ${body(event)}...\n`;
  return (proc) => before + padded(proc, 3) + after;
}

function body(event: LogEvent): string {
  switch (event.kind) {
    case "submit":
      return `Job submitted from host: ${oneLine(event.host)}\n${event.notes?.map(note).join("") ?? ""}`;
    case "execute":
      return `Job executing on host: ${oneLine(event.host)}\n\tSlotName: ${oneLine(event.slotName)}\n`;
    case "evicted":
      return (
        `Job was evicted.\n\t(0) ${event.exit ? "Job terminated and was requeued" : "CPU times"}\n` +
        cpuLines(event.run, "Run") +
        byteLines(event.run, "Run") +
        (event.exit ? exitLines(event.exit) : "") +
        (event.reason || event.exit ? detail(event.reason ?? "") : "") +
        resourceTable(event.resources)
      );
    case "terminated":
      return (
        `Job terminated.\n${exitLines(event.exit)}` +
        cpuLines(event.run, "Run") +
        cpuLines(event.total, "Total") +
        byteLines(event.run, "Run") +
        byteLines(event.total, "Total") +
        resourceTable(event.resources) +
        `\n\tJob terminated of its own accord at ${utcTime(event.atMs)} with ${exitPhrase(event.exit)}.\n`
      );
    case "imageSize":
      return (
        `Image size of job updated: ${Math.ceil(event.imageKiB)}\n` +
        `\t${Math.ceil(event.memoryMiB)}  -  MemoryUsage of job (MB)\n` +
        `\t${Math.ceil(event.residentKiB)}  -  ResidentSetSize of job (KB)\n`
      );
    case "exception":
      return `Shadow exception!\n${detail(event.reason)}${byteLines({ bytesSent: 0, bytesReceived: 0 }, "Run")}`;
    case "aborted":
      return `Job was aborted.\n${detail(event.reason)}`;
    case "suspended":
      return `Job was suspended.\n\tNumber of processes actually suspended: ${event.processes}\n`;
    case "unsuspended":
      return "Job was unsuspended.\n";
    case "held":
      return `Job was held.\n${detail(event.reason)}\tCode ${event.code} Subcode ${event.subcode}\n`;
    case "released":
      return `Job was released.\n${detail(event.reason)}`;
    case "reconnectFailed":
      return (
        `Job reconnection failed\n${note(event.reason || "Reason unspecified")}` +
        note(`Can not reconnect to ${event.slotName}, rescheduling job`)
      );
  }
}

function note(text: string): string {
  return `    ${oneLine(text)}\n`;
}

function detail(reason: string): string {
  return `\t${oneLine(reason) || "Reason unspecified"}\n`;
}

function exitLines(exit: Exit): string {
  if (exit.kind === "code") return `\t(1) Normal termination (return value ${exit.code})\n`;
  const core = exit.dumpedCore ? "(1) Corefile in: core" : "(0) No core file";
  return `\t(0) Abnormal termination (signal ${exit.signal})\n\t${core}\n`;
}

function exitPhrase(exit: Exit): string {
  return exit.kind === "code" ? `exit-code ${exit.code}` : `signal ${exit.signal}`;
}

function cpuLines(effort: Effort, span: "Run" | "Total"): string {
  return `\t\t${cpuTime(effort)}  -  ${span} Remote Usage\n\t\t${NO_CPU_TIME}  -  ${span} Local Usage\n`;
}

function byteLines(effort: Pick<Effort, "bytesSent" | "bytesReceived">, span: "Run" | "Total"): string {
  const { bytesSent, bytesReceived } = effort;
  return `\t${bytesSent}  -  ${span} Bytes Sent By Job\n\t${bytesReceived}  -  ${span} Bytes Received By Job\n`;
}

/** Readers cut each row at the columns where the headings end, so a wide value must widen its heading too. */
function resourceTable(resources: readonly ResourceRow[]): string {
  if (resources.length === 0) return "";
  const rows = resources.map(({ name, used, requested, allocated }) => ({
    label: `   ${oneLine(name)}${UNITS.get(name) ?? ""}`,
    cells: [used, requested, allocated].map(amount),
  }));
  rows.unshift({ label: "Partitionable Resources", cells: ["   Usage", " Request", "Allocated"] });
  const labelWidth = Math.max(...rows.map(({ label }) => label.length));
  const widths = [0, 1, 2].map((column) => Math.max(...rows.map(({ cells }) => cells[column]?.length ?? 0)));
  const aligned = (cells: string[]): string => cells.map((cell, at) => cell.padStart(widths[at] ?? 0)).join(" ");
  return rows.map(({ label, cells }) => `\t${label.padEnd(labelWidth)} : ${aligned(cells)} \n`).join("");
}

function amount(value: number | undefined): string {
  if (value === undefined) return "";
  return Number.isInteger(value) ? String(value) : value.toFixed(2);
}
