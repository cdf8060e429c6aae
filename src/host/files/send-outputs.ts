import { constants, fstatSync, lstatSync, openSync, statSync } from "node:fs";
import { isAbsolute } from "node:path";
import { setTimeout } from "node:timers/promises";
import type { Hold } from "../../core/queue/outcome.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import type { Conversation } from "./conversation.ts";
import { withFile } from "./disk.ts";
import { below, DETECTED } from "./names.ts";
import { landingName, OutputRoutes } from "./output-routes.ts";
import { Problems } from "./problems.ts";
import type { Inputs, OutputScope, Staged } from "./sandbox-files.ts";
import { exactPieces, TreeSender } from "./send-tree.ts";
import { changedFolders, detectOutputs } from "./snapshot.ts";
import { BrokenChannel } from "./wire.ts";

const STREAM_POLL_MS = 200;

export async function stageOutputs(
  peer: Conversation,
  folder: string,
  inputs: Inputs,
  scope: OutputScope,
): Promise<Staged> {
  const problems = new Problems("readOutput");
  const isNamed = scope.kind === "named";
  const routing = isNamed ? undefined : inputs.snapshot.routing;
  const resumes = inputs.streamed && !isNamed;
  const routes = routing && new OutputRoutes(routing);
  /** The name under which the output that is being sent returns, unless it is a standard stream. */
  let landing: string | undefined = "";
  const returns = (name: string): boolean => landing === undefined || routes?.urlOf(below(landing, name)) === undefined;
  const sender = new TreeSender(peer, problems, (_path, name) => returns(name));
  let streamedBytes = 0;
  await peer.say({ kind: "upload", resumes });
  if (resumes) {
    const offsets = await hearOffsets(peer, inputs);
    if (!(offsets instanceof Map)) return { bytes: 0, hold: offsets };
    await sendGrowth(peer, folder, offsets, problems);
    for (const offset of offsets.values()) streamedBytes += offset;
  }

  const listed = listedFor(inputs, scope);
  let leftBehind: string[] = [];
  if (!listed) {
    await problems.attempt(folder, async () => {
      const { files, folders } = detectOutputs(folder, inputs);
      leftBehind = changedFolders(folder, inputs, folders);
      await sendDetected(peer, sender, folder, files);
    });
  }
  const streams = isNamed ? [] : stagedStreams(folder, inputs);
  for (const source of [...(listed ?? []), ...streams]) {
    landing = routing && !streams.includes(source) ? landingName(source, routing.keepsPaths) : undefined;
    await peer.say({ kind: "output", source });
    await sender.send(sourcePath(folder, source), "");
  }
  await peer.say({ kind: "end" });

  const { hold: refused } = await peer.expect("done");
  const hold = problems.first ?? refused;
  return {
    bytes: sender.bytes + streamedBytes,
    leftBehind: leftBehind.length > 0 ? leftBehind : undefined,
    hold: hold && scope.kind === "everything" ? withExit(hold, scope.exit) : hold,
  };
}

/** Ends only with a hold, or by throwing when the channel closes. */
export async function followStreams(peer: Conversation, folder: string, inputs: Inputs): Promise<Hold | undefined> {
  await peer.say({ kind: "follow" });
  const offsets = await hearOffsets(peer, inputs);
  if (!(offsets instanceof Map)) return offsets;
  const problems = new Problems("readOutput");
  const verdict = peer.expect("done");
  const over = new AbortController();
  verdict.catch(() => {}).finally(() => over.abort());
  while (!over.signal.aborted) {
    await sendGrowth(peer, folder, offsets, problems);
    if (problems.first) return problems.first;
    await setTimeout(STREAM_POLL_MS, undefined, { signal: over.signal }).catch(() => {});
  }
  return (await verdict).hold;
}

async function hearOffsets(peer: Conversation, inputs: Inputs): Promise<Map<string, number> | Hold> {
  const heard = await peer.hear();
  if (heard.kind === "done" && heard.hold) return heard.hold;
  if (heard.kind !== "offsets") throw new BrokenChannel(`expected offsets, but got ${heard.kind}`);
  return new Map(heard.offsets.filter(([stream]) => inputs.snapshot.streamed.includes(stream)));
}

async function sendGrowth(
  peer: Conversation,
  folder: string,
  offsets: Map<string, number>,
  problems: Problems,
): Promise<void> {
  for (const [stream, sent] of offsets) {
    const path = `${folder}/${stream}`;
    await problems.attempt(path, async () => {
      if ((statSync(path, { throwIfNoEntry: false })?.size ?? sent) === sent) return;
      await withFile(openSync(path, constants.O_RDONLY | constants.O_NONBLOCK), async (file) => {
        const { size } = fstatSync(file);
        // The job has emptied the file and begun again.
        const restarts = size < sent;
        const offset = restarts ? 0 : sent;
        await peer.say({ kind: "append", stream, offset, restarts });
        await peer.sendFile({ name: "", mode: 0o644, size: size - offset }, exactPieces(file, offset, size));
        offsets.set(stream, size);
      });
    });
  }
}

/** Undefined if the outputs are to be detected. */
export function listedFor({ snapshot }: Inputs, scope: OutputScope): readonly string[] | undefined {
  if (scope.kind === "streams") return [];
  if (scope.kind === "named") return scope.names;
  const { onFailure, outputs } = snapshot;
  const succeeded = scope.exit.kind === "code" && scope.exit.code === onFailure?.successCode;
  return onFailure && !succeeded ? onFailure.outputs : outputs;
}

async function sendDetected(peer: Conversation, sender: TreeSender, folder: string, names: string[]): Promise<void> {
  if (names.length === 0) return;
  await peer.say({ kind: "output", source: DETECTED });
  await peer.sendFolder("", 0o700);
  for (const name of names) await sender.send(`${folder}/${name}`, name);
}

/** A stream's file is missing if the job never began or has cleaned up after itself. Neither is worth a hold. */
function stagedStreams(folder: string, { stdout, stderr, snapshot }: Inputs): string[] {
  return [...new Set([stdout, stderr])]
    .filter((name) => name !== undefined)
    .filter((name) => !snapshot.routing?.streams.some(([stream]) => stream === name))
    .filter((name) => !snapshot.streamed.includes(name) && !isMissing(`${folder}/${name}`));
}

export function sourcePath(folder: string, source: string): string {
  return isAbsolute(source) ? source : `${folder}/${source}`;
}

export function isMissing(path: string): boolean {
  try {
    return !lstatSync(path, { throwIfNoEntry: false });
  } catch {
    return false;
  }
}

/** A failure comes first: it is the likelier cause, and a terminal shows only the start of a reason. */
function withExit(hold: Hold, exit: Exit): Hold {
  const how = exit.kind === "code" ? `exited with code ${exit.code}` : `was killed by signal ${exit.signal}`;
  if (exit.kind === "code" && exit.code === 0) return { ...hold, reason: `${hold.reason} The job ${how}.` };
  return { ...hold, reason: `The job ${how}, so look at its standard error first. ${hold.reason}` };
}
