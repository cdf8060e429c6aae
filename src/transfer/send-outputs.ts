import { constants, type Stats } from "node:fs";
import { isAbsolute } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import type { Hold } from "../core/queue/outcome.ts";
import type { Exit } from "../languages/joblog/events.ts";
import { BrokenChannel, type Conversation } from "./conversation.ts";
import { access, entriesOf, identityOf, isMissing, lstat, lstatIfThere, namesIn, setTimes, stat } from "./disk.ts";
import { landingName, OutputRoutes } from "./plan.ts";
import {
  AD_FILES,
  below,
  DETECTED,
  FileProblem,
  isStream,
  OWN_PREFIX,
  Problems,
  STAGING_PREFIX,
  STDERR_NAME,
  STDOUT_NAME,
} from "./problems.ts";
import type { Inputs, OutputScope, Snapshot, Staged, Uploads } from "./sandbox-files.ts";
import { hearCopies } from "./streams.ts";
import { type Admit, type Deliver, linkedFolder, Names, Skipped, TreeSender, targetOf } from "./trees.ts";
import { type UrlMove, urlBelow, withoutSecrets } from "./urls/url.ts";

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
function listedFor({ snapshot }: Inputs, scope: OutputScope): readonly string[] | undefined {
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

function sourcePath(folder: string, source: string): string {
  return isAbsolute(source) ? source : `${folder}/${source}`;
}

/** A failure comes first: it is the likelier cause, and a terminal shows only the start of a reason. */
function withExit(hold: Hold, exit: Exit): Hold {
  const how = exit.kind === "code" ? `exited with code ${exit.code}` : `was killed by signal ${exit.signal}`;
  if (exit.kind === "code" && exit.code === 0) return { ...hold, reason: `${hold.reason} The job ${how}.` };
  return { ...hold, reason: `The job ${how}, so look at its standard error first. ${hold.reason}` };
}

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

/** The outputs that go to URLs. One that is missing is left to `stageOutputs` to complain of. */
export async function listUploads(folder: string, inputs: Inputs, scope: OutputScope): Promise<Uploads> {
  const { routing } = inputs.snapshot;
  if (!routing || scope.kind === "named") return { moves: [], bytes: 0 };
  const routes = new OutputRoutes(routing);
  const problems = new Problems("readOutput");
  const skipped = new Skipped(folder);
  const moves = new Map<string, UrlMove & { readonly identity: string }>();
  let bytes = 0;

  const list = async (path: string, name: string, url: string | undefined, isNamed: boolean): Promise<void> => {
    const own = lstatIfThere(path);
    if (!own) return;
    if (own.isDirectory()) {
      for (const child of namesIn(path).filter((entry) => !entry.startsWith(STAGING_PREFIX))) {
        const inner = below(name, child);
        const innerUrl = routes.urlOf(inner) ?? (url && urlBelow(url, child));
        await visit(`${path.replace(/\/$/, "")}/${child}`, inner, innerUrl, false);
      }
      return;
    }
    if (url === undefined) return;
    const stats = isNamed ? stat(path) : targetOf(path);
    if (isNamed && stats?.isDirectory()) throw linkedFolder();
    if (!stats?.isFile()) return skipped.add(path, "not a file, nor a link to one");
    access(path, constants.R_OK);
    const identity = identityOf(stats);
    const earlier = moves.get(url);
    if (earlier?.identity === identity || (earlier && stats.size === 0 && isStream(name))) return;
    if (earlier) {
      const problem = `It and ${earlier.path} would both be sent to ${withoutSecrets(url)}`;
      throw new FileProblem("EEXIST", problem, "rename or remap one of them, or set preserve_relative_paths = true");
    }
    moves.set(url, { url, path, identity });
    bytes += stats.size;
  };
  const visit = (path: string, name: string, url: string | undefined, isNamed: boolean): Promise<void> =>
    problems.attempt(path, () =>
      list(path, name, url, isNamed).catch((error: unknown) => {
        if (isNamed) throw error;
        if (url !== undefined) skipped.addFailure(path, error);
        else if (error instanceof FileProblem) throw error;
      }),
    );

  const listed = listedFor(inputs, scope);
  for (const source of listed ?? detectOutputs(folder, inputs).files) {
    const name = landingName(source, routing.keepsPaths);
    await visit(sourcePath(folder, source), name, routes.urlOf(name), listed !== undefined);
  }
  for (const [stream, url] of routing.streams) await visit(`${folder}/${stream}`, stream, url, true);
  return {
    moves: Array.from(moves.values(), ({ url, path }) => ({ url, path })),
    bytes,
    skipped: skipped.list(),
    hold: problems.first,
  };
}

/** Tells what a job has made or changed in its sandbox from what arrived there. */

const NEVER_DETECTED = new Set([STDOUT_NAME, STDERR_NAME, ...AD_FILES]);

export interface Detected {
  /** The files at the top of the sandbox that are new or changed. */
  readonly files: string[];
  /** All the folders there. They return only when they are listed. */
  readonly folders: string[];
  /** What else is there: pipes, sockets, and links that lead to no file. */
  readonly strays: string[];
}

/**
 * Each file is first made a second older, or a write within one tick of the kernel's clock could go unseen. The files
 * of a folder all get the same time, which is the folder's stamp. What is `restored` from a checkpoint gets no stamp,
 * since it is the job's own work.
 */
export function stampFiles(folder: string, restored: readonly string[] = []): Snapshot["stamps"] {
  const unstamped = new Set(restored);
  const earlierSeconds = Math.floor(Date.now() / 1000) - 1;
  const stamps: [string, string][] = [];
  for (const entry of entriesOf(folder)) {
    const { name } = entry;
    const path = `${folder}/${name}`;
    if (isOwn(name) || unstamped.has(name)) continue;
    if (entry.isFile()) {
      setTimes(path, earlierSeconds);
      stamps.push([name, stampOf(stat(path))]);
    } else if (entry.isDirectory()) {
      for (const file of filesBelow(path)) setTimes(file, earlierSeconds);
      stamps.push([name, String(1000 * earlierSeconds)]);
    }
  }
  return stamps;
}

function detectOutputs(folder: string, { executable, snapshot }: Inputs): Detected {
  const stamps = new Map(snapshot.stamps);
  const detected: Detected = { files: [], folders: [], strays: [] };
  for (const entry of entriesOf(folder)) {
    const { name } = entry;
    if (isOwn(name) || name === executable) continue;
    const stats = entry.isDirectory() ? undefined : targetOf(`${folder}/${name}`);
    if (!stats?.isFile()) (entry.isDirectory() ? detected.folders : detected.strays).push(name);
    else if (stamps.get(name) !== stampOf(stats)) detected.files.push(name);
  }
  return detected;
}

/** Those of the folders at the top of a sandbox that have a new or changed file, or cannot be searched for one. */
function changedFolders(folder: string, { snapshot }: Inputs, names: readonly string[]): string[] {
  const stamps = new Map(snapshot.stamps);
  return names.filter((name) => {
    try {
      for (const file of filesBelow(`${folder}/${name}`)) {
        if (String(lstat(file).mtimeMs) !== stamps.get(name)) return true;
      }
      return false;
    } catch (error) {
      if (systemCodeOf(error) === undefined) throw error;
      return true;
    }
  });
}

function* filesBelow(top: string): Generator<string> {
  const waiting = [top];
  for (let folder = waiting.pop(); folder; folder = waiting.pop()) {
    for (const entry of entriesOf(folder)) {
      if (entry.isFile()) yield `${folder}/${entry.name}`;
      else if (entry.isDirectory()) waiting.push(`${folder}/${entry.name}`);
    }
  }
}

function isOwn(name: string): boolean {
  return NEVER_DETECTED.has(name) || name.startsWith(OWN_PREFIX);
}

/** The time of the last change of status is part of it, since a copy can keep its original's other times. */
export function stampAt(path: string): string | false {
  try {
    const stats = stat(path);
    return stats.isFile() ? `${stampOf(stats)}:${stats.ctimeMs}` : "";
  } catch (error) {
    return systemCodeOf(error) === "ENOENT" ? false : "";
  }
}

function stampOf({ ino, size, mtimeMs }: Stats): string {
  return `${ino}:${size}:${mtimeMs}`;
}
