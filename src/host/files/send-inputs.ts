import { readdirSync, type Stats } from "node:fs";
import type { Hold } from "../../core/queue/outcome.ts";
import { isUrl, withoutSecrets } from "../urls/url.ts";
import type { Conversation } from "./conversation.ts";
import type { Plan } from "./plan.ts";
import { FileProblem, Problems } from "./problems.ts";
import { type Admit, type Deliver, TreeSender } from "./send-tree.ts";
import { beginStreams } from "./stream-copies.ts";
import { versionOf, versionRead } from "./versions.ts";

/** Below this, sending a file costs less than asking whether it is needed. */
const LEAST_OFFERED_BYTES = 1 << 20;

interface Terms {
  /** The size of the largest file that the machine would keep. */
  readonly cacheBytes: number;
  /** The folder of the job's last checkpoint. */
  readonly checkpoint?: string;
}

export async function sendInputs(peer: Conversation, plan: Plan, terms: Terms): Promise<Hold | undefined> {
  const inputs = plan.inputs();
  const { stdout, stderr } = plan.streams();
  const streamProblems = new Problems("writeOutput");
  const streamed = await beginStreams(plan, streamProblems);
  if (streamProblems.first) return streamProblems.first;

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
    restored: checkpoint === undefined || problems.first ? undefined : readdirSync(checkpoint),
    routing: plan.urlRouting(),
    plugins: plan.plugins().flatMap(({ methods, name }) => methods.map((method): [string, string] => [method, name])),
  });

  const names = new Names();
  const quota = plan.quota("input");
  const admit: Admit = (path, name, stats) => {
    const isRestoredFolder = restored?.get(name);
    if (problems.first || (isRestoredFolder !== undefined && !(isRestoredFolder && stats.isDirectory()))) return false;
    if (!names.take(path, name, stats)) return stats.isDirectory();
    if (stats.isFile()) problems.first = quota.spend(path, stats.size);
    return !problems.first;
  };
  // The file is open by now, so its owner's right to read it is checked even if the machine has it already.
  const offerLarge: Deliver = (file, header, send) =>
    header.size < LEAST_OFFERED_BYTES || header.size > cacheBytes
      ? send()
      : peer.say({ kind: "offer", ...header, version: versionOf(file) });
  const sender = new TreeSender(peer, problems, admit, offerLarge);
  for (const { path, name, mode } of inputs) {
    if (!isUrl(path)) await sender.send(path, name, mode);
    else if (!restored?.has(name)) {
      await problems.attempt(withoutSecrets(path), async () => {
        if (names.take(path, name)) await peer.say({ kind: "download", url: path, name, mode: mode ?? 0o644 });
      });
    }
  }
  return problems.first;
}

/** Sends those of the offered inputs that the machine lacks. The names only choose among the job's own inputs. */
export async function sendWanted(peer: Conversation, plan: Plan, names: readonly string[]): Promise<Hold | undefined> {
  const wanted = new Set(names);
  const problems = new Problems("readInput");
  const sender = new TreeSender(
    peer,
    problems,
    (_path, name, stats) => wanted.size > 0 && (stats.isDirectory() || wanted.delete(name)),
    async (file, { name }, send) => {
      const version = await versionRead(file, send);
      if (version !== undefined) await peer.say({ kind: "version", name, version });
    },
  );
  for (const { path, name, mode } of plan.inputs()) if (!isUrl(path)) await sender.send(path, name, mode);
  return problems.first;
}

/** What a checkpoint has takes the place of an input of that name. Tells of each name whether it is a folder's. */
async function restore(peer: Conversation, checkpoint: string, problems: Problems): Promise<Map<string, boolean>> {
  const restored = new Map<string, boolean>();
  const note: Admit = (_path, name, stats) => Boolean(restored.set(name, stats.isDirectory()));
  await new TreeSender(peer, problems, note).send(checkpoint, "");
  return restored;
}

/** Folders of one name merge, and a file that is named twice goes once. Nothing replaces another in silence. */
class Names {
  private readonly taken = new Map<string, { readonly path: string; readonly identity: string }>();

  /** False if the same thing has the name already. A URL has no `stats`. */
  take(path: string, name: string, stats?: Stats): boolean {
    const identity = stats ? identityOf(stats) : path;
    const earlier = this.taken.get(name);
    if (earlier && earlier.identity !== identity) {
      const problem = `It and ${withoutSecrets(earlier.path)} would both be named ${name} in the job's folder`;
      throw new FileProblem("EEXIST", problem, "rename one of them, or set preserve_relative_paths = true");
    }
    if (!earlier) this.taken.set(name, { path, identity });
    return !earlier;
  }
}

function identityOf(stats: Stats): string {
  return stats.isDirectory() ? "folder" : `${stats.dev}:${stats.ino}`;
}
