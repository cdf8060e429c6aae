import type { LogFormat } from "./events.ts";

/** The line that closes an event, with the line ends around it. */
export const EVENT_END: Readonly<Record<LogFormat, string>> = { text: "\n...\n", xml: "\n</c>\n" };

/** Far above any real event. It bounds the memory that a file without events can take. */
const MAX_EVENT_BYTES = 1 << 20;

/** Cuts a log into its events' bytes, whatever the pieces in which it arrives. Both formats may share a file. */
export class EventSplitter {
  private pending: Buffer = Buffer.alloc(0);

  /** The bytes since the last whole event. */
  get rest(): Buffer {
    return this.pending;
  }

  /** Each whole event, with how many of `bytes` had been read at its end. The caller may reuse `bytes`. */
  push(bytes: Uint8Array): { readonly record: Buffer; readonly end: number }[] {
    const held = this.pending.length;
    const all = Buffer.concat([this.pending, bytes]);
    const records = [];
    let start = 0;
    for (const match of all.toString("latin1").matchAll(/\n(?:\.\.\.|<\/c>)\n/g)) {
      const end = match.index + match[0].length;
      records.push({ record: all.subarray(start, end), end: end - held });
      start = end;
    }
    this.pending = all.subarray(Math.max(start, all.length - MAX_EVENT_BYTES));
    return records;
  }
}
