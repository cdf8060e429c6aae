import type { NodePause } from "./retry-pauses.ts";
import { type RunFiles, writing } from "./run-files.ts";
import type { WorkflowEvent } from "./workflow/events.ts";
import type { JobEvent, NodeCluster } from "./workflow/node-jobs.ts";

export interface GivenFile {
  readonly file: string;
  readonly text: string;
}

export type JournalEntry =
  /** The numbers of the rescue file that the run read, and of the one that it would write. 0 is none. */
  | {
      readonly kind: "begun";
      readonly rescueRead: number;
      readonly rescueToWrite: number;
      /** The save point or named rescue file that it read, which the run itself may replace. */
      readonly given?: GivenFile;
      readonly job?: string;
      readonly nodesLog?: string;
    }
  /** The node's save point has been written. */
  | { readonly kind: "saved"; readonly node: string }
  /** Synced before they are submitted. `past` is what happened to them under HTCondor, perhaps with other ids. */
  | {
      readonly kind: "clusters";
      readonly node: string;
      readonly clusters: readonly NodeCluster[];
      readonly past?: readonly JobEvent[];
    }
  /** The job may be killed before its exit is known, and must not then begin again. */
  | { readonly kind: "finished"; readonly job: string; readonly exitStatus: number; readonly needsRescue?: boolean }
  | ({ readonly kind: "paused"; readonly node: string } & NodePause)
  | WorkflowEvent;

/** A run's events, a line of JSON for each, from which its state is rebuilt after a crash. */
export class Journal {
  #descriptor: number | undefined;

  constructor(private readonly files: RunFiles) {}

  /** Drops what a crash has left of a last line. Nothing was done on the strength of it. */
  read(): JournalEntry[] {
    const bytes = bytesOf(this.files);
    const entries: JournalEntry[] = [];
    let start = 0;
    for (let end = bytes.indexOf("\n"); end >= 0; end = bytes.indexOf("\n", start)) {
      const entry = parse(bytes.toString("utf8", start, end));
      if (!entry) break;
      entries.push(entry);
      start = end + 1;
    }
    if (start < bytes.length) this.#write((fs, descriptor) => fs.ftruncateSync(descriptor, start));
    return entries;
  }

  /** Replaces the journal of the run before. */
  begin(entry: JournalEntry): void {
    const { journal, host } = this.files;
    writing(journal, () => host.replaceDurably(journal, `${JSON.stringify(entry)}\n`, 0o666));
    this.#descriptor = undefined;
  }

  add(entry: JournalEntry): void {
    this.#write((fs, descriptor) => fs.writeFileSync(descriptor, `${JSON.stringify(entry)}\n`));
  }

  sync(): void {
    this.#write((fs, descriptor) => fs.fdatasyncSync(descriptor));
  }

  #write(write: (fs: RunFiles["host"]["fs"], descriptor: number) => void): void {
    const { journal, host } = this.files;
    writing(journal, () => write(host.fs, (this.#descriptor ??= host.fs.openSync(journal, "a"))));
  }
}

function bytesOf({ journal, host: { fs } }: RunFiles): Buffer {
  return fs.existsSync(journal) ? fs.readFileSync(journal) : Buffer.alloc(0);
}

/** Whether the run that this journal records ended in success. */
export function recordsSuccess(files: RunFiles): boolean {
  const text = bytesOf(files).toString().trimEnd();
  const last = parse(text.slice(text.lastIndexOf("\n") + 1));
  return last?.kind === "finished" && last.exitStatus === 0 && !last.needsRescue;
}

function parse(line: string): JournalEntry | undefined {
  try {
    const entry: unknown = JSON.parse(line);
    return typeof entry === "object" && entry !== null && "kind" in entry ? (entry as JournalEntry) : undefined;
  } catch {
    return undefined;
  }
}
