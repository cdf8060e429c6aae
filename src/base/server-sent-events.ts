/** The fields that the pool writes. A comment, such as the heartbeat, has none. */
export interface ServerSentEvent {
  id?: string;
  event?: string;
  data?: string;
}

const FIELD = /^(id|event|data): ?/;

/**
 * Makes a function that takes a stream's text piece by piece, and returns the events that each piece completes. The
 * SDK and the console both use it, so it needs nothing of Node.js or of a browser.
 */
export function eventParser(): (piece: string) => ServerSentEvent[] {
  let unread = "";
  return (piece) => {
    const blocks = (unread + piece).split("\n\n");
    unread = blocks.pop() ?? "";
    return blocks.map((block) => {
      const fields: Record<string, string> = {};
      for (const line of block.split("\n")) {
        const [prefix = "", name] = FIELD.exec(line) ?? [];
        if (name) fields[name] = line.slice(prefix.length);
      }
      return fields;
    });
  };
}
