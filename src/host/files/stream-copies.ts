/** The access point's copies of streamed output. They are written in place, so a copy's size is where to resume. */
import { closeSync, constants, mkdirSync, openSync, statSync } from "node:fs";
import { dirname } from "node:path";
import type { Hold } from "../../core/queue/outcome.ts";
import { type Conversation, untilBroken } from "./conversation.ts";
import { syncData, withFile, writeAll } from "./disk.ts";
import type { Append } from "./messages.ts";
import { refusal } from "./names.ts";
import type { Plan, StandardStream } from "./plan.ts";
import { Problems } from "./problems.ts";

const WRITE = constants.O_WRONLY | constants.O_CREAT | constants.O_NONBLOCK | constants.O_NOCTTY;

/** Empties the copies for a new run, and names their streams. A pipe or device has no size, so its stream is staged. */
export async function beginStreams(plan: Plan, problems: Problems): Promise<string[]> {
  const begun: string[] = [];
  for (const { source, destination } of streamedOf(plan)) {
    await problems.attempt(destination, () => {
      const stats = statSync(destination, { throwIfNoEntry: false });
      if (stats && !stats.isFile() && !stats.isDirectory()) return;
      if (!stats) mkdirSync(dirname(destination), { recursive: true });
      closeSync(openSync(destination, WRITE | constants.O_TRUNC, 0o644));
      begun.push(source);
    });
  }
  return begun;
}

/** Serves a running job, until its agent hangs up or a copy cannot be written. */
export async function receiveStreams(peer: Conversation, plan: Plan): Promise<Hold | undefined> {
  const problems = new Problems("writeOutput");
  const copies = new StreamCopies(plan, problems);
  await peer.say({ kind: "offsets", offsets: await copies.offsets() });
  await untilBroken(async () => {
    while (!problems.first) await copies.append(peer, await peer.expect("append"));
  });
  return problems.first;
}

export class StreamCopies {
  private readonly streams: readonly StandardStream[];

  constructor(
    plan: Plan,
    private readonly problems: Problems,
  ) {
    this.streams = streamedOf(plan);
  }

  async offsets(): Promise<[string, number][]> {
    const offsets: [string, number][] = [];
    for (const { source, destination } of this.streams) {
      await this.problems.attempt(destination, () => {
        offsets.push([source, statSync(destination, { throwIfNoEntry: false })?.size ?? 0]);
      });
    }
    return offsets;
  }

  /** Writing at an offset makes it harmless if an old connection delivers the same bytes late. */
  async append(peer: Conversation, { stream: source, offset, restarts }: Append): Promise<void> {
    const { pieces } = await peer.expect("file");
    const destination = this.streams.find((stream) => stream.source === source)?.destination;
    await this.problems.attempt(destination ?? source, () => {
      if (destination === undefined) throw refusal(source);
      return withFile(openSync(destination, restarts ? WRITE | constants.O_TRUNC : WRITE, 0o644), async (copy) => {
        let position = offset;
        for await (const piece of pieces) {
          await writeAll(copy, piece, position);
          position += piece.length;
        }
      });
    });
  }

  async sync(): Promise<void> {
    for (const { destination } of this.streams) {
      await this.problems.attempt(destination, async () => {
        if (statSync(destination, { throwIfNoEntry: false })?.isFile()) {
          await withFile(openSync(destination, WRITE), syncData);
        }
      });
    }
  }
}

function streamedOf(plan: Plan): StandardStream[] {
  return plan.distinctStreams().filter((stream) => stream.isStreamed);
}
