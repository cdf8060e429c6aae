import { isAbsolute } from "node:path";
import type { Hold } from "../core/queue/outcome.ts";
import type { Exit } from "../languages/joblog/events.ts";
import { isMissing } from "./byte-paths.ts";
import type { Conversation } from "./conversation.ts";
import { below, DETECTED } from "./names.ts";
import { landingName, OutputRoutes } from "./output-routes.ts";
import { FileProblem, Problems } from "./problems.ts";
import type { Inputs, OutputScope, Staged } from "./sandbox-files.ts";
import { hearCopies } from "./send-streams.ts";
import { type Deliver, TreeSender } from "./send-tree.ts";
import { changedFolders, detectOutputs } from "./snapshot.ts";
import { BrokenChannel } from "./wire.ts";

export async function stageOutputs(
  peer: Conversation,
  folder: string,
  inputs: Inputs,
  scope: OutputScope,
): Promise<Staged> {
  const problems = new Problems("readOutput");
  const isNamed = scope.kind === "named";
  const routing = isNamed ? undefined : inputs.snapshot.routing;
  const routes = routing && new OutputRoutes(routing);
  /** The name under which the output that is being sent returns, unless it is a standard stream. */
  let landing: string | undefined = "";
  const returns = (name: string): boolean => landing === undefined || routes?.urlOf(below(landing, name)) === undefined;
  const sender = new TreeSender(peer, problems, {
    admit: (_path, name) => returns(name),
    deliver: orRetract(peer),
    sandbox: folder,
  });

  const resumes = inputs.streamed && !isNamed;
  await peer.say({ kind: "upload", resumes });
  const followed = resumes ? await hearCopies(peer, folder, inputs, problems) : [];
  if (!Array.isArray(followed)) return { bytes: 0, hold: followed };
  for (const stream of followed) await stream.sendGrowth();

  const listed = listedFor(inputs, scope);
  let leftBehind: string[] = [];
  if (!listed) {
    await problems.attempt(folder, async () => {
      const { files, folders, strays } = detectOutputs(folder, inputs);
      leftBehind = changedFolders(folder, inputs, folders);
      for (const name of strays) sender.skipped.add(`${folder}/${name}`, "not a file, nor a link to one");
      await sendDetected(peer, sender, folder, files);
    });
  }
  const streams = isNamed ? [] : await presentStreams(folder, inputs, scope, problems);
  const isStaged = (name: string): boolean =>
    !followed.some(({ stream }) => stream === name) && !routing?.streams.some(([stream]) => stream === name);
  for (const source of new Set([...(listed ?? []), ...streams].filter(isStaged))) {
    landing = routing && !streams.includes(source) ? landingName(source, routing.keepsPaths) : undefined;
    await peer.say({ kind: "output", source });
    await sender.send(sourcePath(folder, source), "");
  }
  await peer.say({ kind: "end" });

  const { hold: refused, receipt } = await peer.expect("done");
  const hold = problems.first ?? refused;
  return {
    bytes: followed.reduce((sum, { sentBytes }) => sum + sentBytes, sender.bytes),
    receipt,
    leftBehind: leftBehind.length > 0 ? leftBehind : undefined,
    skipped: sender.skipped.list(),
    lacksOutput: problems.first && true,
    hold: hold && scope.kind === "everything" ? withExit(hold, scope.exit) : hold,
  };
}

/** A file that cannot be read to its end arrives filled up with zeros, and must not replace an older one. */
function orRetract(peer: Conversation): Deliver {
  return (_file, _header, send) =>
    send().catch(async (error: unknown) => {
      if (!(error instanceof BrokenChannel)) await peer.say({ kind: "retract" });
      throw error;
    });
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
  for (const name of names) await sender.sendUnnamed(`${folder}/${name}`, name);
}

/** A job that was stopped may never have begun. Of one that ended by itself, a missing stream is missing output. */
async function presentStreams(
  folder: string,
  { stdout, stderr }: Inputs,
  scope: OutputScope,
  problems: Problems,
): Promise<string[]> {
  const present: string[] = [];
  for (const name of new Set([stdout, stderr])) {
    if (name === undefined) continue;
    await problems.attempt(`${folder}/${name}`, () => {
      if (!isMissing(`${folder}/${name}`)) present.push(name);
      else if (scope.kind === "everything") {
        throw new FileProblem("ENOENT", "The job removed the file of a standard stream", "make the job leave it alone");
      }
    });
  }
  return present;
}

export function sourcePath(folder: string, source: string): string {
  return isAbsolute(source) ? source : `${folder}/${source}`;
}

/** A failure comes first: it is the likelier cause, and a terminal shows only the start of a reason. */
function withExit(hold: Hold, exit: Exit): Hold {
  const how = exit.kind === "code" ? `exited with code ${exit.code}` : `was killed by signal ${exit.signal}`;
  if (exit.kind === "code" && exit.code === 0) return { ...hold, reason: `${hold.reason} The job ${how}.` };
  return { ...hold, reason: `The job ${how}, so look at its standard error first. ${hold.reason}` };
}
