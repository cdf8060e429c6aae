import { closeSync } from "node:fs";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import { BrokenChannel, type Conversation, type Entry, isEntry } from "./conversation.ts";
import type { Layout } from "./messages.ts";
import { below, checkName, refusal } from "./names.ts";
import { holdFor } from "./problems.ts";
import { fillFile, receiveFolder, recreateFile } from "./receive-tree.ts";
import type { Fetched, Inputs, Snapshot } from "./sandbox-files.ts";
import { stampFiles } from "./snapshot.ts";

export async function fetchInputs(peer: Conversation, folder: string, job: AdRecord): Promise<Fetched> {
  await peer.say({ kind: "fetch" });
  let layout: Layout | undefined;
  let bytes = 0;
  let path = folder;
  try {
    for (;;) {
      const heard = await peer.hear();
      if (isEntry(heard)) {
        path = below(folder, heard.name);
        bytes += await receive(heard, path);
      } else if (heard.kind === "layout") {
        layout = heard;
      } else if (heard.kind === "done" && heard.hold) {
        return { kind: "failed", hold: heard.hold };
      } else if (heard.kind === "done" && layout) {
        return { kind: "fetched", inputs: describe(folder, job, layout, bytes) };
      } else {
        throw new BrokenChannel(`unexpected ${heard.kind} among the inputs`);
      }
    }
  } catch (error) {
    return { kind: "failed", hold: holdFor("writeInput", path, error) };
  }
}

async function receive(entry: Entry, path: string): Promise<number> {
  if (entry.kind === "other") throw refusal(entry.name);
  if (entry.kind === "folder" && entry.name === "") return 0;
  checkName(entry.name);
  if (entry.kind === "folder") {
    receiveFolder(path, entry.mode);
    return 0;
  }
  const file = recreateFile(path);
  await fillFile(file, entry);
  closeSync(file);
  return entry.size;
}

function describe(folder: string, job: AdRecord, layout: Layout, bytes: number): Inputs {
  const { executable, stdin, stdout, stderr, streamed, outputs } = layout;
  for (const name of [executable, stdin, stdout, stderr, ...streamed]) if (name !== undefined) checkName(name);
  const onFailure = failureRule(ClassAd.fromRecord(job), layout);
  const snapshot = { outputs, onFailure, streamed, stamps: outputs ? [] : stampFiles(folder) };
  return { executable, stdin, stdout, stderr, streamed: streamed.length > 0, bytes, snapshot };
}

function failureRule(job: ClassAd, layout: Layout): Snapshot["onFailure"] {
  if (job.string("WhenToTransferOutput")?.toUpperCase() !== "ON_SUCCESS") return undefined;
  return { successCode: job.number("JobSuccessExitCode") ?? 0, outputs: layout.failureOutputs };
}
