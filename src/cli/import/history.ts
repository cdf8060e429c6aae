// A history file has a line for each attribute of a job, and then a banner. A million jobs are a hundred million lines,
// so each job is compared with the last one that has the same attributes, and only the lines that differ are parsed and sent.
import { createHash } from "node:crypto";
import { invariant, UserError } from "../../base/errors.ts";
import { type IdSpan, newIdOf } from "../../core/queue/imported-ids.ts";
import { type AdRecord, type Field, intern } from "../../languages/classad/index.ts";
import { piecesOf } from "../../os/htcondor-spool.ts";
import type { RequestOf } from "../../protocol/requests.ts";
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
export interface HistoryPart extends Pick<RequestOf<"importHistory">, "from" | "to" | "isLast" | "layouts" | "jobs"> {
  readonly clusters: ReadonlySet<number>;
  readonly damage?: Damage;
}

/** A job's lines, which are followed by its banner unless the file is cut short. */
interface Entry {
  readonly bytes: Buffer;
  readonly banner?: string;
}

const NEWLINE = 10;
const [SPACE, QUOTE, COMMA, DOT, ZERO, NINE, BACKSLASH, TILDE] = [32, 34, 44, 46, 48, 57, 92, 126];
const TWO_BRACKETS = 0x5d5d;
const MAX_DIGITS = 15;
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
  isNew: boolean;
  /** The last of them, and where each of its lines ends. At first it has the names alone. */
  last: DataView;
  ends: Int32Array;
  /** The same for the job that is being read, and which of its lines differ. */
  nextEnds: Int32Array;
  readonly changed: Int32Array;
  /** What says which job it is, whose, and when it ended. */
  readonly facts: AdRecord;
}

const FACTS = new Set(["ClusterId", "ProcId", "Owner", "User", "CompletionDate", "EnteredCurrentStatus", "QDate"]);
const RECENT_LAYOUTS = 8;

/** Writes `PackedJob`s as JSON. It works on bytes, since a string for each line would cost more than all the rest. */
class Packer {
  private readonly layouts: HistoryPart["layouts"] = [];
  private readonly clusters = new Set<number>();
  private jobs = 0;
  private text = Buffer.allocUnsafe(2 ** 16);
  private length = 0;
  private bytes = 0;
  private recent: Layout[] = [];
  private readonly byNames = new Map<string, Layout>();
  /** One job's changes. */
  private out = Buffer.alloc(0);

  constructor(private readonly ids: readonly IdSpan[]) {}

  get isFull(): boolean {
    return this.jobs >= MAX_JOBS_PER_PART || this.bytes + this.length >= MAX_BYTES_PER_PART;
  }

  get packed(): Pick<HistoryPart, "layouts" | "jobs" | "clusters"> {
    return { layouts: this.layouts, jobs: `[${this.text.toString("utf8", 1, this.length)}]`, clusters: this.clusters };
  }

  add(bytes: Buffer): Fault | undefined {
    // A crash can leave a run of these in a file.
    if (bytes.includes(0))
      return damaged(bytes.toString("latin1", 0, bytes.indexOf(0)).split("\n").length, "this line holds a NUL");
    const view = viewOf(bytes);
    for (const layout of this.recent) {
      const changes = compare(layout, view);
      if (changes >= 0) return this.pack(layout, changes, bytes, view);
    }
    const layout = this.layoutOf(bytes.toString("latin1"));
    if (typeof layout === "number") return damaged(layout + 1, "this line is no attribute of the job");
    const changes = compare(layout, view);
    invariant(changes >= 0, "a job fits the layout of its own names");
    return this.pack(layout, changes, bytes, view);
  }

  private pack(layout: Layout, changes: number, bytes: Buffer, view: DataView): Fault | undefined {
    const { columns, facts, changed, nextEnds: ends } = layout;
    const room = bytes.length + 16 * columns.length;
    if (this.out.length < room) this.out = Buffer.allocUnsafe(2 * room);
    let length = 0;
    let others = "";
    for (let index = 0; index < changes; index++) {
      const at = changed[index] as number;
      const column = columns[at] as Column;
      if (column.isLeftOut) continue;
      const start = (at === 0 ? 0 : (ends[at - 1] as number)) + column.valueAt;
      const end = (ends[at] as number) - 1;
      // The first job has every attribute, and they must keep their order.
      const isPlain = !column.isFact && !column.hasId && !layout.isNew;
      const copied = isPlain ? copyPlain(this.out, length, at, bytes, start, end) : -1;
      if (copied >= 0) {
        length = copied;
        continue;
      }
      const { name } = column;
      const old = valueIn(bytes.toString("latin1", start, end));
      if (old === undefined) return damaged(at + 1, `the value of ${name} is no expression`);
      if (column.isFact) facts[name] = old;
      const field = column.hasId ? (renumbered({ [name]: old }, this.ids)[name] ?? old) : old;
      if (typeof field === "object") others += `,${~at},${JSON.stringify(field.expr)}`;
      else others += `,${at},${typeof field === "string" ? JSON.stringify(field) : field}`;
      if (name === "ClusterId" && typeof old === "number") others += `,${columns.length},${old}`;
    }
    const { ClusterId: cluster, ProcId: proc, CompletionDate, EnteredCurrentStatus, QDate } = facts;
    const owner = ownerOf(facts);
    if (!isCount(cluster) || !isCount(proc) || !owner || newIdOf(this.ids, cluster) === undefined)
      return damaged(1, "the job that begins here lacks its id or its owner");
    const leftAtMs = 1000 * (Number(CompletionDate) || Number(EnteredCurrentStatus) || Number(QDate) || 0);
    const head = `,[${cluster},${proc},${JSON.stringify(owner)},${JSON.stringify(leftAtMs)},${layout.index},[`;
    // The list has no comma before its first item.
    this.append(head + others.slice(1), others ? 0 : 1, length);
    this.clusters.add(cluster);
    layout.nextEnds = layout.ends;
    layout.ends = ends;
    layout.last = view;
    layout.isNew = false;
    if (this.recent[0] !== layout)
      this.recent = [layout, ...this.recent.filter((other) => other !== layout)].slice(0, RECENT_LAYOUTS);
    return undefined;
  }

  /** Bytes, unlike thousands of strings, give the garbage collector nothing to do. */
  private append(head: string, skip: number, plainBytes: number): void {
    const room = this.length + 3 * head.length + plainBytes + 2;
    if (this.text.length < room) this.text = Buffer.concat([this.text], 4 * room);
    this.length += this.text.write(head, this.length);
    if (plainBytes > 0) this.length += this.out.copy(this.text, this.length, skip, plainBytes);
    this.length = this.text.writeUInt16BE(TWO_BRACKETS, this.length);
    this.jobs++;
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
    const index = this.layouts.length;
    const all = [...columns.map(({ name }) => name), "HTCondorClusterId"];
    this.layouts.push({ names: all, shared: all.filter((name) => SHARED.has(name)) });
    this.bytes += key.length;
    const layout: Layout = {
      index,
      columns,
      isNew: true,
      last: viewOf(Buffer.from(key, "latin1")),
      ends: Int32Array.from(ends),
      nextEnds: new Int32Array(ends.length),
      changed: new Int32Array(ends.length),
      facts: {},
    };
    this.byNames.set(key, layout);
    return layout;
  }
}

function viewOf({ buffer, byteOffset, length }: Buffer): DataView {
  return new DataView(buffer, byteOffset, length);
}

/** Fills in `nextEnds` and `changed`, and says how many lines differ, or -1 if the job has other attributes. */
function compare({ columns, last, ends, nextEnds, changed }: Layout, job: DataView): number {
  const size = job.byteLength;
  let changes = 0;
  let at = 0;
  let before = 0;
  for (let line = 0; line < columns.length; line++) {
    const start = before;
    const end = ends[line] as number;
    const stop = Math.min(end, before + size - at);
    while (before + 4 <= stop && last.getInt32(before, true) === job.getInt32(at, true)) {
      before += 4;
      at += 4;
    }
    while (before < stop && last.getUint8(before) === job.getUint8(at)) {
      before++;
      at++;
    }
    if (before < end) {
      if (before - start < (columns[line] as Column).valueAt) return -1;
      while (at < size && job.getUint8(at) !== NEWLINE) at++;
      at++;
      before = end;
      changed[changes++] = line;
    }
    nextEnds[line] = at;
  }
  return at === size ? changes : -1;
}

/**
 * Most values are counts, whole reals or strings without escapes, which JSON spells the same way. Appends such a change
 * to `out`, after a comma, and returns the new length. For any other value it returns -1.
 */
function copyPlain(out: Buffer, length: number, column: number, bytes: Buffer, start: number, end: number): number {
  const isText = end - start >= 2 && bytes[start] === QUOTE && bytes[end - 1] === QUOTE;
  const isReal = bytes[end - 2] === DOT && bytes[end - 1] === ZERO;
  if (isText) {
    for (let at = start + 1; at < end - 1; at++) {
      const byte = bytes[at] as number;
      if (byte < SPACE || byte > TILDE || byte === QUOTE || byte === BACKSLASH) return -1;
    }
  } else {
    const digits = end - start - (isReal ? 2 : 0);
    if (digits < 1 || digits > MAX_DIGITS || (digits > 1 && bytes[start] === ZERO)) return -1;
    for (let at = start; at < start + digits; at++)
      if ((bytes[at] as number) < ZERO || (bytes[at] as number) > NINE) return -1;
  }
  let next = length;
  const index = String(isReal ? ~column : column);
  out[next++] = COMMA;
  for (let at = 0; at < index.length; at++) out[next++] = index.charCodeAt(at);
  out[next++] = COMMA;
  for (let at = start; at < (isReal ? end - 2 : end); at++) out[next++] = bytes[at] as number;
  return next;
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
