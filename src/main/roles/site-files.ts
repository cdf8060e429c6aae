// Writes an access point's `EVENT_LOG` and `PER_JOB_HISTORY_DIR`. The manager repeats a batch until it hears that it
// is written, and by then a collector may have taken the files away. So before anything shows, a note in `SPOOL` says
// which records are done, and holds what is needed to finish them after a crash.
import { existsSync, readFileSync, statSync } from "node:fs";
import { open, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { eventsOf } from "../../access/log-writer.ts";
import { Turns } from "../../base/collections.ts";
import { adWriter, ClassAd, encodeBytes } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { eventLogHeader, eventLogStyleOf, eventLogText } from "../../languages/joblog/event-log.ts";
import { replaceDurably } from "../../os/durable-file.ts";
import type { RecordBatch } from "../../protocol/access-messages.ts";
import { parseBody } from "../../store/store.ts";

interface Note {
  /** The serials of the last batch that count as written. */
  readonly first?: number;
  readonly last?: number;
  /** The history files whose drafts are whole. */
  readonly names?: readonly string[];
  /** The event log's number among its rotations, and the latest write to it. */
  readonly sequence?: number;
  readonly write?: { readonly inode: string; readonly offset: number; readonly text: string };
}

type Records = RecordBatch["records"];

const turns = new Turns(1);

/** Safe to repeat, whenever an earlier try ended. */
export function writeRecords(config: Config, { stream, records }: RecordBatch): Promise<void> {
  return turns.take(stream, async () => {
    const notePath = join(config.string("SPOOL"), `kuntur-${stream}-records.json`);
    const note = (existsSync(notePath) && (parseBody(readFileSync(notePath, "utf8")) as Note | null)) || {};
    const fresh = records.filter(([serial]) => serial < (note.first ?? 0) || serial > (note.last ?? -1));
    const save = (next: Note): void =>
      replaceDurably(notePath, JSON.stringify({ first: records[0]?.[0], ...next }), 0o600);
    const unfinished = fresh.length < records.length ? note : { sequence: note.sequence };
    await (stream === "event" ? appendEvents : writeHistoryFiles)(config, fresh, unfinished, save);
  });
}

async function writeHistoryFiles(
  config: Config,
  records: Records,
  note: Note,
  save: (note: Note) => void,
): Promise<void> {
  const folder = config.get("PER_JOB_HISTORY_DIR");
  if (!folder) return;
  const draftOf = (name: string): string => join(folder, `.${name}.tmp`);
  const reveal = async (names: readonly string[]): Promise<void> => {
    for (const name of names) if (existsSync(draftOf(name))) await rename(draftOf(name), join(folder, name));
    await syncFolder(folder);
  };
  if (note.names) await reveal(note.names);
  const names: string[] = [];
  for (const [, record] of records) {
    if (record.kind !== "history") continue;
    const name = `history.${record.cluster}.${record.proc}`;
    const text = `${adWriter("long").ad(ClassAd.fromRecord(record.ad)).trimEnd()}\n`;
    // Others may write to the folder, so a link that lies there is not followed.
    await rm(draftOf(name), { force: true });
    await writeFile(draftOf(name), encodeBytes(text), { flag: "wx", mode: 0o644, flush: true });
    names.push(name);
  }
  if (names.length === 0) return;
  await syncFolder(folder);
  save({ last: records.at(-1)?.[0], names });
  await reveal(names);
}

async function appendEvents(config: Config, records: Records, note: Note, save: (note: Note) => void): Promise<void> {
  const path = config.get("EVENT_LOG");
  if (!path) return;
  const style = eventLogStyleOf(config.list("EVENT_LOG_FORMAT_OPTIONS"), config.boolean("EVENT_LOG_USE_XML"));
  const rotations = config.integer("EVENT_LOG_MAX_ROTATIONS");
  const given = config.integer("EVENT_LOG_MAX_SIZE");
  const size = given < 0 ? config.integer("MAX_EVENT_LOG") : given;
  const maxBytes = size > 0 && rotations > 0 ? size : Number.POSITIVE_INFINITY;
  let { sequence = 0 } = note;
  if (note.write) await finishWrite(path, note.write);
  for (let next = 0; next < records.length; ) {
    if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) >= maxBytes) await rotate(path, rotations);
    await writeFile(path, "", { flag: "a", mode: 0o644 });
    const stats = statSync(path, { bigint: true });
    const offset = Number(stats.size);
    if (offset === 0) await syncFolder(dirname(path));
    let text = offset === 0 ? eventLogHeader(Date.now(), ++sequence, rotations, style) : "";
    let last: number | undefined;
    for (const [serial, record] of records.slice(next)) {
      if (record.kind === "event")
        for (const event of eventsOf(record)) text += eventLogText(event, style, record.attributes);
      [last, next] = [serial, next + 1];
      if (offset + text.length >= maxBytes) break;
    }
    const write = { inode: String(stats.ino), offset, text };
    save({ last, sequence, write });
    await finishWrite(path, write);
  }
}

/** Appends what the file still lacks of a write. */
async function finishWrite(path: string, { inode, offset, text }: NonNullable<Note["write"]>): Promise<void> {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
  const written = Number(stats?.size) - offset;
  if (String(stats?.ino) !== inode || written < 0) return;
  await writeFile(path, encodeBytes(text).subarray(written), { flag: "a", flush: stats?.isFile() });
}

/** It shifts files only up to the first gap, so that it loses none if it was cut short before. */
async function rotate(path: string, rotations: number): Promise<void> {
  if (rotations === 1) return rename(path, `${path}.old`);
  let free = 1;
  while (free < rotations && existsSync(`${path}.${free}`)) free++;
  for (; free > 0; free--) await rename(free === 1 ? path : `${path}.${free - 1}`, `${path}.${free}`);
}

async function syncFolder(path: string): Promise<void> {
  const folder = await open(path);
  await folder.sync().finally(() => folder.close());
}
