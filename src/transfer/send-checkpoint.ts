import { isMissing } from "./byte-paths.ts";
import type { Conversation } from "./conversation.ts";
import { AD_FILES } from "./names.ts";
import { landingName } from "./output-routes.ts";
import { Problems } from "./problems.ts";
import type { Inputs, Staged } from "./sandbox-files.ts";
import { sourcePath } from "./send-outputs.ts";
import { type Admit, Names, TreeSender } from "./send-tree.ts";
import { changedFolders, detectOutputs } from "./snapshot.ts";

/** Without a list of its own, a checkpoint is the output so far. Files keep their paths, to be found there again. */
export async function sendCheckpoint(peer: Conversation, folder: string, inputs: Inputs): Promise<Staged> {
  const { checkpointFiles, outputs } = inputs.snapshot;
  const problems = new Problems("readCheckpoint");
  const names = new Names("rename one of them");
  const admit: Admit = (path, name, stats) =>
    !problems.first && !AD_FILES.includes(name) && (names.take(path, name, stats) || stats.isDirectory());
  const sender = new TreeSender(peer, problems, { admit, sandbox: folder });
  const existing = (sources: readonly (string | undefined)[]): string[] =>
    sources.filter((source) => source !== undefined).filter((source) => !isMissing(sourcePath(folder, source)));
  await peer.say({ kind: "checkpoint" });
  await problems.attempt(folder, async () => {
    const files = checkpointFiles ?? existing(outputs ?? workSoFar(folder, inputs));
    for (const source of new Set([...files, ...existing([inputs.stdout, inputs.stderr])])) {
      await sender.send(sourcePath(folder, source), landingName(source, true));
    }
  });
  await peer.say({ kind: "end", isSpoiled: problems.first !== undefined });
  const { hold } = await peer.expect("done");
  return { bytes: sender.bytes, skipped: sender.skipped.list(), hold: problems.first ?? hold };
}

/** With the folders, or a job would go on from a state that tells of files which are gone. */
function workSoFar(folder: string, inputs: Inputs): string[] {
  const { files, folders } = detectOutputs(folder, inputs);
  return [...files, ...changedFolders(folder, inputs, folders)];
}
