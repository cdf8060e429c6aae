import { dirname } from "node:path";
import type { DagHost } from "./host.ts";
import type { NodePause } from "./retry-pauses.ts";
import { type RunFiles, writing } from "./run-files.ts";
import type { WorkflowEvent } from "./workflow/events.ts";
import type { NodeCluster } from "./workflow/node-jobs.ts";

export type JournalEntry =
  /** The numbers of the rescue file that the run read, and of the one that it would write. 0 is none. */
  | { readonly kind: "begun"; readonly rescueRead: number; readonly rescueToWrite: number }
  /** Synced before they are submitted. */
  | { readonly kind: "clusters"; readonly node: string; readonly clusters: readonly NodeCluster[] }
  /** The job may be killed before its exit is known, and must not then begin again. */
  | { readonly kind: "finished"; readonly job: string; readonly exitStatus: number }
  | ({ readonly kind: "paused"; readonly node: string } & NodePause)
  | WorkflowEvent;

/** A run's events, a line of JSON for each, from which its state is rebuilt after a crash. */
export class Journal {
  readonly #descriptor: number;
  #isNew = true;

  constructor(
    private readonly path: string,
    private readonly fs: DagHost["fs"],
  ) {
    this.#descriptor = writing(path, () => this.fs.openSync(path, "a"));
  }

  /** Drops what a crash has left of a last line. Nothing was done on the strength of it. */
  read(): JournalEntry[] {
    const bytes = this.fs.readFileSync(this.path);
    const entries: JournalEntry[] = [];
    let start = 0;
    for (let end = bytes.indexOf("\n"); end >= 0; end = bytes.indexOf("\n", start)) {
      const entry = parse(bytes.toString("utf8", start, end));
      if (!entry) break;
      entries.push(entry);
      start = end + 1;
    }
    if (start < bytes.length) this.cut(start);
    return entries;
  }

  add(entry: JournalEntry): void {
    writing(this.path, () => this.fs.writeFileSync(this.#descriptor, `${JSON.stringify(entry)}\n`));
  }

  sync(): void {
    writing(this.path, () => {
      this.fs.fdatasyncSync(this.#descriptor);
      if (!this.#isNew) return;
      const folder = this.fs.openSync(dirname(this.path), "r");
      this.fs.fsyncSync(folder);
      this.fs.closeSync(folder);
      this.#isNew = false;
    });
  }

  cut(length: number): void {
    writing(this.path, () => this.fs.ftruncateSync(this.#descriptor, length));
  }
}

/** Whether the run that this journal records ended in success. */
export function recordsSuccess({ journal, host: { fs } }: RunFiles): boolean {
  const text = fs.existsSync(journal) ? fs.readFileSync(journal, "utf8").trimEnd() : "";
  const last = parse(text.slice(text.lastIndexOf("\n") + 1));
  return last?.kind === "finished" && last.exitStatus === 0;
}

function parse(line: string): JournalEntry | undefined {
  try {
    const entry: unknown = JSON.parse(line);
    return typeof entry === "object" && entry !== null && "kind" in entry ? (entry as JournalEntry) : undefined;
  } catch {
    return undefined;
  }
}
