import type { DagNode } from "../../languages/dag/index.ts";
import type { Workflow } from "./workflow.ts";

/** Fills in the arguments that are a macro and nothing else, such as `$JOB`. Those about jobs wait until they have ended. */
export function expandScriptWords(
  words: readonly string[],
  workflow: Workflow,
  node: DagNode,
  dagId: number,
): string[] {
  const { counts } = workflow;
  const { retry, pre, jobs } = workflow.stateOf(node);
  const codes = (jobs?.exits ?? []).filter((exit) => exit !== null).sort((a, b) => a - b);
  const tally = new Map<number, number>();
  for (const code of codes) tally.set(code, (tally.get(code) ?? 0) + 1);
  const macros = new Map(
    Object.entries({
      $JOB: node.name,
      $NODE: node.name,
      $RETRY: retry,
      $MAX_RETRIES: node.retries,
      $NODE_COUNT: workflow.states.length,
      $QUEUED_COUNT: counts.queued,
      $DONE_COUNT: counts.done,
      $FAILED_COUNT: counts.failed,
      $FUTILE_COUNT: counts.futile,
      $DAGID: dagId,
      $DAG_STATUS: workflow.status,
      ...(jobs && {
        $RETURN: jobs.value,
        $PRE_SCRIPT_RETURN: pre?.value ?? -1,
        $SUCCESS: jobs.value === 0 ? "True" : "False",
        $CLUSTERID: jobs.cluster ?? -1,
        $JOBID: `${jobs.cluster ?? -1}.${jobs.exits.length - 1}`,
        $JOB_COUNT: jobs.exits.length,
        $JOB_ABORT_COUNT: jobs.exits.length - codes.length,
        $EXIT_CODES: [...tally.keys()].join(","),
        $EXIT_CODE_LIST: jobs.exits.join(","),
        $EXIT_CODE_COUNTS: Array.from(tally, (pair) => pair.join(":")).join(","),
      }),
    }),
  );
  return words.map((word) => String(macros.get(word.toUpperCase()) ?? word));
}
