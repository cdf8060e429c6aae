import { spanOf } from "../base/durations.ts";
import type { JobExplanation, MachineExplanation, ResourceUse, SweepSummary } from "../protocol/explanations.ts";

/** Reasons and expressions are users' text, and must not steer the terminal. */
function lines(all: readonly string[]): string {
  return all.map((line) => `${line.replace(/\p{Cc}/gu, " ")}\n`).join("");
}

export function jobExplanationText({ summary, details, machines, fallAway }: JobExplanation): string {
  const width = String(machines).length;
  const rows = fallAway.map(({ stage, machines: count, example, reason, knobs = [] }) => {
    const where = count === 1 ? example : `${example} and others`;
    const unnamed = knobs.filter((knob) => !reason.includes(knob));
    return `  ${String(count).padStart(width)}  ${stage.padEnd(12)}  ${where}: ${reason}${unnamed.length > 0 ? ` (${unnamed.join(", ")})` : ""}`;
  });
  const table = rows.length > 0 ? ["", `Why no machine takes this job (${machines} in the pool):`, ...rows] : [];
  return lines([summary, ...table, ...(details.length > 0 ? ["", ...details] : [])]);
}

export function machineExplanationText({ summary, details }: MachineExplanation): string {
  return lines([summary, "", ...details]);
}

export function sweepText(sweep: SweepSummary): string {
  const { summary, failed, failures, command } = sweep;
  const width = String(failed).length;
  const causes = failures.flatMap(({ jobs, cause, example, errorLines }) => [
    `  ${String(jobs).padStart(width)}  ${cause.replace(/\.$/, "")} (${jobs === 1 ? "job" : "such as job"} ${example})`,
    ...errorLines.map((line) => `  ${" ".repeat(width)}  | ${line}`),
  ]);
  const others = failures.reduce((left, { jobs }) => left - jobs, failed);
  if (others > 0) causes.push(`  ${String(others).padStart(width)}  for other reasons`);
  const paragraphs = [[summary], failed > 0 ? ["Failures:", ...causes] : [], usageTable(sweep)];
  if (command) paragraphs.push([`To run the failed ${failed === 1 ? "job" : "jobs"} again: ${command}`]);
  return paragraphs
    .filter((paragraph) => paragraph.length > 0)
    .map(lines)
    .join("\n");
}

function usageTable({ memoryMiB, cpus, seconds }: SweepSummary): string[] {
  if ([memoryMiB, cpus, seconds].every(({ most, better }) => most === undefined && better === undefined)) return [];
  const row = (name: string, use: ResourceUse, show: (amount: number) => string, request: string): string[] => [
    name,
    ...[use.requested, use.median, use.most].map((amount) => (amount === undefined ? "-" : show(amount))),
    use.better === undefined ? "" : request,
  ];
  const rows = [
    ["", "Requested", "Median", "Most", "Better"],
    row("Memory", memoryMiB, (amount) => `${amount} MiB`, `request_memory = ${memoryMiB.better}MB`),
    row("Cores", cpus, (amount) => `${Number(amount.toFixed(2))}`, `request_cpus = ${cpus.better}`),
    row("Time", seconds, (amount) => spanOf(1000 * amount), `allowed_execute_duration = ${seconds.better}`),
  ];
  const widthOf = (column: number): number => Math.max(...rows.map((cells) => cells[column]?.length ?? 0));
  const table = rows.map((cells) =>
    `  ${cells.map((cell, column) => cell.padEnd(widthOf(column))).join("  ")}`.trimEnd(),
  );
  return ["Used by each job that succeeded:", ...table];
}
