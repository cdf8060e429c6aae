import { resolve } from "node:path";
import { secondsOf } from "../base/clock.ts";
import { attempt, unlessMistaken } from "../base/errors.ts";
import type { DagNode, ScriptKind } from "../languages/dag/index.ts";
import type { DagHost } from "./host.ts";
import { EVENT_NAMES } from "./report.ts";
import { writing } from "./run-files.ts";
import { NO_EXIT, type NodeState, type Result } from "./workflow/events.ts";
import type { JobEvent } from "./workflow/node-jobs.ts";

/** One try of a node. */
interface Try {
  readonly retry: number;
  readonly sequence: number;
  readonly tag: string;
}

const NODE_LINE = /^\d+ (\S+) (\S+ \S+) \S+ - (\d+)$/gm;

/** The file that `JOBSTATE_LOG` names: a line for each event of each node, which later runs add to. */
export class JobStateLog {
  readonly #descriptor: number;
  readonly #tries = new Map<DagNode, Try>();
  /** After a recovery: each node's latest sequence number, and how often each event stands under it. */
  readonly #earlier = new Map<string, { sequence: number; events: Map<string, number> }>();
  #lastSequence = 0;

  constructor(
    file: string,
    private readonly folder: string,
    private readonly host: DagHost,
    /** The nodes whose try an earlier process may have begun. */
    resumed: readonly Readonly<NodeState>[],
  ) {
    const path = resolve(folder, file);
    this.#descriptor = writing(path, () => host.fs.openSync(path, "a"));
    const text = writing(path, () => host.fs.readFileSync(path).toString());
    if (text !== "" && !text.endsWith("\n")) this.#append("\n");
    const names = new Set(resumed.map(({ node }) => node.name));
    for (const [, name = "", event = "", number] of text.matchAll(NODE_LINE)) {
      const sequence = Number(number);
      this.#lastSequence = Math.max(this.#lastSequence, sequence);
      if (!names.has(name)) continue;
      if (this.#earlier.get(name)?.sequence !== sequence) this.#earlier.set(name, { sequence, events: new Map() });
      const events = this.#earlier.get(name)?.events;
      events?.set(event, (events.get(event) ?? 0) + 1);
    }
    for (const { node, retry, stage, jobs } of resumed) {
      const earlier = this.#earlier.get(node.name);
      const seen = [...(earlier?.events.keys() ?? [])];
      const hasFailed = seen.some((event) => /^(\w+_SCRIPT|SUBMIT|JOB)_FAILURE /.test(event));
      const hasJobs = seen.some((event) => event.startsWith("SUBMIT "));
      // Those lines may be of a try that is over.
      const isOver =
        !jobs &&
        (hasFailed || (hasJobs && stage !== "queued") || seen.some((event) => event.startsWith("JOB_SUCCESS")));
      if (earlier && !isOver) this.#tries.set(node, { retry, sequence: earlier.sequence, tag: this.#tagOf(node) });
    }
  }

  /** Such as `DAGMAN_STARTED 12.0`. */
  internal(event: string): void {
    this.#write(`INTERNAL *** ${event} ***`);
  }

  /** The nodes' log is read again after a recovery, and what was written before is passed over. */
  jobEvent(state: Readonly<NodeState>, { kind, cluster, proc }: JobEvent): void {
    if (!EVENT_NAMES[kind]) return;
    const event = `${EVENT_NAMES[kind]} ${cluster}.${proc}`;
    const events = this.#earlier.get(state.node.name)?.events;
    const written = cluster > 0 ? (events?.get(event) ?? 0) : 0;
    if (written > 0) events?.set(event, written - 1);
    else this.#add(state, event);
  }

  jobsEnded(state: Readonly<NodeState>, { value }: Result): void {
    if (value === NO_EXIT.submitFailed) this.#add(state, "SUBMIT_FAILURE -");
    else this.#add(state, `${value === 0 ? "JOB_SUCCESS" : "JOB_FAILURE"} ${value}`);
  }

  scriptStarted(state: Readonly<NodeState>, kind: ScriptKind): void {
    if (kind !== "HOLD") this.#add(state, `${kind}_SCRIPT_STARTED ${jobOf(state)}`);
  }

  scriptEnded(state: Readonly<NodeState>, kind: ScriptKind, { value }: Result): void {
    if (kind === "POST") this.#add(state, `POST_SCRIPT_TERMINATED ${jobOf(state)}`);
    if (kind !== "HOLD") this.#add(state, `${kind}_SCRIPT_${value === 0 ? "SUCCESS" : "FAILURE"} ${jobOf(state)}`);
  }

  #add({ node, retry }: Readonly<NodeState>, event: string): void {
    const known = this.#tries.get(node);
    const current = known?.retry === retry ? known : { retry, sequence: ++this.#lastSequence, tag: this.#tagOf(node) };
    this.#tries.set(node, current);
    this.#write(`${node.name} ${event} ${current.tag} - ${current.sequence}`);
  }

  #write(line: string): void {
    this.#append(`${secondsOf(this.host.clock.nowMs())} ${line}\n`);
  }

  /** The DAG goes on while there is no room for it. */
  #append(text: string): void {
    attempt(() => this.host.fs.writeFileSync(this.#descriptor, text));
  }

  /** A PRE script's lines need the tag before the description can be expanded, so it is taken as written. */
  #tagOf({ work, folder }: DagNode): string {
    const read = (file: string): Uint8Array | undefined => this.host.includes.read(resolve(this.folder, folder, file));
    const bytes = work.kind === "file" ? unlessMistaken(() => read(work.file)) : undefined;
    const text = work.kind === "inline" ? work.text : Buffer.from(bytes ?? []).toString();
    const keyOf = (name: string): string => name.toLowerCase().replace(/^my\./, "+");
    const lines = text.matchAll(/^[ \t]*([+\w.]+)[ \t]*=[ \t]*"?([^"\s]*)/gm);
    const values = new Map(Array.from(lines, ([, name = "", value]) => [keyOf(name), value]));
    return values.get(keyOf(values.get("+job_tag_name") ?? "+pegasus_site")) || "-";
  }
}

function jobOf({ jobs }: Readonly<NodeState>): string {
  return jobs?.cluster === undefined ? "-" : `${jobs.cluster}.0`;
}
