import {
  closeSync,
  existsSync,
  fdatasyncSync,
  fsyncSync,
  ftruncateSync,
  openSync,
  readFileSync,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import type { NodePause } from "./retry-pauses.ts";
import { writing } from "./run-files.ts";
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

  constructor(private readonly path: string) {
    this.#descriptor = writing(path, () => openSync(path, "a"));
  }

  /** Drops what a crash has left of a last line. Nothing was done on the strength of it. */
  read(): JournalEntry[] {
    const bytes = existsSync(this.path) ? readFileSync(this.path) : Buffer.alloc(0);
    const entries: JournalEntry[] = [];
    let start = 0;
    for (let end = bytes.indexOf("\n"); end >= 0; end = bytes.indexOf("\n", start)) {
      const entry = parse(bytes.toString("utf8", start, end));
      if (!entry) break;
      entries.push(entry);
      start = end + 1;
    }
    if (start < bytes.length) this.#cut(start);
    return entries;
  }

  clear(): void {
    this.#cut(0);
  }

  add(entry: JournalEntry): void {
    writing(this.path, () => writeFileSync(this.#descriptor, `${JSON.stringify(entry)}\n`));
  }

  sync(): void {
    writing(this.path, () => {
      fdatasyncSync(this.#descriptor);
      if (!this.#isNew) return;
      const folder = openSync(dirname(this.path), "r");
      fsyncSync(folder);
      closeSync(folder);
      this.#isNew = false;
    });
  }

  #cut(length: number): void {
    writing(this.path, () => ftruncateSync(this.#descriptor, length));
  }
}

/** Whether the run that this journal records ended in success. */
export function recordsSuccess(path: string): boolean {
  const text = existsSync(path) ? readFileSync(path, "utf8").trimEnd() : "";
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
