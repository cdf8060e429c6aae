import type { Socket } from "node:net";

/** An empty line. It is no message, and the end that listens sends it back. */
export const BEAT = "\n";

const BEATS_BEFORE_ASKING = 2;
const BEATS_BEFORE_GIVING_UP = 5;

/**
 * Breaks a connection that has gone silent, as when the other end is frozen or cut off. It counts beats rather than
 * time, so that a process that was frozen itself does not blame its peer. Only the end that dialled asks.
 */
export function watchForSilence(socket: Socket, beatMs: number, asks: boolean): void {
  let { bytesRead, bytesWritten } = socket;
  let [unheard, unsaid] = [0, 0];
  const timer = setInterval(() => {
    unheard = socket.bytesRead === bytesRead ? unheard + 1 : 0;
    unsaid = socket.bytesWritten === bytesWritten ? unsaid + 1 : 0;
    ({ bytesRead, bytesWritten } = socket);
    if (unheard >= BEATS_BEFORE_GIVING_UP) socket.destroy(new Error("the other end stopped responding"));
    else if (asks && Math.max(unheard, unsaid) >= BEATS_BEFORE_ASKING && socket.writable) socket.write(BEAT);
  }, beatMs).unref();
  socket.once("close", () => clearInterval(timer));
}
