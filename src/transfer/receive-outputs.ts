import { closeSync } from "node:fs";
import { basename, dirname } from "node:path";
import { getOrAdd } from "../base/collections.ts";
import { systemCodeOf } from "../base/errors.ts";
import type { RunId } from "../core/queue/outcome.ts";
import { BrokenChannel, type Conversation, type Entry, isEntry } from "./conversation.ts";
import {
  chmod,
  isMissing,
  lstat,
  makeFolders,
  mkdir,
  open,
  removeTree,
  syncFile,
  syncFolder,
  withFile,
} from "./disk.ts";
import type { Verdict } from "./messages.ts";
import type { Output, Plan } from "./plan.ts";
import { below, checkName, DETECTED, isStream, NOWHERE, Problems, type Quota, refusal } from "./problems.ts";
import {
  checkStreams,
  Disturbed,
  followLinks,
  inheritAccess,
  Receipt,
  removeStaged,
  stagingPlaces,
} from "./staging.ts";
import { StreamCopies } from "./streams.ts";
import { createFile, fillFile, receiveLink } from "./trees.ts";

/** Files that are synced together share a commit of the file system's journal. */
const MAX_UNSYNCED_FILES = 32;
const MAX_TRACKED_FOLDERS = 16;
/** Linux's flag for a descriptor that only names a file. Node.js has no name for it. */
const O_PATH = 0o10000000;
const SET_GROUP_ID = 0o2000;

type FileEntry = Extract<Entry, { kind: "file" }>;

/** Stages one upload durably, in place of any earlier one. Throws `Disturbed` if it is worth sending again at once. */
export async function receiveOutputs(peer: Conversation, run: RunId, plan: Plan, resumes: boolean): Promise<Verdict> {
  const problems = new Problems("writeOutput");
  // They were checked as the run began, but the ad or the files may have changed.
  await checkStreams(plan, problems);
  if (problems.first) return { hold: problems.first };
  const receipt = Receipt.of();
  const copies = new StreamCopies(plan, problems);
  const stage = new Stage(run, plan, receipt, problems);
  if (resumes) await copies.tell(peer);
  await stage.clear();
  try {
    for (let heard = await peer.hear(); heard.kind !== "end"; heard = await peer.hear()) {
      if (heard.kind === "append") await copies.append(peer, heard);
      else if (heard.kind === "output") await stage.begin(heard.source);
      else if (heard.kind === "retract") await stage.retract();
      else if (isEntry(heard)) await stage.add(heard);
      else throw new BrokenChannel(`unexpected ${heard.kind} among the outputs`);
    }
  } finally {
    await stage.finish();
  }
  await copies.finish(receipt);
  return { hold: problems.first, receipt: receipt.toText() };
}

class Stage {
  private readonly outputs: ReadonlyMap<string, Output>;
  private readonly quota: Quota;
  /** The output that is arriving, and where it is staged once its first entry has come. */
  private current: { readonly output: Output; staging?: string } | undefined;
  private lastFile: string | undefined;
  /** Where each output is staged, with its destination. */
  private readonly roots = new Map<string, string>();
  /** Descriptors of the folders that the roots are in, to find them again if they are renamed. */
  private readonly tracked = new Map<string, number>();
  private readonly unsyncedFiles: { readonly file: number; readonly path: string; readonly destination: string }[] = [];
  private readonly unsyncedFolders = new Set<string>();

  constructor(
    private readonly run: RunId,
    private readonly plan: Plan,
    private readonly receipt: Receipt,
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

  async finish(): Promise<void> {
    try {
      await Promise.all([this.syncFiles(), this.syncFolders()]);
      await this.requireRoots();
    } finally {
      for (const folder of this.tracked.values()) closeSync(folder);
    }
  }

  begin(source: string): Promise<void> {
    const output = this.outputs.get(source);
    this.current = output && { output };
    return this.problems.attempt(this.plan.iwd, () => {
      if (!output) throw refusal(source);
    });
  }

  async retract(): Promise<void> {
    const path = this.lastFile;
    if (path !== undefined) await this.problems.attempt(path, () => this.remove(path));
  }

  async add(entry: Entry): Promise<void> {
    this.lastFile = undefined;
    if (this.unsyncedFiles.length >= MAX_UNSYNCED_FILES) await this.syncFiles();
    const { current } = this;
    if (!current) return;
    const { output } = current;
    const destination = below(output.destination, entry.name);
    const excess = entry.kind === "file" && !isStream(output.source) && this.quota.spend(destination, entry.size);
    if (excess) {
      this.problems.first ??= excess;
      return;
    }
    await this.problems.attempt(destination, async () => {
      if (!fits(entry, output)) throw refusal(entry.name);
      if (entry.name === "") {
        current.staging = await this.addRoot(output, entry);
        return;
      }
      checkName(entry.name);
      if (current.staging === undefined) throw refusal(entry.name);
      const path = `${current.staging}/${entry.name}`;
      if (entry.kind === "link") receiveLink(current.staging, entry);
      else if (entry.kind === "file") await this.fill(createFile(path), path, entry, output);
      else {
        // Never with its parents, or a root that was removed would come back with only a part of its files.
        mkdir(path, 0o700);
        setFolderMode(path, entry.mode);
      }
      this.unsyncedFolders.add(dirname(path));
    });
  }

  private async addRoot(output: Output, entry: Entry): Promise<string> {
    if (entry.kind !== "file") {
      const [path] = this.createRoot(output, (place) => mkdir(place, 0o700));
      if (entry.kind === "folder") setFolderMode(path, entry.mode);
      this.receipt.addFolder(output);
      return path;
    }
    const [path, file] = this.createRoot(output, createFile);
    await this.fill(file, path, { ...entry, mode: stagedMode(path, entry.mode, output) }, output);
    return path;
  }

  private createRoot<Made>(output: Output, make: (place: string) => Made): [string, Made] {
    const places = stagingPlaces(this.run, this.plan, output);
    const makeWithFolders = (place: string): Made => {
      for (const changed of makeFolders(dirname(place))) this.unsyncedFolders.add(changed);
      return make(place);
    };
    let root: [string, Made];
    try {
      root = inFirstPlace(places, make);
    } catch (error) {
      if (systemCodeOf(error) !== "ENOENT") throw error;
      root = inFirstPlace(places, makeWithFolders);
    }
    const folder = dirname(root[0]);
    this.roots.set(root[0], output.destination);
    this.unsyncedFolders.add(folder);
    if (this.tracked.size < MAX_TRACKED_FOLDERS) getOrAdd(this.tracked, folder, () => open(folder, O_PATH));
    return root;
  }

  /** Half a file must not be published over a whole one. */
  private async fill(file: number, path: string, entry: FileEntry, output: Output): Promise<void> {
    try {
      await fillFile(file, entry);
    } catch (error) {
      await this.remove(path);
      throw error;
    }
    const destination =
      entry.name === "" ? output.destination : this.plan.destinationOf(below(output.name, entry.name));
    this.unsyncedFiles.push({ file, path, destination });
    this.lastFile = path;
    if (destination !== NOWHERE) this.receipt.addFile(output, file);
  }

  private remove(path: string): Promise<void> {
    this.roots.delete(path);
    return removeTree(path);
  }

  /** Also clears away what is now in a folder of another name, where nobody would look for it again. */
  private async requireRoots(): Promise<void> {
    let disturbed: string | undefined;
    for (const [root, destination] of this.roots) {
      if (!isMissing(root)) continue;
      disturbed ??= destination;
      const folder = this.tracked.get(dirname(root));
      if (folder !== undefined) await removeTree(`/proc/self/fd/${folder}/${basename(root)}`).catch(() => {});
    }
    if (disturbed !== undefined) throw new Disturbed(disturbed);
  }

  private async syncFiles(): Promise<void> {
    const syncs = this.unsyncedFiles.splice(0).map(({ file, path, destination }) =>
      this.problems.attempt(destination, () =>
        withFile(file, syncFile).catch(async (error: unknown) => {
          await this.remove(path);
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

/** In a folder that passes its group on, as a project's does, the staged files must get that group too. */
function setFolderMode(path: string, mode: number): void {
  const present = lstat(path).mode & 0o7777;
  const wanted = mode | 0o700 | (present & SET_GROUP_ID);
  if (wanted !== present) chmod(path, wanted);
}

/** A stream is one file, and detected outputs are files at the top of the sandbox. */
function fits(entry: Entry, output: Output): boolean {
  if (isStream(output.source)) return entry.kind === "file" && entry.name === "";
  if (entry.name === "") return entry.kind === "folder" || (entry.kind === "file" && output.name !== "");
  return output.source !== DETECTED || (entry.kind === "file" && !entry.name.includes("/"));
}

/** What is to replace a private file is private while it waits beside it. */
function stagedMode(staged: string, mode: number, { destination }: Output): number {
  try {
    const { path, stats } = followLinks(destination);
    return stats?.isFile() ? mode & inheritAccess(staged, path, stats, mode) : mode;
  } catch {
    // Publishing will meet the same fault, and report it.
    return mode;
  }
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
