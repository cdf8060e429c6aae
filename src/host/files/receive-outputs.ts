import { chmodSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import type { Hold, RunId } from "../../core/queue/outcome.ts";
import { type Conversation, type Entry, isEntry } from "./conversation.ts";
import { syncFile, syncFolder, withFile } from "./disk.ts";
import { below, checkName, DETECTED, refusal, STDERR_NAME, STDOUT_NAME } from "./names.ts";
import type { Output, Plan } from "./plan.ts";
import { Problems } from "./problems.ts";
import type { Quota } from "./quota.ts";
import { createFile, fillFile, receiveFolder } from "./receive-tree.ts";
import { removeStaged, stagingPlaces } from "./staging.ts";
import { StreamCopies } from "./stream-copies.ts";
import { removeTree } from "./trees.ts";
import { BrokenChannel } from "./wire.ts";

/** Files that are synced together share a commit of the file system's journal. */
const MOST_UNSYNCED_FILES = 32;

/** Stages one upload durably, in place of any earlier one. */
export async function receiveOutputs(
  peer: Conversation,
  run: RunId,
  plan: Plan,
  resumes: boolean,
): Promise<Hold | undefined> {
  const problems = new Problems("writeOutput");
  const copies = new StreamCopies(plan, problems);
  const stage = new Stage(run, plan, problems);
  if (resumes) await peer.say({ kind: "offsets", offsets: await copies.offsets() });
  await stage.clear();
  try {
    for (let heard = await peer.hear(); heard.kind !== "end"; heard = await peer.hear()) {
      if (heard.kind === "append") await copies.append(peer, heard);
      else if (heard.kind === "output") await stage.begin(heard.source);
      else if (isEntry(heard)) await stage.add(heard);
      else throw new BrokenChannel(`unexpected ${heard.kind} among the outputs`);
    }
  } finally {
    await Promise.all([stage.sync(), copies.sync()]);
  }
  return problems.first;
}

class Stage {
  private readonly outputs: ReadonlyMap<string, Output>;
  private readonly quota: Quota;
  /** The output that is arriving, and where it is staged once its first entry has come. */
  private current: { readonly output: Output; staging?: string } | undefined;
  private readonly unsyncedFiles: { readonly file: number; readonly path: string; readonly destination: string }[] = [];
  private readonly unsyncedFolders = new Set<string>();

  constructor(
    private readonly run: RunId,
    private readonly plan: Plan,
    private readonly problems: Problems,
  ) {
    this.quota = plan.quota("output");
    this.outputs = new Map(plan.outputs().map((output) => [output.source, output]));
  }

  async clear(): Promise<void> {
    for (const output of this.outputs.values()) {
      await this.problems.attempt(output.destination, () => removeStaged(this.run, this.plan, output));
    }
  }

  async sync(): Promise<void> {
    await Promise.all([this.syncFiles(), this.syncFolders()]);
  }

  begin(source: string): Promise<void> {
    const output = this.outputs.get(source);
    this.current = output && { output };
    return this.problems.attempt(this.plan.iwd, () => {
      if (!output) throw refusal(source);
    });
  }

  async add(entry: Entry): Promise<void> {
    if (this.unsyncedFiles.length >= MOST_UNSYNCED_FILES) await this.syncFiles();
    const { current } = this;
    if (!current) return;
    const destination = below(current.output.destination, entry.name);
    const excess = entry.kind === "file" && !isStream(current.output) && this.quota.spend(destination, entry.size);
    if (excess) {
      this.problems.first ??= excess;
      return;
    }
    await this.problems.attempt(destination, async () => {
      if (!fits(entry, current.output)) throw refusal(entry.name);
      if (entry.name === "") {
        const places = stagingPlaces(this.run, this.plan, current.output);
        current.staging = await this.createRoot(places, entry, destination);
        return;
      }
      checkName(entry.name);
      if (current.staging === undefined) throw refusal(entry.name);
      const path = `${current.staging}/${entry.name}`;
      if (entry.kind === "folder") receiveFolder(path, entry.mode);
      else await this.fill(createFile(path), path, entry, destination);
      this.unsyncedFolders.add(dirname(path));
    });
  }

  private async createRoot(places: string[], entry: Entry, destination: string): Promise<string> {
    if (entry.kind === "folder") {
      const [path] = inFirstPlace(places, (place) => mkdirSync(place, 0o700));
      chmodSync(path, entry.mode | 0o700);
      this.unsyncedFolders.add(dirname(path));
      return path;
    }
    const [path, file] = inFirstPlace(places, createFile);
    await this.fill(file, path, entry, destination);
    this.unsyncedFolders.add(dirname(path));
    return path;
  }

  /** Half a file must not be published over a whole one. */
  private async fill(file: number, path: string, entry: Entry & { kind: "file" }, destination: string): Promise<void> {
    try {
      await fillFile(file, entry);
      this.unsyncedFiles.push({ file, path, destination });
    } catch (error) {
      await removeTree(path);
      throw error;
    }
  }

  private async syncFiles(): Promise<void> {
    const syncs = this.unsyncedFiles.splice(0).map(({ file, path, destination }) =>
      this.problems.attempt(destination, () =>
        withFile(file, syncFile).catch(async (error: unknown) => {
          await removeTree(path);
          throw error;
        }),
      ),
    );
    await Promise.all(syncs);
  }

  private async syncFolders(): Promise<void> {
    for (const folder of this.unsyncedFolders) await this.problems.attempt(folder, () => syncFolder(folder));
  }
}

function isStream({ source }: Output): boolean {
  return source === STDOUT_NAME || source === STDERR_NAME;
}

/** A stream is one file, and detected outputs are files at the top of the sandbox. */
function fits(entry: Entry, output: Output): boolean {
  if (isStream(output)) return entry.kind === "file" && entry.name === "";
  if (entry.name === "") return entry.kind === "folder" || output.name !== "";
  return output.source !== DETECTED || (entry.kind === "file" && !entry.name.includes("/"));
}

function inFirstPlace<Made>(places: readonly string[], make: (place: string) => Made): [string, Made] {
  let failure: unknown;
  for (const place of places) {
    try {
      return [place, make(place)];
    } catch (error) {
      failure ??= error;
    }
  }
  throw failure;
}
