// Both ends of a download of inputs: the access point sends them, and the agent writes them into the sandbox.
import { createHash } from "node:crypto";
import { closeSync, fstatSync, statfsSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Hold } from "../core/queue/outcome.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import { isUrl } from "../languages/submit/paths.ts";
import { BrokenChannel, type Conversation, type Entry, isEntry } from "./conversation.ts";
import { chmod, digestOfStart, makeFolders, namesIn, rename, stat, statIfThere, syncData } from "./disk.ts";
import type { Download, Layout, Offer, Verdict } from "./messages.ts";
import { stampFiles } from "./outputs.ts";
import type { Plan } from "./plan.ts";
import { below, checkName, FileProblem, holdFor, Problems } from "./problems.ts";
import type { Arrival, Fetched, Inputs, Settled, Snapshot } from "./sandbox-files.ts";
import { checkStreams } from "./staging.ts";
import { beginStreams } from "./streams.ts";
import {
  type Admit,
  type Deliver,
  fillFile,
  Names,
  receiveFolder,
  receiveLink,
  recreateFile,
  TreeSender,
} from "./trees.ts";
import { withoutSecrets } from "./urls/url.ts";

/** Below this, sending a file costs less than asking whether it is needed. */
const MIN_OFFERED_BYTES = 1 << 20;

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
  await peer.send({
    kind: "layout",
    executable: plan.executable()?.name,
    stdin: plan.stdin()?.name,
    stdout: stdout?.source,
    stderr: stderr?.source,
    streamed,
    outputs: plan.listedOutputs(),
    failureOutputs: plan.failureOutputs(),
    checkpointFiles: plan.checkpointFiles(),
    checkpointUrl: plan.checkpointUrl(),
    manifest: plan.manifest(),
    restored: checkpoint === undefined || problems.first ? undefined : namesIn(checkpoint),
    routing: plan.urlRouting(),
    plugins: plan.plugins().flatMap(({ methods, name }) => methods.map((method): [string, string] => [method, name])),
  });

  const names = new Names("rename one of them, or set preserve_relative_paths = true");
  const quota = plan.quota("input");
  const admit: Admit = (path, name, stats) => {
    const isRestoredFolder = restored?.get(name);
    if (problems.first || (isRestoredFolder !== undefined && !(isRestoredFolder && stats.isDirectory()))) return false;
    if (!stats.isSymbolicLink()) plan.guard?.check(path);
    if (!names.take(path, name, stats)) return stats.isDirectory();
    if (stats.isFile()) problems.first = quota.spend(path, stats.size);
    return !problems.first;
  };
  // The file is open by now, so its owner's right to read it is checked even if the machine has it already.
  const offerLarge: Deliver = async (file, header, send) =>
    header.size < MIN_OFFERED_BYTES || header.size > cacheBytes
      ? send()
      : peer.send({ kind: "offer", ...header, version: await versionOf(file) });
  const sender = new TreeSender(peer, problems, { admit, deliver: offerLarge });
  for (const { path, name, mode } of inputs) {
    if (!isUrl(path)) await sender.send(path, name, mode);
    else if (!restored?.has(name)) {
      await problems.attempt(withoutSecrets(path), async () => {
        if (names.take(path, name)) await peer.send({ kind: "download", url: path, name, mode: mode ?? 0o644 });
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
    admit: (path, name, stats) =>
      wanted.size > 0 && (plan.guard?.allows(path) ?? true) && (stats.isDirectory() || wanted.delete(name)),
    deliver: async (file, { name }, send) => {
      const version = await versionRead(file, send);
      if (version !== undefined) await peer.send({ kind: "version", name, version });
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

/** How coarse a file system's times can be, if they have a fraction of a second and if they have none. */
const TICK_MS = { fine: 25, coarse: 2000 };

/** tmpfs and ramfs, where a write through a memory mapping need never move a file's times. */
const IN_MEMORY = [0x01021994, 0x858458f6];

/** Names the present contents of an open file. A write moves the change time, and no user can set that back. */
export async function versionOf(file: number): Promise<string> {
  if (IN_MEMORY.includes(statfsSync(`/proc/self/fd/${file}`).type)) return digestOfStart(file, fstatSync(file).size);
  const { dev, ino, size, mtimeNs, ctimeNs } = fstatSync(file, { bigint: true });
  return createHash("sha256").update([dev, ino, size, mtimeNs, ctimeNs].join()).digest("hex");
}

/**
 * Two writes within one tick of the file system's clock leave the same times. So what is read counts as a version only
 * if that tick had passed before, and the times were the same after.
 */
export async function versionRead(file: number, read: () => Promise<void>): Promise<string | undefined> {
  const version = await versionOf(file);
  const { ctimeMs } = fstatSync(file);
  const tickMs = ctimeMs % 1000 === 0 ? TICK_MS.coarse : TICK_MS.fine;
  // A file server's clock may differ from this one by some seconds.
  if (Date.now() - ctimeMs < 10_000) await sleep(tickMs);
  // Of the writes through a memory mapping, only the first to a clean page moves the times. This cleans them all.
  await syncData(file).catch(() => {});
  await read();
  return (await versionOf(file)) === version ? version : undefined;
}

/** All that is read of the job here, as values, since an expression could refer to the rest. */
export function failureRuleRecordOf(job: ClassAd): AdRecord {
  return {
    WhenToTransferOutput: job.string("WhenToTransferOutput") ?? "",
    JobSuccessExitCode: job.number("JobSuccessExitCode") ?? 0,
  };
}

export async function fetchInputs(
  peer: Conversation,
  folder: string,
  job: AdRecord,
  cacheBytes: number,
): Promise<Fetched> {
  await peer.send({ kind: "fetch", cacheBytes });
  const offers: Offer[] = [];
  const downloads: Download[] = [];
  let layout: Layout | undefined;
  let bytes = 0;
  let files = 0;
  let path = folder;
  try {
    for (;;) {
      const incoming = await peer.receive();
      if (isEntry(incoming)) {
        path = below(folder, incoming.name);
        bytes += await receive(incoming, folder, path);
        if (incoming.kind === "file") files++;
      } else if (incoming.kind === "layout") {
        layout = incoming;
      } else if (incoming.kind === "offer" || incoming.kind === "download") {
        checkName(incoming.name);
        if (incoming.kind === "offer") offers.push(incoming);
        else downloads.push(incoming);
      } else if (incoming.kind === "done" && incoming.hold) {
        return { kind: "failed", hold: incoming.hold };
      } else if (incoming.kind === "done" && layout) {
        const pending = { offers, downloads, plugins: layout.plugins };
        return {
          kind: "fetched",
          inputs: { ...describe(folder, job, layout, bytes), skipped: incoming.skipped },
          pending,
          files,
        };
      } else {
        throw new BrokenChannel(`unexpected ${incoming.kind} among the inputs`);
      }
    }
  } catch (error) {
    return { kind: "failed", hold: holdFor("writeInput", path, error) };
  }
}

export async function settleInputs(folder: string, inputs: Inputs, arrivals: readonly Arrival[]): Promise<Settled> {
  let { bytes } = inputs;
  let path = folder;
  try {
    for (const { name, mode, temporary } of arrivals) {
      path = `${folder}/${name}`;
      if (temporary !== undefined) {
        makeFolders(dirname(path));
        rename(`${folder}/${temporary}`, path);
      }
      // A plug-in may have fetched a whole folder, or made files of other names.
      const stats = temporary === undefined ? statIfThere(path) : stat(path);
      if (stats?.isFile()) chmod(path, mode);
      bytes += stats?.size ?? 0;
    }
    const stamps = inputs.snapshot.outputs ? [] : stampFiles(folder, inputs.restored);
    return { kind: "fetched", inputs: { ...inputs, bytes, snapshot: { ...inputs.snapshot, stamps } } };
  } catch (error) {
    return { kind: "failed", hold: holdFor("writeInput", path, error) };
  }
}

async function receive(entry: Entry, folder: string, path: string): Promise<number> {
  if (entry.kind === "folder" && entry.name === "") return 0;
  checkName(entry.name);
  if (entry.kind !== "file") {
    if (entry.kind === "folder") receiveFolder(path, entry.mode);
    else receiveLink(folder, entry);
    return 0;
  }
  const file = recreateFile(path);
  await fillFile(file, entry);
  closeSync(file);
  return entry.size;
}

function describe(folder: string, job: AdRecord, layout: Layout, bytes: number): Inputs {
  const { executable, stdin, stdout, stderr, streamed, outputs, checkpointFiles, restored, routing } = layout;
  const { checkpointUrl, manifest } = layout;
  for (const name of [executable, stdin, stdout, stderr, manifest, ...streamed])
    if (name !== undefined) checkName(name);
  for (const [, name] of layout.plugins) checkName(name);
  const onFailure = failureRule(ClassAd.fromRecord(job), layout);
  const stamps = outputs ? [] : stampFiles(folder, restored);
  const snapshot = { outputs, onFailure, streamed, checkpointFiles, checkpointUrl, manifest, routing, stamps };
  const uploads = routing && true;
  return { executable, stdin, stdout, stderr, streamed: streamed.length > 0, bytes, restored, uploads, snapshot };
}

function failureRule(job: ClassAd, layout: Layout): Snapshot["onFailure"] {
  if (job.string("WhenToTransferOutput")?.toUpperCase() !== "ON_SUCCESS") return undefined;
  return { successCode: job.number("JobSuccessExitCode") ?? 0, outputs: layout.failureOutputs };
}

/** The names that arrived, each with its version unless it was changing. */
export type Received = Map<string, string | undefined>;

/** Fetches inputs that the access point has only offered. `paths` says, by name, where each is to be written. */
export async function fetchOffered(peer: Conversation, paths: ReadonlyMap<string, string>): Promise<Received | Hold> {
  await peer.send({ kind: "want", names: [...paths.keys()] });
  const received: Received = new Map();
  for (;;) {
    const incoming = await peer.receive();
    if (incoming.kind === "done") return incoming.hold ?? received;
    if (incoming.kind === "folder") continue;
    if (incoming.kind === "version" && received.has(incoming.name)) {
      received.set(incoming.name, incoming.version);
      continue;
    }
    const path = incoming.kind === "file" ? paths.get(incoming.name) : undefined;
    if (incoming.kind !== "file" || path === undefined) throw new BrokenChannel(`unexpected ${incoming.kind}`);
    try {
      const file = recreateFile(path);
      await fillFile(file, { ...incoming, mode: 0o600 });
      closeSync(file);
    } catch (error) {
      return holdFor("writeInput", incoming.name, error);
    }
    received.set(incoming.name, undefined);
  }
}
