/**
 * The access point's copies of streamed output. They are written in place, and their owner may do anything to them. So
 * each connection begins by telling the agent what a copy holds, and breaks off when a copy is not as it left it.
 */
import { closeSync, constants, fstatSync } from "node:fs";
import type { Hold } from "../core/queue/outcome.ts";
import { identityOf, open, openMakingFolders, unlink } from "./byte-paths.ts";
import { type Conversation, untilBroken } from "./conversation.ts";
import { digestOfStart, syncFile, withFile, writeAll } from "./disk.ts";
import type { Append, StreamCopy } from "./messages.ts";
import { refusal } from "./names.ts";
import type { Output, Plan } from "./plan.ts";
import { Problems } from "./problems.ts";
import type { Receipt } from "./receipt.ts";
import { inheritAccess, requireWritable } from "./replacing.ts";
import { Disturbed, followLinks } from "./staging.ts";

/** Appending leaves no hole, whoever cuts the file meanwhile. */
const APPEND = constants.O_RDWR | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK | constants.O_NOCTTY;

interface Copy {
  readonly stream: Output;
  identity: string;
  size: number;
}

/** Empties the copies for a new run, and names their streams. A pipe or device has no size, so its stream is staged. */
export async function beginStreams(plan: Plan, problems: Problems): Promise<string[]> {
  const begun: string[] = [];
  for (const { source, destination } of plan.streamed()) {
    await problems.attempt(destination, () => {
      if (!takesCopy(destination)) return;
      closeSync(openEmptied(destination));
      begun.push(source);
    });
  }
  return begun;
}

/** Serves a running job, until its agent hangs up or a copy cannot be written. */
export async function receiveStreams(peer: Conversation, plan: Plan): Promise<Hold | undefined> {
  const problems = new Problems("writeOutput");
  const copies = new StreamCopies(plan, problems);
  await copies.tell(peer);
  await untilBroken(async () => {
    while (!problems.first) await copies.append(peer, await peer.expect("append"));
  });
  // After a disturbed copy, the agent connects again and compares.
  if (!problems.first) peer.hangUp("the streams are no longer followed");
  return problems.first;
}

export class StreamCopies {
  private readonly copies = new Map<string, Copy>();

  constructor(
    private readonly plan: Plan,
    private readonly problems: Problems,
  ) {}

  async tell(peer: Conversation): Promise<void> {
    const copies: StreamCopy[] = [];
    for (const stream of this.plan.streamed()) {
      const { source, destination } = stream;
      await this.problems.attempt(destination, async () => {
        if (!takesCopy(destination)) return;
        await withFile(openCopy(destination), async (file) => {
          const stats = fstatSync(file);
          const { size } = stats;
          copies.push({ stream: source, size, digest: await digestOfStart(file, size) });
          this.copies.set(source, { stream, identity: identityOf(stats), size });
        });
      });
    }
    await peer.say({ kind: "copies", copies });
  }

  async append(peer: Conversation, { stream: source, restarts }: Append): Promise<void> {
    const { pieces } = await peer.expect("file");
    const copy = this.copies.get(source);
    await this.problems.attempt(copy?.stream.destination ?? source, () => {
      if (!copy) throw refusal(source);
      const { destination } = copy.stream;
      return withFile(restarts ? openEmptied(destination) : openCopy(destination), async (file) => {
        if (restarts) [copy.identity, copy.size] = [identityOf(fstatSync(file)), 0];
        for await (const piece of pieces) {
          requireUndisturbed(copy, file);
          await writeAll(file, piece);
          copy.size += piece.length;
        }
      });
    });
  }

  /** Makes the copies durable, and adds them to the receipt unless their streams were staged instead. */
  async finish(receipt: Receipt): Promise<void> {
    for (const copy of this.copies.values()) {
      const { stream } = copy;
      if (receipt.countOf(stream) !== undefined) continue;
      await this.problems.attempt(stream.destination, () =>
        withFile(openCopy(stream.destination), async (file) => {
          requireUndisturbed(copy, file);
          if (receipt.mark(stream, file)) receipt.addFile(stream, file);
          await syncFile(file);
        }),
      );
    }
  }
}

function requireUndisturbed({ stream, identity, size }: Copy, file: number): void {
  const stats = fstatSync(file);
  if (identityOf(stats) !== identity || stats.size !== size) throw new Disturbed(stream.destination);
}

/** A folder counts, so that opening it tells what is wrong. */
function takesCopy(destination: string): boolean {
  const { stats } = followLinks(destination);
  return !stats || stats.isFile() || stats.isDirectory();
}

function openCopy(destination: string): number {
  const { path, stats } = followLinks(destination);
  if (stats?.isFile()) requireWritable(path, stats);
  return openMakingFolders(path, APPEND, 0o644);
}

/** The other names of a file with hard links keep what they have, as they do when staged output replaces it. */
function openEmptied(destination: string): number {
  const { path, stats } = followLinks(destination);
  if (stats?.isFile()) requireWritable(path, stats);
  if (stats?.isFile() && stats.nlink > 1) {
    const old = open(path, APPEND);
    try {
      unlink(path);
      closeSync(open(path, APPEND, 0o600));
      inheritAccess(path, `/proc/self/fd/${old}`, stats, stats.mode);
    } finally {
      closeSync(old);
    }
  }
  return openMakingFolders(path, APPEND | constants.O_TRUNC, 0o644);
}
