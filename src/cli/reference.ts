import type { Command } from "../client/command.ts";
import { type Catalog, optionSynopsis, pageOf, usageLine } from "./dispatch.ts";

const INTRODUCTION = `# Commands

<!-- Made from the commands' tables by \`npm run docs\`. -->

The HTCondor commands listed here are also subcommands: \`condor_q\` is \`kuntur q\`. [Compatibility](compatibility.md#absent-commands) names
the ones that Kuntur lacks. Options take one dash or two, and those of HTCondor's commands can be shortened as in HTCondor.
Errors go to standard error, and the exit status is then 1.

\`kuntur help q\` or \`condor_q -help\` prints one command's part of this page. Each command also has a manual page, such as
\`man condor_q\` or \`man kuntur-why\`.

A command that reports takes \`--json\`. Standard output then holds one JSON value and nothing else; progress, warnings and
errors stay on standard error, as text. [\`kuntur completion\`](#kuntur-completion) sets up shell completion for these commands.`;

/** The command reference, in Markdown. */
export async function commandReference(catalog: Catalog): Promise<string> {
  const commands = await Promise.all(
    Object.entries(catalog).map(async ([program, load]) => [program, (await load()).command] as const),
  );
  const index = commands.map(
    ([program, { summary }]) => `| [\`${program}\`](#${pageOf(program)}) | ${prose(summary)} |`,
  );
  const sections = commands.map(([program, command]) => section(program, command));
  return `${[INTRODUCTION, ["| Command | Does |", "|---|---|", ...index].join("\n"), ...sections].join("\n\n")}\n`;
}

function section(program: string, command: Command): string {
  const options = Object.entries(command.options);
  const rows = options
    .filter(([, option]) => !option.unsupported)
    .map(
      ([name, option]) =>
        `| \`${optionSynopsis(program, name, option).replaceAll("|", "\\|")}\` | ${prose(option.help)} |`,
    );
  const refused = options.filter(([, option]) => option.unsupported).map(([name]) => `\`-${name}\``);
  return [
    `## ${program}`,
    `    ${usageLine(program, command)}`,
    prose(`${command.summary}. ${command.details ?? ""}`.trim()),
    rows.length > 0 && ["| Option | Meaning |", "|---|---|", ...rows].join("\n"),
    refused.length > 0 && `Not supported (the error says why): ${refused.join(", ")}.`,
  ]
    .filter(Boolean)
    .join("\n\n");
}

/** Help is plain text, apart from what stands in backquotes. */
function prose(text: string): string {
  return text.replace(/`[^`]*`|[|*<$]/g, (found) => (found.length > 1 ? found : `\\${found}`));
}
