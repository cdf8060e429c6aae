import { UserError } from "../../base/errors.ts";
import type { Dag, DagNode, Dependency } from "./dag.ts";
import { Precedence } from "./precedence.ts";

const MAX_NAMED = 12;

/** Throws if some node waits for itself, and names the nodes through which it does. */
export function refuseCycles(dag: Dag): void {
  const precedence = new Precedence(dag);
  const free = dag.nodes.filter((node) => precedence.isFree(node));
  for (const node of free) for (const child of precedence.complete(node)) free.push(child);
  if (free.length === dag.nodes.length) return;

  // Every node that is left has a parent that is left, so going from parent to parent must come round.
  const steps = new Map<DagNode, { parent: DagNode; dependency: Dependency }>();
  for (const dependency of dag.dependencies) {
    const parent = dependency.parents.find((node) => !precedence.isFree(node));
    if (parent) for (const child of dependency.children) steps.set(child, { parent, dependency });
  }
  const path = new Set<DagNode>();
  let [node] = steps.keys();
  for (; node && !path.has(node); node = steps.get(node)?.parent) path.add(node);
  const walked = [...path];
  const cycle = walked.slice(node && walked.indexOf(node)).reverse();
  const members = new Set(cycle.map((member) => steps.get(member)?.dependency));
  const names = cycle.map(({ name }) => name);
  const shown = names.length > MAX_NAMED ? [...names.slice(0, MAX_NAMED), `${names.length - MAX_NAMED} more`] : names;
  throw new UserError({
    code: "dag-cycle",
    problem: `these nodes form a cycle, so none of them could start: ${[...shown, names[0]].join(" -> ")}`,
    cure: "take one of those dependencies out",
    at: dag.dependencies.findLast((dependency) => members.has(dependency))?.at,
  });
}
