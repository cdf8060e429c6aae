import type { Hold } from "../core/queue/outcome.ts";
import { namesIn } from "./byte-paths.ts";
import type { Conversation } from "./conversation.ts";
import type { Verdict } from "./messages.ts";
import type { Plan } from "./plan.ts";
import { FileProblem, Problems } from "./problems.ts";
import { checkStreams } from "./replacing.ts";
import { type Admit, type Deliver, Names, TreeSender } from "./send-tree.ts";
import { beginStreams } from "./stream-copies.ts";
import { isUrl, withoutSecrets } from "./urls/url.ts";
import { versionOf, versionRead } from "./versions.ts";

/** Below this, sending a file costs less than asking whether it is needed. */
const LEAST_OFFERED_BYTES = 1 << 20;

interface Terms {
  /** The size of the largest file that the machine would keep. */
  readonly cacheBytes: number;
  /** The folder of the job's last checkpoint. */
  readonly checkpoint?: string;
}

export async function sendInputs(peer: Conversation, plan: Plan, terms: Terms): Promise<Verdict> {
  const inputs = plan.inputs();
  const { stdout, stderr } = plan.streams();
  const streamProblems = new Problems("writeOutput");
  await checkStreams(plan, streamProblems);
  const streamed = streamProblems.first ? [] : await beginStreams(plan, streamProblems);
  // Two paths may turn out to lead to the file that has just been made.
  if (streamed.length > 1) await checkStreams(plan, streamProblems);
  if (streamProblems.first) return { hold: streamProblems.first };

  const problems = new Problems("readInput");
  const { checkpoint, cacheBytes } = terms;
  const restored = checkpoint === undefined ? undefined : await restore(peer, checkpoint, problems);
  await peer.say({
    kind: "layout",
    executable: plan.executable()?.name,
    stdin: plan.stdin()?.name,
    stdout: stdout?.source,
    stderr: stderr?.source,
    streamed,
    outputs: plan.listedOutputs(),
    failureOutputs: plan.failureOutputs(),
    checkpointFiles: plan.checkpointFiles(),
    restored: checkpoint === undefined || problems.first ? undefined : namesIn(checkpoint),
    routing: plan.urlRouting(),
    plugins: plan.plugins().flatMap(({ methods, name }) => methods.map((method): [string, string] => [method, name])),
  });

  const names = new Names("rename one of them, or set preserve_relative_paths = true");
  const quota = plan.quota("input");
  const admit: Admit = (path, name, stats) => {
    const isRestoredFolder = restored?.get(name);
    if (problems.first || (isRestoredFolder !== undefined && !(isRestoredFolder && stats.isDirectory()))) return false;
    if (!names.take(path, name, stats)) return stats.isDirectory();
    if (stats.isFile()) problems.first = quota.spend(path, stats.size);
    return !problems.first;
  };
  // The file is open by now, so its owner's right to read it is checked even if the machine has it already.
  const offerLarge: Deliver = async (file, header, send) =>
    header.size < LEAST_OFFERED_BYTES || header.size > cacheBytes
      ? send()
      : peer.say({ kind: "offer", ...header, version: await versionOf(file) });
  const sender = new TreeSender(peer, problems, { admit, deliver: offerLarge });
  for (const { path, name, mode } of inputs) {
    if (!isUrl(path)) await sender.send(path, name, mode);
    else if (!restored?.has(name)) {
      await problems.attempt(withoutSecrets(path), async () => {
        if (names.take(path, name)) await peer.say({ kind: "download", url: path, name, mode: mode ?? 0o644 });
      });
    }
  }
  return { hold: problems.first, skipped: sender.skipped.list() };
}

/** Sends those of the offered inputs that the machine lacks. The names only choose among the job's own inputs. */
export async function sendWanted(peer: Conversation, plan: Plan, names: readonly string[]): Promise<Hold | undefined> {
  const wanted = new Set(names);
  const problems = new Problems("readInput");
  const sender = new TreeSender(peer, problems, {
    admit: (_path, name, stats) => wanted.size > 0 && (stats.isDirectory() || wanted.delete(name)),
    deliver: async (file, { name }, send) => {
      const version = await versionRead(file, send);
      if (version !== undefined) await peer.say({ kind: "version", name, version });
    },
  });
  for (const { path, name, mode } of plan.inputs()) if (!isUrl(path)) await sender.send(path, name, mode);
  for (const name of wanted) {
    await problems.attempt(name, () => {
      throw new FileProblem("ENOENT", "It was removed or locked while the inputs were sent", "restore it");
    });
  }
  return problems.first;
}

/** What a checkpoint has takes the place of an input of that name. Tells of each name whether it is a folder's. */
async function restore(peer: Conversation, checkpoint: string, problems: Problems): Promise<Map<string, boolean>> {
  const restored = new Map<string, boolean>();
  const note: Admit = (_path, name, stats) => Boolean(restored.set(name, stats.isDirectory()));
  await new TreeSender(peer, problems, { admit: note }).send(checkpoint, "");
  return restored;
}
