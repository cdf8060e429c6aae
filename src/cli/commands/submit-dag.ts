import { describeError } from "../../base/errors.ts";
import { defineCommand, print, printError } from "../../client/command.ts";
import { type Connection, connectToQueue } from "../../client/connection.ts";
import { prepareSubmission } from "../../client/submission.ts";
import { DAG_OPTIONS, refuseConflicts } from "../../dagman/options.ts";
import { prepareDag } from "../../dagman/prepare-dag.ts";
import type { RunFiles } from "../../dagman/run-files.ts";
import type { Config } from "../../languages/config/index.ts";
import { loadConfig } from "../../os/config.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { submitClusters } from "../../protocol/submit-clusters.ts";
import { progressLine, totalsReport } from "../submit/reports.ts";

const RULE = "-".repeat(71);
const ONLY_HERE = "a DAG runs where its files are; submit on that access point";

export const command = defineCommand({
  summary: "Check a DAG, and queue the job that runs it",
  operands: "FILE...",
  details:
    "Several files run as one DAG. If an earlier run has left a rescue file, only the unfinished nodes run. " +
    "Options may be in any letter case.",
  ignoresCase: true,
  options: {
    no_submit: { help: "Only check the DAG and write its .condor.sub file", shortest: 4 },
    append: { help: "Add this line to the .condor.sub file", values: ["LINE"], shortest: 1 },
    insert_sub_file: { help: "Add this file's lines to the .condor.sub file", values: ["FILE"], shortest: 8 },
    "batch-name": {
      help: "Group the DAG's jobs under this name in condor_q",
      values: ["NAME"],
      shortest: 3,
      aliases: { batch_name: 6 },
    },
    "batch-id": { help: "Set the JobBatchId attribute of the DAG's jobs", values: ["ID"], shortest: 7 },
    notify_summary: {
      help: "Send one mail when the DAG ends, one when it first has a held job, and none for its nodes",
    },
    notify_user: { help: "Send the mail about the DAG to these addresses", values: ["ADDRESS,..."] },
    notify_webhook: { help: "Call this URL when the DAG ends, and when it first has a held job", values: ["URL"] },
    version: { help: "Print the version", shortest: 4 },
    ...DAG_OPTIONS,
    remote: { help: ONLY_HERE, shortest: 1, unsupported: true },
    "schedd-daemon-ad-file": { help: ONLY_HERE, shortest: 8, aliases: { "schedd-address-file": 8 }, unsupported: true },
  },
  async run(args) {
    refuseConflicts(args);
    const config = loadConfig({ subsystem: "SUBMIT" });
    // Without a pool, no file is left behind to stand in the way of the next try.
    const queue = args.has("no_submit") || args.operands.length === 0 ? undefined : await connectToQueue(config);
    const { files, rescue, warnings } = prepareDag({
      dagFiles: args.operands,
      args,
      config: config.forSubsystem("DAGMAN"),
    });
    if (rescue > 0) print(`Running rescue DAG ${rescue}\n`);
    print(`\n${RULE}\n${filesText(files)}\n`);
    const more = queue ? await submit(queue, config, files.submit) : [];
    if (!queue)
      print(
        `-no_submit given, not submitting DAG to HTCondor.  You can do this with:\n"condor_submit ${files.submit}"\n`,
      );
    print(`${RULE}\n`);
    for (const warning of [...warnings.map(describeError), ...more]) printError(`WARNING: ${warning}\n`);
    return 0;
  },
});

async function submit(queue: Connection<QueueRequest>, config: Config, file: string): Promise<string[]> {
  const reserve = async (): Promise<number> => (await queue.call({ kind: "reserveCluster" })).cluster;
  const { clusters, warnings } = await prepareSubmission({ from: { file } }, config, reserve);
  const poolWarnings = await submitClusters(queue, clusters);
  print(progressLine("Submitting job(s)", clusters) + totalsReport("submitted", clusters));
  return [...warnings.map(describeError), ...poolWarnings];
}

function filesText(files: RunFiles): string {
  const rows = {
    "File for submitting this DAG to HTCondor": files.submit,
    "Log of DAGMan debugging messages": files.report,
    "Log of HTCondor library output": files.output,
    "Log of HTCondor library error messages": files.error,
    "Log of the life of condor_dagman itself": files.log,
  };
  return Object.entries(rows)
    .map(([what, file]) => `${what.padEnd(51)}: ${file}\n`)
    .join("");
}
