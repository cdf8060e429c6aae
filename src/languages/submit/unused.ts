import type { Complaint } from "../../base/errors.ts";
import { nearestName } from "../../base/nearest.ts";
import type { Description } from "./description.ts";
import type { Definition } from "./variables.ts";

/** Past this many, the rest would only bury the first, so they share one line. */
const MOST_REPORTED = 20;
const MOST_NAMED = 200;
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

/** Commands of HTCondor's that no step reads. They are no typos, but a description may use their names for macros. */
const FOREIGN_COMMANDS: readonly (readonly [names: RegExp, lacks: string])[] = [
  [/^(ec2|gce|azure|arc|cloud_label)_|^(remote_)*grid_resource$/, "pass jobs to grids or clouds"],
  [/^(vm|xen)_/, "run virtual machines"],
  [/^parallel_script_/, "have the parallel universe"],
  [/^(file_remaps|(append|buffer|compress|fetch|local)_files|buffer_(block_)?size)$/, "have the standard universe"],
  [/^tool_daemon_/, "run other programs beside a job"],
  [/^interactive_(args|executable)$/, "run interactive jobs"],
  [
    /_oauth_(permissions|resource)|^(send_credential|delegate_job_gsi_credentials_lifetime)$/,
    "hand credentials to jobs",
  ],
  [/^jobset$/, "group jobs in sets; batch_name groups them in condor_q"],
];

/** Reports the definitions that nothing asked for. What was asked for in vain shows what each may have meant. */
export function unusedLines(description: Description, asked: ReadonlySet<string>): Complaint[] {
  const defined = new Map<string, Definition>();
  for (const { definitions, variables, at } of description.clusters.flat()) {
    for (const definition of definitions) defined.set(definition.name.toLowerCase(), definition);
    for (const name of variables) defined.set(name.toLowerCase(), { name, value: "each item", at });
  }
  const unused = [...defined].filter(
    ([key, { value }]) => value !== "" && !asked.has(key) && !WORKFLOW_VARIABLES.has(key),
  );
  const complaints = unused.slice(0, MOST_REPORTED).map(([key, definition]) => complaintAbout(key, definition, asked));
  const others = unused.slice(MOST_REPORTED).map(([, { name }]) => name.slice(0, LONGEST_COMMAND));
  if (others.length === 0) return complaints;
  const more = others.length > MOST_NAMED ? ` and ${others.length - MOST_NAMED} more` : "";
  const problem = `these are set but were not used either: ${others.slice(0, MOST_NAMED).join(", ")}${more}`;
  return [...complaints, { code: "unused-line", problem }];
}

function complaintAbout(key: string, { name, at }: Definition, asked: ReadonlySet<string>): Complaint {
  const lacks = FOREIGN_COMMANDS.find(([pattern]) => pattern.test(key))?.[1];
  if (lacks) return { code: "not acted on", problem: `${name} is ignored: Kuntur does not ${lacks}`, at };
  const problem = `${name} is set but was not used, as a command or as a macro. Is it a typo?`;
  return { code: "unused-line", problem, cure: adviceFor(key, asked), at };
}

function adviceFor(key: string, asked: ReadonlySet<string>): string | undefined {
  if (key.length > LONGEST_COMMAND) return undefined;
  if (/^(require_gpus|gpus_m)/.test(key) && !asked.has("require_gpus")) return "it counts only with request_gpus";
  if (key === "machine_count") return "it counts only in the parallel universe; for more cores, set request_cpus";
  const meant = [`request_${key}`, `request_${key}s`].find((name) => asked.has(name)) ?? nearestName(key, asked);
  return meant && `did you mean ${meant}?`;
}
