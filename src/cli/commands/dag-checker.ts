import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { describeError, type UserError } from "../../base/errors.ts";
import { type Arguments, defineCommand, print, printError, usageError } from "../../client/command.ts";
import type { Config } from "../../languages/config/index.ts";
import { DagMistake, type DagReading, readDag, shapeOf } from "../../languages/dag/index.ts";
import { includeHost, loadConfig } from "../../os/config.ts";

interface Finding {
  readonly mistake: UserError;
  readonly file?: string;
}

export const command = defineCommand({
  summary: "Find the mistakes in DAG files, with no pool",
  operands: "FILE...",
  details:
    "It follows includes and splices. It reads no submit files or sub-DAGs, which a node may yet write. " +
    "It exits 1 if it finds a mistake, and 2 if it cannot check. Options may be in any letter case.",
  ignoresCase: true,
  errorStatus: 2,
  options: {
    json: { help: "Print the mistakes and the statistics as JSON" },
    statistics: { help: "Print the numbers of nodes and arcs, and the graph's height and width", shortest: 4 },
    usedagdir: { help: "Find what a DAG file names in that file's folder", shortest: 3 },
    allowillegalchars: { help: "Allow + in the names of nodes", shortest: 5 },
    joinnodes: { help: "Count a line with several parents and children as one more node; the default", shortest: 4 },
    nojoinnodes: { help: "Count it as an arc for each pair", shortest: 6 },
  },
  run(args) {
    if (args.operands.length === 0) throw usageError("name a DAG file", "for example: condor_dag_checker flow.dag");
    if (args.has("json") && args.has("statistics"))
      throw usageError("-json and -statistics exclude each other", "use -json, which has the statistics too");
    const config = loadConfig({ subsystem: "DAGMAN" });
    const results = args.operands.map((file) => check(file, args, config));
    if (args.has("json")) print(`${JSON.stringify(results.map(asJson), undefined, 2)}\n`);
    else for (const result of results) (args.has("statistics") ? printStatistics : printFindings)(result);
    return results.some(({ findings }) => findings.length > 0) ? 1 : 0;
  },
});

interface Result {
  readonly file: string;
  readonly reading: DagReading;
  readonly findings: readonly Finding[];
  readonly statistics: Readonly<Record<string, unknown>>;
}

function check(file: string, args: Arguments, config: Config): Result {
  const findings: Finding[] = [];
  const reading = readDag(
    {
      files: [file],
      usesDagFolder: args.has("usedagdir"),
      allowsAnyName: args.has("allowillegalchars") || config.boolean("DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS"),
      onMistake: (mistake, source) => void findings.push({ mistake, file: source }),
    },
    includeHost,
  );
  const own = reading.dag.config;
  if (own && !existsSync(own.file)) {
    const problem = `the DAG's configuration file ${own.file} does not exist`;
    const complaint = { code: "no-dag-config", problem, cure: "check its name", at: own.at };
    const reason = `Configuration file ${resolve(own.file)} does not exist`;
    findings.push({ mistake: new DagMistake(complaint, "CONFIG", reason), file: own.at.file });
  }
  const usesJoins = args.given.findLast(({ name }) => name.endsWith("joinnodes"))?.name !== "nojoinnodes";
  return { file, reading, findings, statistics: statisticsOf(reading, usesJoins) };
}

/** As in HTCondor, a count of 0 is left out, except for the total. */
function statisticsOf({ dag, spliceCount }: DagReading, usesJoins: boolean): Result["statistics"] {
  const { joins, arcs, widths, cycle } = shapeOf(dag, usesJoins);
  const workers = dag.nodes.filter(({ role }) => role === "worker");
  const subdags = workers.filter(({ work }) => work.kind === "subdag").length;
  const optional = {
    NumNodes: workers.length - subdags,
    NumSubDAGs: subdags,
    NumServiceNodes: dag.nodes.filter(({ role }) => role === "service").length,
    NumJoinNodes: joins,
    NumSplices: spliceCount,
    NumArcs: arcs,
    FinalNode: dag.final?.name,
    ProvisionerNode: dag.provisioner?.name,
    IsCyclic: cycle !== undefined,
    DetectedCycle: cycle,
    GraphHeight: widths.length,
    GraphWidth: widths.reduce((most, width) => Math.max(most, width), 0),
    WidthByDepth: widths.length > 0 && widths,
  };
  const present = Object.entries(optional).filter(([, value]) => value);
  return { TotalNodes: dag.nodes.length + joins, ...Object.fromEntries(present) };
}

function asJson({ file, findings, statistics }: Result): object {
  const errors = findings.flatMap(({ mistake, file: source = file }) => {
    const known = mistake instanceof DagMistake ? mistake : undefined;
    // The statistics tell of a cycle among the nodes.
    if (mistake.code === "dag-cycle" && !known) return [];
    const { problem, at } = mistake.complaint;
    const DagCommand = known?.command?.replaceAll("-", "_");
    return { Reason: known?.reason ?? problem, SourceFile: source, SourceLine: at?.line ?? 0, DagCommand };
  });
  return { DagFile: file, ...statistics, ...(errors.length > 0 && { NumErrors: errors.length, Errors: errors }) };
}

function printStatistics({ file, statistics, findings }: Result): void {
  const lines = Object.entries(statistics).map(
    ([name, value]) => `${name} = ${Array.isArray(value) ? `{ ${value.join()} }` : JSON.stringify(value)}\n`,
  );
  print(`=== ${file} statistics ===\n${lines.join("")}\n`);
  for (const { mistake } of findings) printError(`ERROR: ${mistake.message}\n`);
}

function printFindings({ file, reading, findings }: Result): void {
  for (const warning of reading.dag.warnings)
    if (warning.code !== "empty-dag" || findings.length === 0) printError(`WARNING: ${describeError(warning)}\n`);
  if (findings.length === 0) return;
  const lines = findings.map(({ mistake }) => `\t* ${mistake.message.replaceAll("\n", "\n\t")}\n`);
  print(`Detected ${findings.length} issue${findings.length > 1 ? "s" : ""} in ${file}:\n${lines.join("")}\n`);
}
