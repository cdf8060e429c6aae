import { resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import { printValue } from "../languages/classad/index.ts";
import type { DagNode, DotRequest } from "../languages/dag/index.ts";
import { decodeUserText } from "../languages/text.ts";
import { type DagRun, publishProgress } from "./own-job.ts";
import type { Stage } from "./workflow/events.ts";

const MIN_GAP_MS = 1000;
const THROTTLE_CHECK_MS = 10_000;
/** A large DAG's snapshots get no more than this share of the time. */
const MAX_SHARE = 0.05;

/** Says how far the DAG is: in its report, its job's ad and its snapshot files. */
export class ProgressNotes {
  readonly #snapshots: Snapshots;
  #hasChanged = true;
  #isFirst = true;
  #dueAtMs = 0;
  #checkedAtMs = 0;

  constructor(private readonly run: DagRun) {
    this.#snapshots = new Snapshots(run);
  }

  changed(): void {
    this.#hasChanged = true;
  }

  async update(): Promise<void> {
    const { workflow, jobs, report, ownJob, settings, host } = this.run;
    const startMs = host.clock.monotonicMs();
    if (startMs < this.#dueAtMs) return;
    const [hasChanged, isFirst] = [this.#hasChanged, this.#isFirst];
    [this.#hasChanged, this.#isFirst] = [false, false];
    this.#snapshots.update(hasChanged);
    if (hasChanged) {
      this.#dueAtMs = startMs + Math.max(MIN_GAP_MS, (host.clock.monotonicMs() - startMs) / MAX_SHARE);
      report.progress(workflow, jobs.counts.held);
      await publishProgress(this.run, isFirst);
    }
    if (isFirst) this.#checkedAtMs = startMs;
    if (isFirst || (!hasChanged && startMs - this.#checkedAtMs < THROTTLE_CHECK_MS)) return;
    this.#checkedAtMs = startMs;
    await ownJob?.refreshThrottles(settings.throttles);
  }

  async finish(): Promise<void> {
    const { workflow, jobs, report } = this.run;
    this.#snapshots.update(true, true);
    report.progress(workflow, jobs.counts.held);
    await publishProgress(this.run, this.#isFirst);
  }
}

const DOT_LOOKS: Readonly<Record<Stage, readonly [label: string, style: string]>> = {
  unready: ["I", "shape=ellipse"],
  ready: ["I", "shape=ellipse"],
  pre: ["Pre", "shape=ellipse style=dotted"],
  queued: ["R", "shape=ellipse peripheries=2"],
  post: ["Post", "shape=ellipse style=dotted"],
  done: ["Done", "shape=ellipse style=bold"],
  failed: ["E", "shape=box"],
  futile: ["Futile", "shape=ellipse style=dashed"],
};
/** A dependency with more pairs than this is drawn through one point. */
const MAX_DRAWN_PAIRS = 100;
/** `NodeStatus` is the index. */
const STATUS_CODES: readonly Stage[] = ["unready", "ready", "pre", "queued", "post", "done", "failed", "futile"];

/** The files that show the whole DAG at one moment: its DOT graph and its node status file. */
class Snapshots {
  #dots = 0;
  #statusWrittenMs = Number.NEGATIVE_INFINITY;
  #isStatusStale = true;

  constructor(private readonly run: DagRun) {}

  /** The DAG does not depend on these, so one that cannot be written gets only a warning. */
  update(hasChanged: boolean, isLast = false): void {
    const { dot, statusFile } = this.run.workflow.dag;
    this.#isStatusStale ||= hasChanged || statusFile?.always === true;
    if (dot && (this.#dots === 0 || (dot.updates && hasChanged)))
      this.#write(this.#nextDotFile(dot), () => this.#dotText(dot));
    const nowMs = this.run.host.clock.monotonicMs();
    const isDue = statusFile && this.#isStatusStale && nowMs - this.#statusWrittenMs >= 1000 * statusFile.minGapSeconds;
    if (!statusFile || !(isDue || isLast)) return;
    [this.#statusWrittenMs, this.#isStatusStale] = [nowMs, false];
    this.#write(statusFile.file, () => this.#statusText(isLast ? undefined : statusFile.minGapSeconds));
  }

  #write(file: string, text: () => string): void {
    try {
      this.run.files.replace(resolve(this.run.folder, file), text());
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.run.report.warn(error.complaint);
    }
  }

  #nextDotFile({ file, overwrites }: DotRequest): string {
    while (!overwrites && this.run.host.fs.existsSync(resolve(this.run.folder, `${file}.${this.#dots}`))) this.#dots++;
    const number = this.#dots++;
    return overwrites ? file : `${file}.${number}`;
  }

  #dotText({ headerFile }: DotRequest): string {
    const { states, dag } = this.run.workflow;
    const header =
      headerFile === undefined ? Buffer.alloc(0) : this.run.host.includes.read(resolve(this.run.folder, headerFile));
    if (!header)
      this.run.report.warn({ code: "missing-include", problem: `the DOT header ${headerFile} does not exist` });
    const idOf = ({ name }: DagNode): string => JSON.stringify(name);
    const nodes = states.map(({ node, stage }) => {
      const [label, style] = DOT_LOOKS[stage];
      return `${idOf(node)} [${style} label=${JSON.stringify(`${node.name} (${label})`)}]`;
    });
    const edges = dag.dependencies.flatMap(({ parents, children }, index) => {
      const [from, to] = [parents.map(idOf), children.map(idOf)];
      if (from.length * to.length <= Math.max(MAX_DRAWN_PAIRS, from.length + to.length))
        return from.flatMap((parent) => to.map((child) => `${parent} -> ${child}`));
      const join = `"join ${index}"`;
      return [
        `${join} [shape=point]`,
        ...from.map((parent) => `${parent} -> ${join}`),
        ...to.map((child) => `${join} -> ${child}`),
      ];
    });
    const lines = [
      `label="DAG status at ${new Date(this.run.host.clock.nowMs()).toISOString()}"`,
      ...nodes,
      ...edges,
    ].map((line) => `    ${line};\n`);
    return `digraph DAG {\n${header ? decodeUserText(header, headerFile ?? "") : ""}\n${lines.join("")}}\n`;
  }

  /** Without a gap, no update will follow. */
  #statusText(gapSeconds: number | undefined): string {
    const { workflow, jobs, dagFiles } = this.run;
    const { counts, states, exitStatus } = workflow;
    const now = Math.floor(this.run.host.clock.nowMs() / 1000);
    const whole = {
      Type: '"DagStatus"',
      DagFiles: `{ ${dagFiles.map((file) => printValue(file)).join(", ")} }`,
      Timestamp: now,
      DagStatus: STATUS_CODES.indexOf(gapSeconds === undefined ? (exitStatus === 0 ? "done" : "failed") : "queued"),
      NodesTotal: states.length,
      ...Object.fromEntries(
        STATUS_CODES.map((stage) => [`Nodes${stage.replace(/./, (first) => first.toUpperCase())}`, counts[stage]]),
      ),
      JobProcsHeld: jobs.counts.held,
      JobProcsIdle: jobs.counts.idle + jobs.counts.held,
    };
    const nodes = states.map(({ node, stage, failure, retry }) => {
      const { queued, held } = jobs.tallyOf(node);
      return {
        Type: '"NodeStatus"',
        Node: printValue(node.name),
        NodeStatus: STATUS_CODES.indexOf(stage),
        StatusDetails: printValue(failure?.cause ?? ""),
        RetryCount: retry,
        JobProcsQueued: queued,
        JobProcsHeld: held,
      };
    });
    const end = { Type: '"StatusEnd"', EndTime: now, NextUpdate: gapSeconds === undefined ? 0 : now + gapSeconds };
    return [whole, ...nodes, end].map(adText).join("");
  }
}

function adText(attributes: Readonly<Record<string, string | number>>): string {
  return `[\n${Object.entries(attributes)
    .map(([name, value]) => `  ${name} = ${value};\n`)
    .join("")}]\n`;
}
