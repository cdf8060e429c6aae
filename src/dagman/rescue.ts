import type { Workflow } from "./workflow/workflow.ts";

/** What a later run reads after the DAG file, so that it does only what is left. */
export function rescueText({ states, counts }: Workflow, dagFiles: readonly string[], resetsRetries: boolean): string {
  const commands = states.flatMap(({ node, stage, retry }) => {
    if (node.isFinal) return [];
    if (stage === "done") return `DONE ${node.name}`;
    return resetsRetries || retry === 0 ? [] : `RETRY ${node.name} ${node.retries - retry}`;
  });
  const failed = states.flatMap(({ node, stage }) => (stage === "failed" ? `${node.name},` : []));
  const heading = [
    "Rescue DAG file, created after running",
    `  the ${dagFiles.join(", ")} DAG file`,
    `Created ${new Date().toISOString()}`,
    "Rescue DAG version: 2.0.1 (partial)",
    `Total number of Nodes: ${states.length}`,
    `Nodes premarked DONE: ${counts.done}`,
    `Nodes that failed: ${counts.failed}`,
    `  ${failed.join("")}<ENDLIST>`,
  ];
  return `${[...heading.map((line) => `# ${line}`), "", ...commands].join("\n")}\n`;
}
