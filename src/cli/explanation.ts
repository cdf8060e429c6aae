import type { JobExplanation, MachineExplanation } from "../protocol/explanations.ts";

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
