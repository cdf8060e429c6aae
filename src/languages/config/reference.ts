import type { Family, Knob, Support, Topic } from "./knobs/knob.ts";
import { FAMILIES, membersOf, TOPICS } from "./knobs/table.ts";
import { templateNames } from "./templates/table.ts";

const STATUS: Readonly<Record<Support, string>> = {
  acted: "acted on",
  harmless: "harmless",
  missing: "**ignored**",
  restriction: "**refused**",
};

const INTRODUCTION = `# Knobs

This page is generated from the table in \`src/languages/config/knobs\`. [Configuration](configuration.md) describes the
language.

| Status | Meaning |
|---|---|
| ${STATUS.acted} | Kuntur reads it. "Restart" marks those that a reconfig does not pick up. |
| ${STATUS.harmless} | Kuntur does not read it, and nothing is lost. |
| ${STATUS.missing} | Kuntur does not read it, and the pool behaves differently from HTCondor's. |
| ${STATUS.restriction} | A restriction that Kuntur cannot enforce. Given a value that restricts, the daemon does not start. |

\`<N>\` is a number, \`<SUBSYS>\` a subsystem such as \`STARTD\`, \`<Level>\` an access level such as \`READ\`, and
\`<Context>\` a level, \`DEFAULT\` or \`CLIENT\`. In a slot expression \`MY\` is the slot and \`TARGET\` the job; in a job
expression \`MY\` is the job.`;

/** The knob reference, as Markdown. */
export function knobReference(): string {
  const sections = [
    INTRODUCTION,
    ...TOPICS.map(topicSection),
    familySection("Other knobs that are ignored", "missing"),
    familySection("Other knobs that are harmless", "harmless"),
    templateSection(),
  ];
  return `${sections.join("\n\n")}\n`;
}

function topicSection({ title, role, knobs }: Topic): string {
  const reader = role === "all" ? "every role and command" : `the ${role}`;
  const header = ["| Knob | Type | Default | Status | Meaning |", "|---|---|---|---|---|"];
  return [`## ${title}`, "", `For ${reader}.`, "", ...header, ...knobs.map(knobRow)].join("\n");
}

function knobRow({ name, type, support, help, restart, default: value }: Knob): string {
  const status = STATUS[support] + (restart && support === "acted" ? "; restart" : "");
  return row([code(name), type, value === undefined ? "" : code(value), status, help]);
}

function familySection(title: string, support: Family["support"]): string {
  const rows = FAMILIES.filter((family) => family.support === support).map((family) =>
    row([
      family.reason,
      membersOf(family)
        .map(({ name }) => code(name))
        .join(" "),
    ]),
  );
  return [`## ${title}`, "", "| Why | Knobs |", "|---|---|", ...rows].join("\n");
}

function templateSection(): string {
  const rows = ["ROLE", "FEATURE", "POLICY", "SECURITY"].map((category) =>
    row([code(`use ${category}`), templateNames(category).map(code).join(" ")]),
  );
  const hint = "`condor_config_val use CATEGORY:NAME` shows the knobs that a template sets. Each has its status above.";
  return ["## Templates", "", hint, "", "| Category | Templates |", "|---|---|", ...rows].join("\n");
}

function row(cells: readonly string[]): string {
  return `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
}

function code(text: string): string {
  return `\`${text}\``;
}
