// HTCondor's file transfer protocol, as its clients speak it to a schedd. The sender opens with an ad. For each entry it
// then sends a command, a name and the contents. Before the first contents, each side lets the other go ahead. At the end
// the sender and then the receiver say how it went.
import { messageOf, UserError } from "../base/errors.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { FileHeader } from "../transfer/messages.ts";
import type { Channel } from "./channel.ts";
import { malformed } from "./values.ts";

const Command = { finished: 0, file: 1, encrypted: 2, clear: 3, proxy: 4, url: 5, folder: 6 } as const;
const GO_AHEAD_ALWAYS = 2;
const PATIENCE_SECONDS = 300;
const PIECE_BYTES = 256 * 1024;
/** Stands in for the contents of an empty file. */
const NO_CONTENTS = 666;
/** What a sender on Windows has. */
const NO_MODE = 0;

export interface Receiver {
  /** Throws a `UserError` if so many bytes have no room. */
  expect(bytes: number): Promise<void>;
  folder(name: string, mode: number): Promise<void>;
  file(header: FileHeader, pieces: AsyncIterable<Buffer> | Iterable<Buffer>): Promise<void>;
  /** Called before the sender is told that all is well. */
  finish(): Promise<void>;
}

/** The sender hears of a refusal, which is then thrown. It listens only at the start and at the end. */
export async function receiveFiles(channel: Channel, receiver: Receiver): Promise<void> {
  const opening = await channel.receive();
  opening.integer();
  let failure: UserError | undefined;
  const unlessFailed = async (work: () => Promise<void>): Promise<void> => {
    try {
      if (!failure) await work();
    } catch (error) {
      if (!(error instanceof UserError) || error.code === "malformed-message") throw error;
      failure = error;
    }
  };
  await unlessFailed(() => receiver.expect(ClassAd.fromRecord(opening.ad()).number("SandboxSize") ?? 0));
  for (let isFirst = true; ; isFirst = false) {
    const command = (await channel.receive()).integer();
    if (command === Command.finished) break;
    const name = (await channel.receive()).string();
    if (isFirst) {
      await grantGoAhead(channel, failure);
      await awaitGoAhead(channel);
    }
    if (command === Command.url) await channel.receive();
    else if (command === Command.folder) {
      const mode = modeOf((await channel.receive()).integer());
      await unlessFailed(() => receiver.folder(name, mode));
    } else if (command === Command.proxy) {
      const proxy = await receiveProxy(channel);
      await unlessFailed(() => receiver.file({ name, mode: 0o600, size: proxy.length }, [proxy]));
    } else if (command >= Command.file && command <= Command.clear) {
      const mode = modeOf((await channel.receive()).integer());
      const contents = new Contents(channel, (await channel.receive()).integer());
      await unlessFailed(() => receiver.file({ name, mode, size: contents.size }, contents.pieces()));
      await contents.skipRest();
    } else throw malformed(`${command} is no command of a file transfer`);
  }
  const theirs = failureIn((await channel.receive()).ad());
  failure ??= theirs;
  await unlessFailed(() => receiver.finish());
  await channel.send(verdictOf(failure, 0));
  if (failure) throw failure;
}

class Contents {
  private lackingBytes: number;

  constructor(
    private readonly channel: Channel,
    readonly size: number,
  ) {
    if (!Number.isSafeInteger(size) || size < 0) throw malformed("a file has no size");
    this.lackingBytes = size;
  }

  async *pieces(): AsyncGenerator<Buffer> {
    while (this.lackingBytes > 0) yield await this.next();
  }

  async skipRest(): Promise<void> {
    while (this.lackingBytes > 0) await this.next();
    if (this.size === 0) await this.channel.receive();
  }

  private async next(): Promise<Buffer> {
    const piece = await this.channel.receiveBytes(Math.min(PIECE_BYTES, this.lackingBytes));
    if (piece.length === 0 || piece.length > this.lackingBytes)
      throw malformed("a file is not of the size that it claims");
    this.lackingBytes -= piece.length;
    return piece;
  }
}

/** A file on its own, outside a transfer. */
export async function receiveSmallFile(channel: Channel, mostBytes: number): Promise<Buffer> {
  const contents = new Contents(channel, (await channel.receive()).integer());
  if (contents.size > mostBytes) throw malformed(`a file is over ${mostBytes} bytes`);
  const pieces: Buffer[] = [];
  for await (const piece of contents.pieces()) pieces.push(piece);
  await contents.skipRest();
  return Buffer.concat(pieces);
}

/** The sender signs a new key of the receiver's, so that its own never travels. */
export async function receiveProxy(channel: Channel): Promise<Buffer> {
  const { requestProxy } = await import("../net/certificates.ts");
  const { request, assemble } = await requestProxy();
  await channel.send(request);
  const certificates = (await channel.receive()).block();
  try {
    return Buffer.from(assemble(certificates));
  } catch (error) {
    throw malformed(`its delegated proxy cannot be read: ${messageOf(error)}`);
  }
}

export type Sent =
  | { readonly name: string; readonly mode: number }
  | (FileHeader & { readonly pieces: AsyncIterable<Buffer> | Iterable<Buffer> });

/** Throws what the receiver has to complain of. */
export async function sendFiles(channel: Channel, entries: readonly Sent[]): Promise<void> {
  const SandboxSize = entries.reduce((sum, entry) => sum + ("size" in entry ? entry.size : 0), 0);
  await channel.send(1, { SandboxSize });
  for (const [index, entry] of entries.entries()) {
    await channel.sendEach(["size" in entry ? Command.file : Command.folder, entry.name]);
    if (index === 0) {
      await awaitGoAhead(channel);
      await grantGoAhead(channel);
    }
    await channel.send(entry.mode);
    if (!("size" in entry)) continue;
    await channel.send(entry.size, ...(channel.isEncrypted ? [PIECE_BYTES] : []));
    // The receiver expects each message but the last to be full.
    let rest = Buffer.alloc(0);
    for await (const piece of entry.pieces)
      for (rest = Buffer.concat([rest, piece]); rest.length >= PIECE_BYTES; rest = rest.subarray(PIECE_BYTES))
        await channel.sendBytes(rest.subarray(0, PIECE_BYTES));
    if (rest.length > 0) await channel.sendBytes(rest);
    if (entry.size === 0) await channel.send(NO_CONTENTS);
  }
  await channel.sendEach([Command.finished, verdictOf(undefined, 0)]);
  const failure = failureIn((await channel.receive()).ad());
  if (failure) throw failure;
}

async function grantGoAhead(channel: Channel, failure?: UserError): Promise<void> {
  await channel.receive();
  await channel.send(verdictOf(failure, GO_AHEAD_ALWAYS));
  if (failure) throw failure;
}

async function awaitGoAhead(channel: Channel): Promise<void> {
  await channel.send(PATIENCE_SECONDS);
  let answer: AdRecord;
  do answer = (await channel.receive()).ad();
  while (answer.Result === 0);
  if (answer.Result !== GO_AHEAD_ALWAYS) throw malformed("it does not let the transfer go ahead");
}

function verdictOf(failure: UserError | undefined, success: number): AdRecord {
  if (!failure) return { Result: success };
  const HoldReason = failure.message.replace(/\s*\n\s*/g, ". ");
  return { Result: -1, TryAgain: false, HoldReasonCode: 0, HoldReasonSubCode: 0, HoldReason };
}

function failureIn({ Result, HoldReason }: AdRecord): UserError | undefined {
  const problem = typeof HoldReason === "string" ? HoldReason : "the client's transfer failed";
  return Result === 0 ? undefined : new UserError({ code: "bad-transfer", problem });
}

function modeOf(sent: number): number {
  return sent & 0o777 || (sent === NO_MODE ? 0o755 : 0o600);
}
