import { type Arguments, usageError } from "../../client/arguments.ts";
import type { Submission } from "../../client/prepare.ts";

const ASSIGNMENT = /^\s*\+?[\w.]+\s*=/;
const QUEUE_LINE = /^\s*queue(?:\s+(?![\s=])|$)/i;

/** The description that the operands and options of `condor_submit` add up to. */
export function submissionOf(args: Arguments): Submission {
  const valuesOf = (option: string): string[] => args.all(option).map(({ values }) => values.join(" "));
  const appended = valuesOf("append");
  const queues = [...valuesOf("queue"), ...appended.filter(isQueueLine).map((line) => line.replace(QUEUE_LINE, ""))];
  if (valuesOf("queue").includes("")) throw usageError("-queue must be followed by what to queue, such as a number");
  if (queues.length > 1) throw usageError("only one queue statement may be given on the command line");
  const [file, otherFile] = submitFilesOf(args);
  if (otherFile !== undefined) throw usageError(`two submit files were given: ${file} and ${otherFile}`);
  return {
    from: file === undefined && queues.length > 0 ? { text: "", name: "command line" } : { file: file ?? "-" },
    prepended: [...(args.has("factory") ? ["max_materialize = 0"] : []), ...args.operands.filter(isAssignment)],
    appended: [
      ...appended.filter((line) => !isQueueLine(line)),
      ...valuesOf("batch-name").map((name) => `MY.JobBatchName = ${quoted(name)}`),
      ...valuesOf("batch-id").map((id) => `MY.JobBatchId = ${quoted(id)}`),
    ],
    queue: queues[0],
    maxJobs: args.integer("maxjobs"),
    singleCluster: args.has("single-cluster"),
    fileChecks: args.has("disable") ? "skip" : undefined,
    allowCrlfScript: args.has("allow-crlf-script"),
  };
}

export function submitFilesOf(args: Arguments): string[] {
  return [...args.all("file").flatMap(({ values }) => values), ...args.operands.filter((word) => !isAssignment(word))];
}

function quoted(name: string): string {
  return /^".*"$/.test(name) ? name : `"${name.replaceAll('"', '\\"')}"`;
}

function isAssignment(word: string): boolean {
  return ASSIGNMENT.test(word);
}

function isQueueLine(line: string): boolean {
  return QUEUE_LINE.test(line);
}
