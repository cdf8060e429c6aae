import { resolve } from "node:path";
import type { DagNode, DotRequest } from "../languages/dag/index.ts";
import { decodeUserText } from "../languages/text.ts";
import type { Halts } from "./halts.ts";
import { type DagRun, publishProgress } from "./own-job.ts";
import { orWarn } from "./results.ts";
import { statusText } from "./status-file.ts";
import { DagStatus, type Stage } from "./workflow/events.ts";

const MIN_GAP_MS = 1000;
/** A large DAG's snapshots get no more than this share of the time. */
const MAX_SHARE = 0.05;

/** Says how far the DAG is: in its report, its job's ad and its snapshot files. */
export class ProgressNotes {
  readonly #snapshots: Snapshots;
  #hasChanged = true;
  #isFirst = true;
  #dueAtMs = 0;

  constructor(
    private readonly run: DagRun,
    private readonly halts: Halts,
  ) {
    this.#snapshots = new Snapshots(run);
  }

  changed(): void {
    this.#hasChanged = true;
  }

  async update(): Promise<void> {
    const { workflow, jobs, report, host } = this.run;
    const startMs = host.clock.monotonicMs();
    if (startMs < this.#dueAtMs) return;
    const [hasChanged, isFirst] = [this.#hasChanged, this.#isFirst];
    [this.#hasChanged, this.#isFirst] = [false, false];
    this.#snapshots.update(hasChanged);
    if (hasChanged) {
      this.#dueAtMs = startMs + Math.max(MIN_GAP_MS, (host.clock.monotonicMs() - startMs) / MAX_SHARE);
      const status = this.halts.pace === "halted" ? DagStatus.halted : workflow.status;
      report.progress(workflow, status, jobs.counts.held);
      await publishProgress(this.run, status, isFirst);
    }
  }

  async finish(): Promise<void> {
    const { workflow, jobs, report } = this.run;
    this.#snapshots.update(true, true);
    report.progress(workflow, workflow.status, jobs.counts.held);
    await publishProgress(this.run, workflow.status, this.#isFirst);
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
    this.#write(statusFile.file, () => statusText(this.run, isLast ? undefined : statusFile.minGapSeconds));
  }

  #write(file: string, text: () => string): void {
    orWarn(this.run, () => this.run.files.replace(resolve(this.run.folder, file), text()));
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
}
