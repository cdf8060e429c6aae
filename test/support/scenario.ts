import { readFileSync } from "node:fs";
import { join } from "node:path";
import { readScenario } from "../../src/simulation/scenario/read.ts";
import { simulate } from "../../src/simulation/scenario/simulate.ts";

export const EXAMPLES = join(import.meta.dirname, "../../examples/scenarios");
export const HOUR = 3600;

/** The results of a scenario's text, each with its users, groups and machines by name. */
export async function resultsOf(text) {
  const report = await simulate(readScenario(text, "s.yaml"));
  const byName = (rows) => Object.fromEntries(rows.map((row) => [row.name, row]));
  return report.results.map((result) => ({
    ...result,
    users: byName(result.users),
    groups: byName(result.groups),
    machines: byName(result.machines),
    /** The cores that were in use in the step that begins at this hour. */
    coresAt: ({ busyCores }, hours) => busyCores[Math.round((hours * HOUR) / report.stepSeconds)],
  }));
}

export function resultsOfExample(name) {
  return resultsOf(readFileSync(join(EXAMPLES, `${name}.yaml`), "utf8"));
}
