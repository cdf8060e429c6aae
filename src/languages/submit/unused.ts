import type { Complaint } from "../../base/errors.ts";
import { nearestName } from "../../base/nearest.ts";
import type { Description } from "./description.ts";
import type { Definition } from "./variables.ts";

/** Past this many, the rest would only bury the first. */
const MOST_REPORTED = 20;
const LONGEST_COMMAND = 60;

/** DAGMan sets these for every node, whether or not the description wants them. */
const WORKFLOW_VARIABLES = new Set([
  "dag_node_name",
  "dag_status",
  "failed_count",
  "job",
  "retry",
  "dag_parent_names",
  "dagmanjobid",
]);

/** Reports the definitions that nothing asked for. What was asked for in vain shows what each may have meant. */
export function unusedLines(description: Description, asked: ReadonlySet<string>): Complaint[] {
  const defined = new Map<string, Definition>();
  for (const { definitions, variables, at } of description.clusters.flat()) {
    for (const definition of definitions) defined.set(definition.name.toLowerCase(), definition);
    for (const name of variables) defined.set(name.toLowerCase(), { name, value: "each item", at });
  }
  return [...defined]
    .filter(([key, { value }]) => value !== "" && !asked.has(key) && !WORKFLOW_VARIABLES.has(key))
    .slice(0, MOST_REPORTED)
    .map(([key, { name, at }]) => ({
      code: "unused-line",
      problem: `${name} is set but was not used, as a command or as a macro. Is it a typo?`,
      cure: adviceFor(key, asked),
      at,
    }));
}

function adviceFor(key: string, asked: ReadonlySet<string>): string | undefined {
  if (key.length > LONGEST_COMMAND) return undefined;
  if (/^(require_gpus|gpus_m)/.test(key) && !asked.has("require_gpus")) return "it counts only with request_gpus";
  if (key === "machine_count") return "it counts only in the parallel universe; for more cores, set request_cpus";
  const meant = [`request_${key}`, `request_${key}s`].find((name) => asked.has(name)) ?? nearestName(key, asked);
  return meant && `did you mean ${meant}?`;
}
