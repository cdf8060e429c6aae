import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import {
  chmodSync,
  existsSync,
  lchownSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { uptime } from "node:os";
import { dirname } from "node:path";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import { systemPath } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import { bootId } from "../../os/system.ts";
import { removeTree } from "../../transfer/disk.ts";
import type { Inputs } from "../../transfer/sandbox-files.ts";
import { roomKiB } from "../linux/health.ts";
import type { RunHeader, Scratch, UrlSetup } from "./run-record.ts";
import { filesOf, isOurs } from "./scratch.ts";

const FOLDER = ".kuntur-kept";
const RECORD = /^(.+)\.json$/;
const SYNCED = "synced";
const REVIEW_MS = 500;
const SYNC_MS = 30_000;
const MAX_SANDBOXES = 20_000;
/** What running jobs can write beyond their promises before a review has made room. */
const HEADROOM_KIB = 4 * 2 ** 20;

export interface KeepLimits {
  readonly folderMs: number;
  readonly maxFolderKiB: number;
  readonly minFreeKiB: number;
}

export function keepLimitsOf(config: Config): KeepLimits {
  return {
    folderMs: 3_600_000 * config.number("KUNTUR_KEEP_FOLDERS_HOURS"),
    maxFolderKiB: 1024 * config.number("KUNTUR_KEEP_FOLDERS_MB"),
    minFreeKiB: 1024 * config.number("KUNTUR_MIN_FREE_DISK"),
  };
}

/** Kept data gives way to jobs, so the room that it takes counts as free. */
export function keptKiB(execute: string): number {
  const folder = `${execute}/${FOLDER}`;
  return existsSync(folder) ? sizeOf(recordsIn(folder)) : 0;
}

/** What an ended run has left on its machine. */
export interface KeptFiles {
  readonly run: RunId;
  readonly header: RunHeader;
  readonly inputs: Inputs;
  readonly urls?: UrlSetup;
  /** How the job ended, for as long as its output is undelivered. The whole sandbox stays that long. */
  readonly exit?: Exit;
  /** The folders that default transfer leaves behind. */
  readonly folders: readonly string[];
  readonly kiB: number;
}

/** Room that jobs may need. Undelivered output is not given up for a request that may never be used. */
interface Demand {
  readonly kiB: number;
  readonly takesOutput: boolean;
}

/** The header's scratch is where the files are now. */
export interface KeptSandbox extends KeptFiles {
  readonly keptAtMs: number;
  readonly boot: string;
  readonly uptimeSeconds: number;
  /** How many names it had at its top. */
  readonly entries: number;
}

/**
 * Keeps the output that could not be delivered, and the folders that default transfer left behind, within limits.
 *
 * Each sandbox lies under a random name in a folder that others can pass through but not list. So the helper that is told
 * the name can read it, and a later job under the same account cannot.
 */
export class KeptSandboxes {
  /** Oldest first. */
  private readonly byRun = new Map<RunId, KeptSandbox>();
  private readonly boot = bootId();
  private folder = "";
  private timer: NodeJS.Timeout | undefined;
  /** One removal at a time, or each would go by room that the others are about to free. */
  private removing = Promise.resolve();
  private syncTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly log: Log,
    private readonly limits: () => KeepLimits,
    /** The disk that running jobs may count on. */
    private readonly promisedKiB: () => number,
  ) {}

  get undelivered(): RunId[] {
    return [...this.byRun.values()].flatMap(({ run, exit }) => (exit ? run : []));
  }

  /** One that somebody has cleared up, in whole or in part, must not pass for the job's result. */
  find(run: RunId): KeptSandbox | undefined {
    const kept = this.byRun.get(run);
    const path = kept?.header.scratch.path;
    return path && existsSync(path) && readdirSync(path).length >= kept.entries ? kept : undefined;
  }

  /** Takes over what an earlier agent kept, except what a power cut may have left half written. */
  open(execute: string): void {
    this.folder = `${execute}/${FOLDER}`;
    if (!existsSync(this.folder)) return;
    const names = readdirSync(this.folder);
    const syncedAtMs = names.includes(SYNCED) ? Number(readFileSync(`${this.folder}/${SYNCED}`, "utf8")) : 0;
    const sound = recordsIn(this.folder)
      .filter((kept) => kept.boot === this.boot || kept.keptAtMs < syncedAtMs)
      .sort((a, b) => a.keptAtMs - b.keptAtMs);
    const wanted = new Set(sound.flatMap((kept) => [kept.header.scratch.path, this.recordOf(kept.run)]));
    for (const kept of sound) this.byRun.set(kept.run, kept);
    for (const path of names.filter((name) => name !== SYNCED).map((name) => `${this.folder}/${name}`))
      if (!wanted.has(path)) removeTree(path).catch((error: unknown) => this.complain(path, error));
    if (sound.length > 0) this.watch();
  }

  /** Takes what is to be kept out of the sandbox. The caller removes whatever is still there. */
  keep(files: KeptFiles): void {
    const { run, header, urls, exit, folders } = files;
    // The last agent may have died just after keeping it.
    if (this.byRun.has(run)) return;
    const { path: from, account } = header.scratch;
    const scratch = { path: `${this.folder}/${randomUUID()}`, account };
    mkdirSync(this.folder, { recursive: true, mode: 0o711 });
    if (exit) renameSync(from, scratch.path);
    else moveFolders(header.scratch, scratch, folders);
    const moved = (text: string): string => text.replaceAll(from, scratch.path);
    this.save({
      ...files,
      header: { ...header, scratch, cgroup: undefined },
      urls: exit && urls && JSON.parse(moved(JSON.stringify(urls))),
      keptAtMs: Date.now(),
      boot: this.boot,
      uptimeSeconds: uptime(),
      entries: readdirSync(scratch.path).length,
    });
    this.watch();
    if (!exit) void this.measure(run, scratch);
  }

  /** For jobs that may write this much faster than the next review comes. */
  makeRoom(demand: Demand): void {
    if (this.byRun.size > 0 && this.roomKiB() < demand.kiB) void this.removeExcess(demand);
  }

  noteFolders(run: RunId, folders: readonly string[]): void {
    const kept = this.byRun.get(run);
    if (kept) this.save({ ...kept, folders });
  }

  /** The run's output is delivered, or no longer wanted. Its folders stay for their time. */
  dropOutput(run: RunId): void {
    const kept = this.byRun.get(run);
    if (!kept?.exit) return;
    this.byRun.delete(run);
    try {
      rmSync(this.recordOf(run), { force: true });
      if (kept.folders.length > 0) this.keep({ ...kept, exit: undefined });
    } finally {
      void this.erase(kept.header.scratch);
    }
  }

  close(): void {
    clearTimeout(this.timer);
    clearTimeout(this.syncTimer);
    this.byRun.clear();
  }

  /** Without its record, as on a full disk, a sandbox lasts only as long as this agent. */
  private save(kept: KeptSandbox): void {
    this.byRun.set(kept.run, kept);
    try {
      writeFileSync(this.recordOf(kept.run), JSON.stringify(kept), { mode: 0o600 });
    } catch (error) {
      this.complain(this.recordOf(kept.run), error);
    }
  }

  private async measure(run: RunId, scratch: Scratch): Promise<void> {
    const kiB = await filesOf(scratch)
      .diskUsage(scratch.path)
      .then((usage) => usage.kiB)
      .catch(() => undefined);
    const kept = this.byRun.get(run);
    if (kept && kiB !== undefined) this.save({ ...kept, kiB });
  }

  private watch(): void {
    this.timer ??= setTimeout(() => void this.review(), REVIEW_MS).unref();
    this.syncTimer ??= setTimeout(() => this.sync(), SYNC_MS).unref();
  }

  /** One call covers all that was kept so far, where syncing each file would slow the jobs that leave many. */
  private sync(): void {
    const atMs = Date.now();
    this.syncTimer = undefined;
    execFile("sync", ["-f", this.folder], (failure) => {
      try {
        if (failure) throw failure;
        writeFileSync(`${this.folder}/${SYNCED}`, String(atMs), { mode: 0o600 });
      } catch (error) {
        this.complain(this.folder, error);
      }
    });
  }

  private async review(): Promise<void> {
    await this.removeExcess(undefined);
    this.timer = this.byRun.size > 0 ? setTimeout(() => void this.review(), REVIEW_MS).unref() : undefined;
  }

  private removeExcess(demand: Demand | undefined): Promise<void> {
    this.removing = this.removing.then(() => this.removeInTurn(demand));
    return this.removing;
  }

  private async removeInTurn(demand: Demand | undefined): Promise<void> {
    for (let next = this.nextToGo(demand); next; next = this.nextToGo(demand)) {
      const [{ run, header, exit, kiB }, reason] = next;
      this.byRun.delete(run);
      this.log[exit ? "warn" : "info"](
        { run, kiB, reason },
        exit ? "removed undelivered output" : "removed left folders",
      );
      await this.erase(header.scratch, this.recordOf(run));
    }
  }

  private nextToGo(demand: Demand | undefined): [KeptSandbox, reason: string] | undefined {
    const { folderMs, maxFolderKiB, minFreeKiB } = this.limits();
    const all = [...this.byRun.values()];
    const folders = all.filter(({ exit }) => !exit);
    const [oldest] = folders;
    if (oldest && this.ageMsOf(oldest) >= folderMs) return [oldest, "KUNTUR_KEEP_FOLDERS_HOURS have passed"];
    if (sizeOf(folders) > maxFolderKiB) return oldestOfLargestUser(folders, "over KUNTUR_KEEP_FOLDERS_MB");
    const candidates = oldest ? folders : all;
    if (all.length > MAX_SANDBOXES) return oldestOfLargestUser(candidates, `more than ${MAX_SANDBOXES} are kept`);
    const reserveKiB = minFreeKiB + Math.min(sizeOf(all), this.promisedKiB() + HEADROOM_KIB);
    const demandedKiB = demand && (oldest || demand.takesOutput) ? demand.kiB : 0;
    if (this.roomKiB() >= Math.max(reserveKiB, demandedKiB)) return undefined;
    return oldestOfLargestUser(candidates, "the disk is running short");
  }

  private roomKiB(): number {
    return roomKiB(dirname(this.folder));
  }

  /** A stepped clock removes nothing early. */
  private ageMsOf({ boot, uptimeSeconds, keptAtMs }: KeptSandbox): number {
    return boot === this.boot ? 1000 * (uptime() - uptimeSeconds) : Date.now() - keptAtMs;
  }

  private async erase(scratch: Scratch, record?: string): Promise<void> {
    try {
      if (record) rmSync(record, { force: true });
      await filesOf(scratch).remove(scratch.path);
    } catch (error) {
      this.complain(scratch.path, error);
    }
  }

  private recordOf(run: RunId): string {
    return `${this.folder}/${run}.json`;
  }

  /** Others may read the log, so it never has a sandbox's name. */
  private complain(path: string, error: unknown): void {
    const problem = messageOf(error).replaceAll(path, this.folder);
    this.log.warn({ folder: this.folder, problem }, "trouble with kept output");
  }
}

/** The job's processes are gone, and only the agent can change the sandbox's parent, so no link can divert this. */
function moveFolders(from: Scratch, to: Scratch, names: readonly string[]): void {
  mkdirSync(to.path, 0o700);
  for (const name of names.filter((name) => !name.includes("/"))) {
    const source = systemPath(`${from.path}/${name}`);
    // Only root may move a folder that the job has made read-only.
    if (process.geteuid?.() !== 0) for (const folder of [from.path, source]) chmodSync(folder, 0o700);
    renameSync(source, systemPath(`${to.path}/${name}`));
  }
  if (!isOurs(to)) lchownSync(to.path, to.account.uid, to.account.gid);
}

function recordsIn(folder: string): KeptSandbox[] {
  return readdirSync(folder)
    .flatMap((name) => (RECORD.test(name) ? readRecord(`${folder}/${name}`) : []))
    .filter(({ header }) => existsSync(header.scratch.path));
}

function readRecord(path: string): KeptSandbox[] {
  try {
    return [JSON.parse(readFileSync(path, "utf8"))];
  } catch {
    // A full disk or a power cut can leave half a record.
    return [];
  }
}

function sizeOf(sandboxes: readonly KeptSandbox[]): number {
  return sandboxes.reduce((sum, { kiB }) => sum + kiB, 0);
}

/** So that one user's sweep does not push out what others have left. */
function oldestOfLargestUser(sandboxes: readonly KeptSandbox[], reason: string): [KeptSandbox, string] | undefined {
  const users = new Map<string | undefined, { readonly oldest: KeptSandbox; kiB: number }>();
  for (const kept of sandboxes) {
    const user = users.get(kept.header.user) ?? { oldest: kept, kiB: 0 };
    user.kiB += kept.kiB;
    users.set(kept.header.user, user);
  }
  const [largest] = [...users.values()].sort((a, b) => b.kiB - a.kiB);
  return largest && [largest.oldest, reason];
}
