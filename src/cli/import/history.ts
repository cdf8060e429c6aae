// A history file has a line for each attribute of a job, and then a banner. A million jobs are a hundred million lines,
// so each job is compared with the last one that has the same attributes, and only the lines that differ are parsed and sent.
import { createHash } from "node:crypto";
import { invariant, UserError } from "../../base/errors.ts";
import { type IdSpan, newIdOf } from "../../core/queue/imported-ids.ts";
import { type AdRecord, type Field, intern } from "../../languages/classad/index.ts";
import { piecesOf } from "../../os/htcondor-spool.ts";
import type { PackedJob, RequestOf } from "../../protocol/requests.ts";
import { ATTRIBUTE_NAME, type Damage, fieldIn, isLeftOut } from "./logs.ts";
import { ownerOf, RENUMBERED, renumbered, scheddOf } from "./queue.ts";

export interface HistoryFile {
  readonly path: string;
  /** The digest of its first job, by which it is known after a rotation has renamed it. */
  readonly name: string;
  readonly jobs: number;
}

export interface HistorySurvey {
  readonly files: readonly HistoryFile[];
  readonly clusters: Set<number>;
  readonly schedd?: string;
  /** Of the jobs that were asked about, those that have ended, each as `CLUSTER.PROC QDATE`. */
  readonly ended: ReadonlySet<string>;
}

/** A file's jobs from the `from`th, and before the `to`th. */
export interface HistoryPart extends Pick<RequestOf<"importHistory">, "from" | "to" | "isLast" | "layouts"> {
  readonly jobs: PackedJob[];
  readonly damage?: Damage;
}

/** A job's lines, which are followed by its banner unless the file is cut short. */
interface Entry {
  readonly bytes: Buffer;
  readonly banner?: string;
}

const NEWLINE = 10;
const MAX_JOBS_PER_PART = 4000;
const MAX_BYTES_PER_PART = 4 * 2 ** 20;
const MAX_CLUSTER_DIGITS = 10;
const ID = /(?:^|[ \n])ClusterId = (\d+)\b/;
const PROC = /(?:^|[ \n])ProcId = (\d+)\b/;
const ASSIGNMENT = /^(\S+?) *= */;

/** What the jobs of a cluster mostly have in common. It becomes their template. */
const SHARED = new Set(
  `AccountingGroup AcctGroup AcctGroupUser ClusterId Cmd CondorPlatform CondorVersion ContainerImage DAGManJobId
   DAGManNodesLog DAGManNodesMask DAGNodeName DAGParentNodeNames DockerImage Env Environment ExecutableSize
   ExecutableSize_RAW FileSystemDomain HTCondorClusterId In Iwd JobBatchId JobBatchName JobLeaseDuration JobMaterializeLimit
   JobMaterializeMaxIdle JobNotification JobPrio JobSubmitFile JobSubmitMethod JobUniverse LeaveJobInQueue MaxHosts MinHosts
   MyType OnExitHold OnExitRemove Owner PeriodicHold PeriodicRelease PeriodicRemove QDate Rank RequestCpus RequestDisk
   RequestMemory Requirements ShouldTransferFiles StreamErr StreamOut TargetType TotalSubmitProcs TransferErr TransferIn
   TransferInput TransferOut TransferOutput User UserLog WhenToTransferOutput
   CommittedSuspensionTime CumulativeSuspensionTime CurrentHosts ExitStatus LastSuspensionTime NumCkpts NumCkpts_RAW
   NumRestarts NumSystemHolds TotalSuspensions TransferInputSizeMB`.split(/\s+/),
);

function* entriesIn(path: string): Generator<Entry> {
  let rest: Buffer | undefined;
  for (const piece of piecesOf(path)) {
    let start = 0;
    for (let at = piece.indexOf("***"); at >= 0; at = piece.indexOf("***", at + 1)) {
      const end = at === 0 || piece[at - 1] === NEWLINE ? piece.indexOf(NEWLINE, at) : -1;
      if (end < 0) continue;
      const bytes = rest ? Buffer.concat([rest, piece.subarray(start, at)]) : piece.subarray(start, at);
      yield { bytes, banner: piece.toString("latin1", at, end) };
      [rest, start, at] = [undefined, end + 1, end];
    }
    if (start < piece.length) rest = Buffer.concat([rest ?? Buffer.alloc(0), piece.subarray(start)]);
  }
  if (rest?.toString("latin1").trim()) yield { bytes: rest };
}

/** A quick first reading, for the ids that need a place. */
export function surveyHistory(paths: readonly string[], isQueued: (cluster: number) => boolean): HistorySurvey {
  const [clusters, ended] = [new Set<number>(), new Set<string>()];
  let schedd: string | undefined;
  const files = paths.map((path) => {
    let [name, jobs] = ["", 0];
    for (const { bytes, banner } of entriesIn(path)) {
      if (banner === undefined) break;
      const find = (pattern: RegExp): string | undefined =>
        (pattern.exec(banner) ?? pattern.exec(bytes.toString("latin1")))?.[1];
      if (jobs++ === 0) {
        name = createHash("sha256").update(bytes).digest("base64url").slice(0, 22);
        schedd = scheddOf(find(/^GlobalJobId = "(.*)"/m)) ?? schedd;
      }
      const digits = find(ID) ?? "";
      if (digits === "" || digits.length > MAX_CLUSTER_DIGITS || Number(digits) >= 2 ** 31) continue;
      clusters.add(Number(digits));
      if (isQueued(Number(digits))) ended.add(`${digits}.${find(PROC)} ${find(/^QDate = (\d+)/m)}`);
    }
    return { path, name, jobs };
  });
  return { files, clusters, schedd, ended };
}

/** Reads a file after its first `done` jobs, up to any damage. There is always a last part, which may be empty. */
export function* partsOf(path: string, done: number, ids: readonly IdSpan[]): Generator<HistoryPart> {
  let [packer, from, to] = [new Packer(ids), done, 0];
  for (const { bytes, banner } of entriesIn(path)) {
    if (to >= done || banner === undefined) {
      const fault = banner === undefined ? TRUNCATED : packer.add(bytes);
      if (fault) {
        const damage = { ...fault, file: path, line: linesBefore(path, to) + fault.line };
        return yield { from, to: Math.max(from, to), ...packer.packed, isLast: true, damage };
      }
    }
    to++;
    if (!packer.isFull) continue;
    yield { from, to, ...packer.packed, isLast: false };
    [packer, from] = [new Packer(ids), to];
  }
  yield { from, to: Math.max(from, to), ...packer.packed, isLast: true };
}

function linesBefore(path: string, jobs: number): number {
  let [lines, left] = [0, jobs];
  for (const { bytes } of entriesIn(path)) {
    if (left-- === 0) break;
    lines++;
    for (let at = bytes.indexOf(NEWLINE); at >= 0; at = bytes.indexOf(NEWLINE, at + 1)) lines++;
  }
  return lines;
}

/** `line` counts from the job's first. */
type Fault = Omit<Damage, "file">;

const TRUNCATED: Fault = {
  line: 1,
  problem: "the history is truncated within the job that begins here",
  isAtEnd: true,
};

interface Column {
  readonly name: string;
  /** The length of its line up to the value. */
  readonly valueAt: number;
  readonly isLeftOut: boolean;
  readonly isFact: boolean;
  readonly hasId: boolean;
}

/** Jobs with the same attributes in the same order. */
interface Layout {
  readonly index: number;
  readonly columns: readonly Column[];
  /** The last of them, and where each of its lines ends. At first it has the names alone. */
  last: Uint8Array;
  ends: number[];
  /** What says which job it is, whose, and when it ended. */
  readonly facts: AdRecord;
}

const FACTS = new Set(["ClusterId", "ProcId", "Owner", "User", "CompletionDate", "EnteredCurrentStatus", "QDate"]);
const RECENT_LAYOUTS = 8;

class Packer {
  readonly packed: Pick<HistoryPart, "layouts" | "jobs"> = { layouts: [], jobs: [] };
  private bytes = 0;
  private recent: Layout[] = [];
  private readonly byNames = new Map<string, Layout>();

  constructor(private readonly ids: readonly IdSpan[]) {}

  get isFull(): boolean {
    return this.packed.jobs.length >= MAX_JOBS_PER_PART || this.bytes >= MAX_BYTES_PER_PART;
  }

  add(bytes: Buffer): Fault | undefined {
    const text = bytes.toString("latin1");
    // A crash can leave a run of these in a file.
    if (text.includes("\0"))
      return damaged(text.slice(0, text.indexOf("\0")).split("\n").length, "this line holds a NUL");
    for (const layout of this.recent) {
      const lines = compare(layout, bytes);
      if (lines) return this.pack(layout, lines, bytes, text);
    }
    const layout = this.layoutOf(text);
    if (typeof layout === "number") return damaged(layout + 1, "this line is no attribute of the job");
    const lines = compare(layout, bytes);
    invariant(lines, "a job fits the layout of its own names");
    return this.pack(layout, lines, bytes, text);
  }

  private pack(layout: Layout, { ends, changed }: Lines, bytes: Buffer, text: string): Fault | undefined {
    const { columns, facts } = layout;
    const changes: PackedJob[5] = [];
    for (const at of changed) {
      const column = columns[at];
      if (!column || column.isLeftOut) continue;
      const { name } = column;
      const value = text.slice((ends[at - 1] ?? 0) + column.valueAt, (ends[at] ?? 0) - 1);
      const old = valueIn(value);
      if (old === undefined) return damaged(at + 1, `the value of ${name} is no expression`);
      if (column.isFact) facts[name] = old;
      const field = column.hasId ? (renumbered({ [name]: old }, this.ids)[name] ?? old) : old;
      if (typeof field === "object") changes.push(~at, field.expr);
      else changes.push(at, field);
      if (name === "ClusterId" && typeof old === "number") changes.push(columns.length, old);
      this.bytes += value.length;
    }
    const { ClusterId: cluster, ProcId: proc, CompletionDate, EnteredCurrentStatus, QDate } = facts;
    const owner = ownerOf(facts);
    if (!isCount(cluster) || !isCount(proc) || !owner || newIdOf(this.ids, cluster) === undefined)
      return damaged(1, "the job that begins here lacks its id or its owner");
    const leftAtMs = 1000 * (Number(CompletionDate) || Number(EnteredCurrentStatus) || Number(QDate) || 0);
    this.packed.jobs.push([cluster, proc, owner, leftAtMs, layout.index, changes]);
    [layout.last, layout.ends] = [bytes, ends];
    if (this.recent[0] !== layout)
      this.recent = [layout, ...this.recent.filter((other) => other !== layout)].slice(0, RECENT_LAYOUTS);
    return undefined;
  }

  /** A number is the index of a line that is no attribute, or that repeats one, as where a job without its end runs into the next. */
  private layoutOf(text: string): Layout | number {
    const key = text.replace(/(= *)[^\n]*/g, "$1\0");
    const known = this.byNames.get(key);
    if (known) return known;
    const [columns, ends, names]: [Column[], number[], Set<string>] = [[], [], new Set()];
    for (const line of key.split("\n").slice(0, -1)) {
      const name = intern(ASSIGNMENT.exec(line)?.[1] ?? "");
      const isBlank = line.trim() === "";
      if (!isBlank && (!ATTRIBUTE_NAME.test(name) || names.has(name))) return columns.length;
      names.add(name);
      ends.push((ends.at(-1) ?? 0) + line.length + 1);
      const valueAt = isBlank ? line.length + 1 : line.length - 1;
      columns.push({
        name,
        valueAt,
        isLeftOut: isBlank || isLeftOut(name),
        isFact: FACTS.has(name),
        hasId: RENUMBERED.has(name),
      });
    }
    const index = this.packed.layouts.length;
    const all = [...columns.map(({ name }) => name), "HTCondorClusterId"];
    this.packed.layouts.push({ names: all, shared: all.filter((name) => SHARED.has(name)) });
    this.bytes += key.length;
    const layout = { index, columns, last: Buffer.from(key, "latin1"), ends, facts: {} };
    this.byNames.set(key, layout);
    return layout;
  }
}

interface Lines {
  readonly ends: number[];
  /** The indexes of those that differ from the last job's. */
  readonly changed: number[];
}

/** Nothing if the job has other attributes. It works on bytes, since a string for each line would cost more than all the rest. */
function compare({ columns, last, ends: lastEnds }: Layout, bytes: Uint8Array): Lines | undefined {
  const [ends, changed]: [number[], number[]] = [[], []];
  let at = 0;
  let before = 0;
  for (let line = 0; line < columns.length; line++) {
    const start = before;
    const end = lastEnds[line] ?? 0;
    while (before < end && last[before] === bytes[at]) {
      before++;
      at++;
    }
    if (before < end) {
      if (before - start < (columns[line]?.valueAt ?? 0)) return undefined;
      while (at < bytes.length && bytes[at] !== NEWLINE) at++;
      at++;
      before = end;
      changed.push(line);
    }
    ends.push(at);
  }
  return at === bytes.length ? { ends, changed } : undefined;
}

function valueIn(text: string): Field | undefined {
  try {
    return fieldIn(text);
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

function damaged(line: number, what: string): Fault {
  return { line, problem: `the history is damaged: ${what}`, isAtEnd: false };
}

function isCount(field: Field | undefined): field is number {
  return typeof field === "number" && Number.isSafeInteger(field) && field >= 0;
}
