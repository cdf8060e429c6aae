import type { Command, Option } from "../client/command.ts";

export const HELP_OPTION: Option = { help: "Show how the command is used", shortest: 1 };

/** HTCondor's commands are documented with one dash and Kuntur's own with two. Both accept either. */
export function dashesOf(program: string): string {
  return program.startsWith("kuntur") ? "--" : "-";
}

export function optionSynopsis(program: string, name: string, option: Option): string {
  const dashes = dashesOf(program);
  const modifiers = option.modifiers ? `[:${option.modifiers}]` : "";
  const names = [name, ...Object.keys(option.aliases ?? {})].map((spelling) => dashes + spelling).join(", ");
  return [names + modifiers, ...(option.values ?? []), ...(option.rest ? [`${option.rest}...`] : [])].join(" ");
}

export function usageLine(program: string, command: Command): string {
  const options = Object.keys(command.options).length > 0 ? "[OPTION]..." : undefined;
  return [program, options, command.operands].filter(Boolean).join(" ");
}

export function helpText(program: string, command: Command): string {
  const rows = Object.entries(command.options)
    .filter(([, option]) => !option.unsupported)
    .map(([name, option]): [string, string] => [optionSynopsis(program, name, option), option.help]);
  const paragraphs = [
    `Usage: ${usageLine(program, command)}`,
    `${command.summary}.`,
    command.details,
    twoColumns(rows),
  ];
  return `${paragraphs.filter(Boolean).join("\n\n")}\n`;
}

export function twoColumns(rows: readonly (readonly [string, string])[]): string {
  const width = Math.min(34, Math.max(0, ...rows.map(([left]) => left.length)));
  return rows.map(([left, right]) => `  ${left.padEnd(width)}  ${right}`).join("\n");
}
