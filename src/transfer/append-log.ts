import { constants, fstatSync } from "node:fs";
import { constants as system } from "node:os";
import { EVENT_END, EventSplitter, formatEvents } from "../languages/joblog/index.ts";
import { open, openMakingFolders, pacer, piecesOf, syncData, withFile, writeAll } from "./disk.ts";
import { holdFor } from "./problems.ts";
import type { LogAppend, LogCursor, LogResult } from "./user-files.ts";

const APPEND = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK | constants.O_NOCTTY;
const PASSING_ERRORS = ["EAGAIN", "EDQUOT", "EIO", "EMFILE", "ENFILE", "ENOMEM", "ENOSPC", "ESTALE"] as const;

type Recovery = { kind: "complete"; offset: number } | { kind: "lacking"; bytes: Buffer };

export async function appendLog(append: LogAppend): Promise<LogResult> {
  let before: LogCursor | undefined;
  try {
    const cursor = await withFile(openMakingFolders(append.path, APPEND, 0o664), (log) => {
      const { ino, size } = fstatSync(log, { bigint: true });
      before = { inode: String(ino), offset: Number(size) };
      return appendTo(log, append);
    });
    return { kind: "written", cursor };
  } catch (error) {
    const hold = holdFor("writeLog", append.path, error);
    const mayPass = PASSING_ERRORS.some((name) => system.errno[name] === hold.subcode);
    return mayPass ? { kind: "delayed", reason: hold.reason, cursor: before } : { kind: "failed", hold };
  }
}

async function appendTo(log: number, append: LogAppend): Promise<LogCursor> {
  const texts = formatEvents(append.events, append.format);
  const recovery = append.recover && (await recover(log, append, texts));
  if (recovery?.kind !== "complete") await writeAll(log, recovery?.bytes ?? Buffer.from(texts.join("")));
  const stats = fstatSync(log, { bigint: true });
  if (stats.isFile()) await syncData(log);
  return { inode: String(stats.ino), offset: recovery?.kind === "complete" ? recovery.offset : Number(stats.size) };
}

/** Events are written in order, so those in the file are the first few, perhaps with a torn one after them. */
async function recover(log: number, append: LogAppend, texts: readonly string[]): Promise<Recovery | undefined> {
  const stats = fstatSync(log, { bigint: true });
  if (!stats.isFile()) return undefined;
  const size = Number(stats.size);
  const cursor = append.recover?.cursor;
  let position = cursor?.inode === String(stats.ino) && cursor.offset <= size ? cursor.offset : 0;
  if (texts.length === 0) return { kind: "complete", offset: position };

  const events = texts.map((text) => Buffer.from(text));
  const splitter = new EventSplitter();
  const pace = pacer();
  return withFile(open(append.path, constants.O_RDONLY | constants.O_NONBLOCK), async (tail) => {
    let found = 0;
    for (const piece of piecesOf(tail, position, size)) {
      for (const { record, end } of splitter.push(piece)) {
        if (holds(record, events[found])) found++;
        if (found === events.length) return { kind: "complete", offset: position + end };
      }
      position += piece.length;
      await pace();
    }
    const lacking = Buffer.concat(events.slice(found));
    const torn = splitter.rest;
    if (lacking.subarray(0, torn.length).equals(torn)) return { kind: "lacking", bytes: lacking.subarray(torn.length) };
    // Another writer's unfinished event would swallow the first of these.
    return { kind: "lacking", bytes: Buffer.concat([Buffer.from(EVENT_END[append.format]), lacking]) };
  });
}

/** Whole lines that belong to no event may precede it. */
function holds(record: Buffer, event: Buffer | undefined): boolean {
  if (!event || record.length < event.length) return false;
  const start = record.length - event.length;
  return (start === 0 || record[start - 1] === 0x0a) && event.compare(record, start) === 0;
}
