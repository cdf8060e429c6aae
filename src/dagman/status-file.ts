// The node status file, with HTCondor's comments, since scripts search those for the names of the states.
import { secondsOf } from "../base/clock.ts";
import { printValue } from "../languages/classad/index.ts";
import type { DagRun } from "./own-job.ts";
import { DagStatus, type NodeState, type Stage } from "./workflow/events.ts";

/** In the order of their numbers. */
const NAMES: Readonly<Record<Stage, string>> = {
  unready: "STATUS_NOT_READY",
  ready: "STATUS_READY",
  pre: "STATUS_PRERUN",
  queued: "STATUS_SUBMITTED",
  post: "STATUS_POSTRUN",
  done: "STATUS_DONE",
  failed: "STATUS_ERROR",
  futile: "STATUS_FUTILE",
};
const STAGES = Object.keys(NAMES);
const STOPS: Readonly<Partial<Record<DagStatus, string>>> = {
  [DagStatus.aborted]: "aborted",
  [DagStatus.removed]: "removed",
};

type Line = readonly [name: string, value: string | number, comment?: string];

/** Without a gap, no update will follow. */
export function statusText(run: DagRun, gapSeconds: number | undefined): string {
  const { workflow, jobs, dagFiles, host } = run;
  const states = workflow.states.filter(({ node }) => node.role !== "service");
  const count = (stage: Stage): number => states.filter((state) => shownStage(state) === stage).length;
  const now = secondsOf(host.clock.nowMs());
  const stage = gapSeconds === undefined ? (workflow.exitStatus === 0 ? "done" : "failed") : "queued";
  const stop = STOPS[workflow.status];
  const note = { queued: stop ?? "", done: "success", failed: stop ?? "failed" }[stage];
  const whole: Line[] = [
    ["Type", '"DagStatus"'],
    ["DagFiles", `{\n${dagFiles.map((file) => `    ${printValue(file)}`).join(",\n")}\n  }`],
    timeLine("Timestamp", now),
    ["DagStatus", STAGES.indexOf(stage), `"${NAMES[stage]} (${note})"`],
    ["NodesTotal", states.length],
    ["NodesDone", count("done")],
    ["NodesPre", count("pre")],
    ["NodesQueued", count("queued")],
    ["NodesPost", count("post")],
    ["NodesReady", count("ready")],
    ["NodesUnready", count("unready")],
    ["NodesFutile", count("futile")],
    ["NodesFailed", count("failed")],
    ["JobProcsHeld", jobs.counts.held],
    ["JobProcsIdle", jobs.counts.idle + jobs.counts.held, "includes held"],
  ];
  const end: Line[] = [
    ["Type", '"StatusEnd"'],
    timeLine("EndTime", now),
    gapSeconds === undefined ? ["NextUpdate", 0, '"none"'] : timeLine("NextUpdate", now + gapSeconds),
  ];
  return [adText(whole), ...states.map((state) => adText(nodeLines(run, state))), adText(end)].join("");
}

function nodeLines({ jobs }: DagRun, state: NodeState): Line[] {
  const { queued, held, running } = jobs.tallyOf(state.node);
  const stage = shownStage(state);
  return [
    ["Type", '"NodeStatus"'],
    ["Node", printValue(state.node.name)],
    ["NodeStatus", STAGES.indexOf(stage), `"${NAMES[stage]}"`],
    ["StatusDetails", printValue(detailsOf(state, running > 0))],
    ["RetryCount", state.retry],
    ["JobProcsQueued", queued],
    ["JobProcsHeld", held],
  ];
}

/** A node that was cut short counts as failed here. */
function shownStage({ stage, stoppedAt }: NodeState): Stage {
  if (stoppedAt === undefined) return stage;
  return stoppedAt === "ready" ? "ready" : "failed";
}

function detailsOf({ node, stage, stoppedAt, failure }: NodeState, isRunning: boolean): string {
  if (stoppedAt && stoppedAt !== "ready") return `Was ${NAMES[stoppedAt]}`;
  if (stage === "queued") return isRunning ? "not_idle" : "idle";
  if (stage === "futile") return "Had an ancestor node fail";
  if (stage === "failed") return failure?.cause ?? "";
  return node.isDone ? "User defined as DONE" : "";
}

/** The comment is as C's `ctime` writes it. */
function timeLine(name: string, seconds: number): Line {
  const [weekday, month, day = "", year, time] = new Date(1000 * seconds).toString().split(" ");
  return [name, seconds, `"${weekday} ${month} ${day.replace(/^0/, " ")} ${time} ${year}"`];
}

function adText(lines: readonly Line[]): string {
  const texts = lines.map(([name, value, comment]) => `  ${name} = ${value};${comment ? ` /* ${comment} */` : ""}\n`);
  return `[\n${texts.join("")}]\n`;
}
