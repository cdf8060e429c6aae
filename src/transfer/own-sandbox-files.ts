import { lchownSync, mkdirSync, writeFileSync } from "node:fs";
import type { Duplex } from "node:stream";
import type { Hold } from "../core/queue/outcome.ts";
import type { Account } from "../os/system.ts";
import { converse } from "./conversation.ts";
import { fetchInputs, settleInputs } from "./fetch-inputs.ts";
import { listUploads } from "./list-uploads.ts";
import { readPiece } from "./read-piece.ts";
import type { SandboxFiles } from "./sandbox-files.ts";
import { sendCheckpoint } from "./send-checkpoint.ts";
import { stageOutputs } from "./send-outputs.ts";
import { followStreams } from "./send-streams.ts";
import { stampAt } from "./snapshot.ts";
import { diskUsageKiB, removeTree } from "./trees.ts";
import { moveUrls } from "./urls/built-in.ts";
import { briefPlugin, debriefPlugin } from "./urls/plugin-files.ts";

/** The agent's side, with the rights of this process. */
export const ownSandboxFiles: SandboxFiles = {
  create: async (folder, files) => createSandbox(folder, files),
  fetchInputs: (folder, job, channel, cacheBytes = 0) =>
    converse(channel, (peer) => fetchInputs(peer, folder, job, cacheBytes)),
  settleInputs,
  followStreams: (folder, inputs, channel, signal) =>
    untilAborted(signal, channel, () => converse(channel, (peer) => followStreams(peer, folder, inputs))),
  stageOutputs: (folder, inputs, scope, channel) =>
    converse(channel, (peer) => stageOutputs(peer, folder, inputs, scope)),
  readPiece,
  saveCheckpoint: (folder, inputs, channel) => converse(channel, (peer) => sendCheckpoint(peer, folder, inputs)),
  listUploads,
  moveUrls,
  briefPlugin,
  debriefPlugin,
  stampsOf: async (paths) => paths.map(stampAt),
  diskUsageKiB,
  remove: removeTree,
};

/** The folder changes hands last, so root never writes where the user can plant a link. */
export function createSandbox(folder: string, files: Readonly<Record<string, string>>, owner?: Account): void {
  mkdirSync(folder, 0o700);
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(`${folder}/${name}`, text, { flag: "wx", mode: 0o644 });
    if (owner) lchownSync(`${folder}/${name}`, owner.uid, owner.gid);
  }
  if (owner) lchownSync(folder, owner.uid, owner.gid);
}

/** Stops `work` by closing its channel. */
export async function untilAborted(
  signal: AbortSignal,
  channel: Duplex,
  work: () => Promise<Hold | undefined>,
): Promise<Hold | undefined> {
  const close = (): void => void channel.destroy();
  signal.addEventListener("abort", close);
  if (signal.aborted) close();
  try {
    return await work();
  } catch (error) {
    if (signal.aborted) return undefined;
    throw error;
  } finally {
    signal.removeEventListener("abort", close);
  }
}
