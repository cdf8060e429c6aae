import { closeSync } from "node:fs";
import { dirname } from "node:path";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import { chmod, makeFolders, rename, stat } from "./byte-paths.ts";
import { type Conversation, type Entry, isEntry } from "./conversation.ts";
import type { Download, Layout, Offer } from "./messages.ts";
import { below, checkName } from "./names.ts";
import { holdFor } from "./problems.ts";
import { fillFile, receiveFolder, receiveLink, recreateFile } from "./receive-tree.ts";
import type { Arrival, Fetched, Inputs, Settled, Snapshot } from "./sandbox-files.ts";
import { stampFiles } from "./snapshot.ts";
import { BrokenChannel } from "./wire.ts";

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
  await peer.say({ kind: "fetch", cacheBytes });
  const offers: Offer[] = [];
  const downloads: Download[] = [];
  let layout: Layout | undefined;
  let bytes = 0;
  let path = folder;
  try {
    for (;;) {
      const heard = await peer.hear();
      if (isEntry(heard)) {
        path = below(folder, heard.name);
        bytes += await receive(heard, folder, path);
      } else if (heard.kind === "layout") {
        layout = heard;
      } else if (heard.kind === "offer" || heard.kind === "download") {
        checkName(heard.name);
        if (heard.kind === "offer") offers.push(heard);
        else downloads.push(heard);
      } else if (heard.kind === "done" && heard.hold) {
        return { kind: "failed", hold: heard.hold };
      } else if (heard.kind === "done" && layout) {
        const pending = { offers, downloads, plugins: layout.plugins };
        return {
          kind: "fetched",
          inputs: { ...describe(folder, job, layout, bytes), skipped: heard.skipped },
          pending,
        };
      } else {
        throw new BrokenChannel(`unexpected ${heard.kind} among the inputs`);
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
      const stats = stat(path);
      // A plug-in may have fetched a whole folder.
      if (stats.isFile()) chmod(path, mode);
      bytes += stats.size;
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
  for (const name of [executable, stdin, stdout, stderr, ...streamed]) if (name !== undefined) checkName(name);
  for (const [, name] of layout.plugins) checkName(name);
  const onFailure = failureRule(ClassAd.fromRecord(job), layout);
  const stamps = outputs ? [] : stampFiles(folder, restored);
  const snapshot = { outputs, onFailure, streamed, checkpointFiles, routing, stamps };
  const uploads = routing && true;
  return { executable, stdin, stdout, stderr, streamed: streamed.length > 0, bytes, restored, uploads, snapshot };
}

function failureRule(job: ClassAd, layout: Layout): Snapshot["onFailure"] {
  if (job.string("WhenToTransferOutput")?.toUpperCase() !== "ON_SUCCESS") return undefined;
  return { successCode: job.number("JobSuccessExitCode") ?? 0, outputs: layout.failureOutputs };
}
