import type { Conversation } from "./conversation.ts";
import { AD_FILES } from "./names.ts";
import { landingName } from "./output-routes.ts";
import { Problems } from "./problems.ts";
import type { Inputs, Staged } from "./sandbox-files.ts";
import { isMissing, sourcePath } from "./send-outputs.ts";
import { TreeSender } from "./send-tree.ts";
import { detectOutputs } from "./snapshot.ts";

/** Without a list of its own, a checkpoint is the output so far. Files keep their paths, to be found there again. */
export async function sendCheckpoint(peer: Conversation, folder: string, inputs: Inputs): Promise<Staged> {
  const { checkpointFiles, outputs } = inputs.snapshot;
  const problems = new Problems("readCheckpoint");
  const sender = new TreeSender(peer, problems, (_path, name) => !problems.first && !AD_FILES.includes(name));
  const existing = (sources: readonly (string | undefined)[]): string[] =>
    sources.filter((source) => source !== undefined).filter((source) => !isMissing(sourcePath(folder, source)));
  await peer.say({ kind: "checkpoint" });
  await problems.attempt(folder, async () => {
    const files = checkpointFiles ?? existing(outputs ?? detectOutputs(folder, inputs).files);
    for (const source of new Set([...files, ...existing([inputs.stdout, inputs.stderr])])) {
      await sender.send(sourcePath(folder, source), landingName(source, true));
    }
  });
  await peer.say({ kind: "end", isSpoiled: problems.first !== undefined });
  const { hold } = await peer.expect("done");
  return { bytes: sender.bytes, hold: problems.first ?? hold };
}
