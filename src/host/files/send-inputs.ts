import type { Stats } from "node:fs";
import type { Hold } from "../../core/queue/outcome.ts";
import type { Conversation } from "./conversation.ts";
import type { Plan } from "./plan.ts";
import { FileProblem, Problems } from "./problems.ts";
import { type Admit, TreeSender } from "./send-tree.ts";
import { beginStreams } from "./stream-copies.ts";

export async function sendInputs(peer: Conversation, plan: Plan): Promise<Hold | undefined> {
  const [executable, stdin, listed] = [plan.executable(), plan.stdin(), plan.listedInputs()];
  const { stdout, stderr } = plan.streams();
  const streamProblems = new Problems("writeOutput");
  const streamed = await beginStreams(plan, streamProblems);
  if (streamProblems.first) return streamProblems.first;
  await peer.say({
    kind: "layout",
    executable: executable?.name,
    stdin: stdin?.name,
    stdout: stdout?.source,
    stderr: stderr?.source,
    streamed,
    outputs: plan.listedOutputs(),
    failureOutputs: plan.failureOutputs(),
  });

  const problems = new Problems("readInput");
  const admit = oncePerName();
  const sender = new TreeSender(peer, problems, (...entry) => !problems.first && admit(...entry));
  if (executable) await sender.send(executable.path, executable.name, 0o755);
  if (stdin) await sender.send(stdin.path, stdin.name, 0o644);
  for (const { path, name } of listed) await sender.send(path, name);
  return problems.first;
}

/** Folders of one name merge, and a file that is named twice goes once. Nothing replaces another in silence. */
function oncePerName(): Admit {
  const taken = new Map<string, { readonly path: string; readonly identity: string }>();
  return (path, name, stats) => {
    const identity = identityOf(stats);
    const earlier = taken.get(name);
    if (earlier && earlier.identity !== identity) {
      const problem = `It and ${earlier.path} would both be named ${name} in the job's folder`;
      throw new FileProblem("EEXIST", problem, "rename one of them, or set preserve_relative_paths = true");
    }
    if (!earlier) taken.set(name, { path, identity });
    return !earlier || stats.isDirectory();
  };
}

function identityOf(stats: Stats): string {
  return stats.isDirectory() ? "folder" : `${stats.dev}:${stats.ino}`;
}
