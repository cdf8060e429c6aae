import { describeError } from "../../base/errors.ts";
import { Arguments, printError } from "../../client/command.ts";
import { type PreparedDag, prepareDag } from "../../dagman/prepare-dag.ts";
import type { Config } from "../../languages/config/index.ts";
import type { DagOutcome } from "./watch-dag.ts";

/** The lines go before and after every node's description. An earlier run's files are no obstacle. */
export function prepareDagToRun(
  file: string,
  config: Config,
  prepended: readonly string[],
  appended: readonly string[],
): PreparedDag {
  const given = [
    { name: "update_submit", values: [], modifiers: "" },
    ...prepended.map((line) => ({ name: "node-prepend", values: [line], modifiers: "" })),
    ...appended.map((line) => ({ name: "node-append", values: [line], modifiers: "" })),
  ];
  const prepared = prepareDag({
    dagFiles: [file],
    args: new Arguments(given, []),
    config: config.forSubsystem("DAGMAN"),
  });
  for (const warning of prepared.warnings) printError(`WARNING: ${describeError(warning)}\n`);
  if (prepared.rescue > 0) printError(`Carrying on from ${prepared.files.rescue(prepared.rescue)}.\n`);
  return prepared;
}

/** Says how the DAG has ended, and returns the exit status. */
export function concludeDag(
  { files }: PreparedDag,
  id: number | undefined,
  { counts, ended, stuck }: DagOutcome,
): number {
  if (!ended) {
    for (const { cluster, proc, cause } of stuck.slice(0, 20)) printError(`Job ${cluster}.${proc} ${cause}\n`);
    printError(`The DAG waits in the queue, and continues once that is fixed; \`kuntur rm ${id}\` removes it.\n`);
    return 1;
  }
  const nodes = counts.total === 1 ? "node" : "nodes";
  const failures = ended.string("KunturDagFailures");
  if (failures) printError(`${failures}\n`);
  if (ended.number("ExitCode") === 0) {
    // Otherwise the next run would skip the nodes that an earlier, failed one had done.
    files.retireRescuesAfter(0);
    printError(`${counts.done === counts.total ? "" : `${counts.done} of `}${counts.total} ${nodes} succeeded.\n`);
    return 0;
  }
  const removal = ended.string("RemoveReason");
  printError(
    `The DAG ${removal ? `was removed (${removal})` : "failed"} with ${counts.done} of ${counts.total} ${nodes} done; see ${files.report}. ` +
      "Run it again to do the rest.\n",
  );
  return 1;
}
