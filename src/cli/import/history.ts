// A history file has a line for each attribute of a job, and then a banner. A million jobs are a hundred million lines,
// so each job is compared with the last one that has the same attributes, and only the lines that differ are parsed and sent.
import { createHash } from "node:crypto";
import { UserError } from "../../base/errors.ts";
import { type IdSpan, newIdOf } from "../../core/queue/imported-ids.ts";
import { type AdRecord, type Field, intern } from "../../languages/classad/index.ts";
import { piecesOf } from "../../os/htcondor-spool.ts";
import type { RequestOf } from "../../protocol/requests.ts";
import { ATTRIBUTE_NAME, type Damage, fieldIn, isLeftOut } from "./logs.ts";
import { ownerOf, renumbered, scheddOf } from "./queue.ts";

type PackedJob = RequestOf<"importHistory">["jobs"][number];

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
export interface HistoryPart {
  readonly from: number;
  readonly to: number;
  readonly jobs: PackedJob[];
  readonly isLast: boolean;
  readonly damage?: Damage;
}

/** A job's lines without their last line break, which are followed by its banner unless the file is cut short. */
interface Entry {
  readonly bytes: Buffer;
  readonly banner?: string;
}

const NEWLINE = 10;
const MAX_JOBS_PER_PART = 2000;
const MAX_BYTES_PER_PART = 4 * 2 ** 20;
const MAX_CLUSTER_DIGITS = 10;
const ID = /(?:^|[ \n])ClusterId = (\d+)\b/;
const PROC = /(?:^|[ \n])ProcId = (\d+)\b/;
const ASSIGNMENT = /^(\S+?) *= */;

/** What the jobs of a cluster mostly have in common. It becomes their template. */
const SHARED = new Set(
  `AccountingGroup AcctGroup AcctGroupUser ClusterId Cmd CondorPlatform CondorVersion ContainerImage DAGManJobId
   DAGManNodesLog DAGManNodesMask DAGNodeName DAGParentNodeNames DockerImage Env Environment ExecutableSize
   ExecutableSize_RAW FileSystemDomain In Iwd JobBatchId JobBatchName JobLeaseDuration JobMaterializeLimit
   JobMaterializeMaxIdle JobNotification JobPrio JobSubmitFile JobSubmitMethod JobUniverse LeaveJobInQueue MaxHosts MinHosts
   MyType OnExitHold OnExitRemove Owner PeriodicHold PeriodicRelease PeriodicRemove QDate Rank RequestCpus RequestDisk
   RequestMemory Requirements ShouldTransferFiles StreamErr StreamOut TargetType TotalSubmitProcs TransferErr TransferIn
   TransferInput TransferOut TransferOutput User UserLog WhenToTransferOutput`.split(/\s+/),
);

function* entriesIn(path: string): Generator<Entry> {
  let rest: Buffer | undefined;
  for (const piece of piecesOf(path)) {
    let start = 0;
    for (let at = piece.indexOf("***"); at >= 0; at = piece.indexOf("***", at + 1)) {
      const end = at === 0 || piece[at - 1] === NEWLINE ? piece.indexOf(NEWLINE, at) : -1;
      if (end < 0) continue;
      const bytes = rest ? Buffer.concat([rest, piece.subarray(start, at)]) : piece.subarray(start, at);
      yield { bytes: bytes.subarray(0, -1), banner: piece.toString("latin1", at, end) };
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
      const fault = banner === undefined ? TRUNCATED : packer.add(bytes.toString("latin1"));
      if (fault) {
        const damage = { ...fault, file: path, line: linesBefore(path, to) + fault.line };
        return yield { from, to: Math.max(from, to), jobs: packer.jobs, isLast: true, damage };
      }
    }
    to++;
    if (!packer.isFull) continue;
    yield { from, to, jobs: packer.jobs, isLast: false };
    [packer, from] = [new Packer(ids), to];
  }
  yield { from, to: Math.max(from, to), jobs: packer.jobs, isLast: true };
}

function linesBefore(path: string, jobs: number): number {
  let [lines, left] = [0, jobs];
  for (const { bytes } of entriesIn(path)) {
    if (left-- === 0) break;
    lines += 2;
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
  /** The line up to its value. */
  readonly prefix: string;
  readonly name: string;
  readonly part: "shared" | "own" | undefined;
}

/** Jobs with the same attributes in the same order, and the last of them. */
interface Layout {
  readonly columns: readonly Column[];
  lines: readonly string[];
  index?: number;
  /** What says which job it is, whose, and when it ended. */
  readonly facts: AdRecord;
}

const FACTS = new Set(["ClusterId", "ProcId", "Owner", "User", "CompletionDate", "EnteredCurrentStatus", "QDate"]);

class Packer {
  readonly jobs: PackedJob[] = [];
  private bytes = 0;
  private readonly bySize = new Map<number, Layout>();
  private readonly byNames = new Map<string, Layout>();

  constructor(private readonly ids: readonly IdSpan[]) {}

  get isFull(): boolean {
    return this.jobs.length >= MAX_JOBS_PER_PART || this.bytes >= MAX_BYTES_PER_PART;
  }

  add(text: string): Fault | undefined {
    const lines = text.split("\n");
    const damaged = (line: number, what: string): Fault => ({
      line,
      problem: `the history is damaged: ${what}`,
      isAtEnd: false,
    });
    const guess = this.bySize.get(lines.length);
    let changed = guess && changesFrom(guess, lines);
    const layout = guess && changed ? guess : this.layoutOf(lines);
    if (typeof layout === "number") return damaged(layout + 1, "this line is no attribute of the job");
    changed ??= changesFrom(layout, lines) ?? [];
    const sets: { shared?: AdRecord; own?: AdRecord } = {};
    for (const at of changed) {
      const [column, line = ""] = [layout.columns[at], lines[at]];
      if (!column?.part) continue;
      const field = valueIn(line, column);
      if (field === undefined) return damaged(at + 1, `the value of ${column.name} is no expression`);
      (sets[column.part] ??= {})[column.name] = field;
      if (FACTS.has(column.name)) layout.facts[column.name] = field;
      this.bytes += line.length;
    }
    const { ClusterId: cluster, ProcId: proc, CompletionDate, EnteredCurrentStatus, QDate } = layout.facts;
    const owner = ownerOf(layout.facts);
    if (!isCount(cluster) || !isCount(proc) || !owner || newIdOf(this.ids, cluster) === undefined)
      return damaged(1, "the job that begins here lacks its id or its owner");
    const leftAtMs = 1000 * (Number(CompletionDate) || Number(EnteredCurrentStatus) || Number(QDate) || 0);
    const shared = sets.shared && renumbered(sets.shared, this.ids);
    const own = sets.own && renumbered(sets.own, this.ids);
    this.jobs.push({ cluster, proc, owner, leftAtMs, like: layout.index, shared, own });
    layout.lines = lines;
    layout.index = this.jobs.length - 1;
    this.bySize.set(lines.length, layout);
    return undefined;
  }

  /** A number is the index of a line that is no attribute, or that repeats one, as where a job without its end runs into the next. */
  private layoutOf(lines: readonly string[]): Layout | number {
    const prefixes = lines.map((line) => ASSIGNMENT.exec(line)?.[0] ?? line);
    const key = prefixes.join("\n");
    const known = this.byNames.get(key);
    if (known) return known;
    const columns: Column[] = [];
    const names = new Set<string>();
    for (const prefix of prefixes) {
      const name = intern(ASSIGNMENT.exec(prefix)?.[1] ?? "");
      const isBlank = prefix.trim() === "";
      if (!isBlank && (!ATTRIBUTE_NAME.test(name) || names.has(name))) return columns.length;
      names.add(name);
      columns.push({
        prefix,
        name,
        part: isBlank || isLeftOut(name) ? undefined : SHARED.has(name) ? "shared" : "own",
      });
    }
    const layout = { columns, lines: [], facts: {} };
    this.byNames.set(key, layout);
    return layout;
  }
}

/** The indexes of the lines that differ, unless these are other attributes. */
function changesFrom({ columns, lines: last }: Layout, lines: readonly string[]): number[] | undefined {
  const changed: number[] = [];
  for (let at = 0; at < lines.length; at++) {
    const line = lines[at] ?? "";
    if (line === last[at]) continue;
    const column = columns[at];
    if (!column || (column.name === "" ? line !== column.prefix : !line.startsWith(column.prefix))) return undefined;
    changed.push(at);
  }
  return changed;
}

function valueIn(line: string, { prefix }: Column): Field | undefined {
  try {
    return line.includes("\0") ? undefined : fieldIn(line.slice(prefix.length));
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

function isCount(field: Field | undefined): field is number {
  return typeof field === "number" && Number.isSafeInteger(field) && field >= 0;
}
