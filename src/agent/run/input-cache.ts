import { constants, lchownSync, lstatSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { copyFile, rm } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import type { Hold } from "../../core/queue/outcome.ts";
import type { Received } from "../../transfer/inputs.ts";
import type { Offer } from "../../transfer/messages.ts";
import { holdFor, STAGING_PREFIX } from "../../transfer/problems.ts";
import type { Arrival } from "../../transfer/sandbox-files.ts";
import { roomKiB } from "../linux/health.ts";
import type { Scratch } from "./run-record.ts";

const FOLDER = ".kuntur-cache";
const IDLE_LIFE_MS = 3_600_000;
/** Slots have been promised the disk, so the cache takes no more than this part of what is free. */
const SHARE_OF_ROOM = 1 / 4;

export interface CacheRequest {
  /** Whose files these are. The account that the job runs as may be shared. */
  readonly user: string;
  readonly scratch: Scratch;
  readonly offers: readonly Offer[];
  readonly maxBytes: number;
  readonly signal: AbortSignal;
  /** Gets files from the access point, and gives undefined if it was called off. */
  fetch(paths: ReadonlyMap<string, string>): Promise<Received | Hold | undefined>;
}

class Entry {
  settle: () => void = () => {};
  /** Resolves when the run that fetches the file has succeeded or failed. */
  readonly settled = new Promise<void>((done) => (this.settle = done));
  /** Set once the file is whole and may be shared. */
  stamp: string | undefined;
  users = 0;
  expiry: NodeJS.Timeout | undefined;

  constructor(
    readonly key: string,
    readonly path: string,
    readonly size: number,
  ) {}
}

interface Claim {
  readonly offer: Offer;
  readonly entry: Entry;
  readonly mustFetch: boolean;
}

/**
 * Keeps large inputs by user and version, in a folder that only the agent may enter. Each job gets a copy of its own.
 * Of runs that want a file together, one fetches it and the others wait.
 */
export class InputCache {
  /** The least recently used first. A file that is not to be kept has an entry too, but not here. */
  private readonly entries = new Map<string, Entry>();
  private readonly folders = new Set<string>();
  private lastSerial = 0;

  /** Also removes what an earlier agent left in `execute`. */
  wipe(execute?: string): void {
    if (execute !== undefined) this.folders.add(resolve(execute, FOLDER));
    for (const entry of this.entries.values()) clearTimeout(entry.expiry);
    this.entries.clear();
    for (const folder of this.folders) if (isPrivate(folder)) rmSync(folder, { recursive: true, force: true });
  }

  /** Puts the offered files in the sandbox, under temporary names. */
  async deliver(request: CacheRequest): Promise<Arrival[] | Hold | undefined> {
    const folder = `${dirname(request.scratch.path)}/${FOLDER}`;
    const arrivals: Arrival[] = [];
    const aborted = new Promise<void>((done) => request.signal.addEventListener("abort", () => done(), { once: true }));
    for (let lacking = request.offers; lacking.length > 0; ) {
      const claims = lacking.map((offer) => this.claim(request, offer, folder));
      const again: Offer[] = [];
      try {
        mkdirSync(folder, { recursive: true, mode: 0o700 });
        if (!isPrivate(folder)) throw new Error(`${folder} is not the agent's alone, so remove it`);
        this.folders.add(folder);
        const received = await this.fill(claims, request);
        if (!(received instanceof Map)) return received;
        for (const { offer, entry, mustFetch } of claims) {
          await Promise.race([entry.settled, aborted]);
          if (request.signal.aborted) return undefined;
          if (this.isIntact(entry)) arrivals.push(await this.handOverCopy(entry, offer, request.scratch, folder));
          else if (!mustFetch) again.push(offer);
          else if (received.has(offer.name)) arrivals.push(this.handOver(entry.path, offer, request.scratch));
        }
      } catch (error) {
        const hold = holdFor("writeInput", request.scratch.path, error);
        // The disk may be full.
        for (const entry of this.entries.values()) if (entry.users === 0) this.drop(entry);
        return hold;
      } finally {
        for (const claim of claims) this.release(claim);
      }
      lacking = again;
    }
    return arrivals;
  }

  private claim({ user, maxBytes }: CacheRequest, offer: Offer, folder: string): Claim {
    const key = `${user}\0${offer.version}`;
    const known = this.entries.get(key);
    const entry = known ?? new Entry(key, `${folder}/${++this.lastSerial}`, offer.size);
    this.entries.delete(key);
    if (known || this.makeRoom(offer.size, maxBytes, dirname(folder))) this.entries.set(key, entry);
    clearTimeout(entry.expiry);
    entry.users++;
    return { offer, entry, mustFetch: !known };
  }

  private makeRoom(size: number, maxBytes: number, execute: string): boolean {
    const total = (entries: readonly Entry[]): number => entries.reduce((sum, entry) => sum + entry.size, 0);
    const all = [...this.entries.values()];
    const written = total(all.filter(({ stamp }) => stamp !== undefined));
    let excess = total(all) + size - Math.min(maxBytes, SHARE_OF_ROOM * (1024 * roomKiB(execute) + written));
    const unused = all.filter(({ users }) => users === 0);
    if (excess > total(unused)) return false;
    for (const entry of unused) {
      if (excess <= 0) break;
      excess -= entry.size;
      this.drop(entry);
    }
    return true;
  }

  private async fill(claims: readonly Claim[], request: CacheRequest): Promise<Received | Hold | undefined> {
    const own = claims.filter(({ mustFetch }) => mustFetch);
    if (own.length === 0) return new Map();
    const received = await request.fetch(new Map(own.map(({ offer, entry }) => [offer.name, entry.path])));
    for (const { offer, entry } of own) {
      const isAsOffered = received instanceof Map && received.get(offer.name) === offer.version;
      if (isAsOffered && this.entries.get(entry.key) === entry) entry.stamp = stampOf(entry.path);
      else this.forget(entry);
      entry.settle();
    }
    return received;
  }

  /** A cleaner of old files may have been here, or a job that runs as the agent's own account. */
  private isIntact(entry: Entry): boolean {
    if (entry.stamp !== undefined && entry.stamp === stampOf(entry.path)) return true;
    this.forget(entry);
    return false;
  }

  /** Where the file system can, the copy shares its blocks with the original until it is written to. */
  private async handOverCopy(entry: Entry, offer: Offer, scratch: Scratch, folder: string): Promise<Arrival> {
    const copy = `${folder}/${++this.lastSerial}`;
    try {
      await copyFile(entry.path, copy, constants.COPYFILE_FICLONE);
      return this.handOver(copy, offer, scratch);
    } finally {
      rmSync(copy, { force: true });
    }
  }

  /** A rename to the top of the sandbox follows no link that its user could plant, so root may make it. */
  private handOver(path: string, { name, mode }: Offer, scratch: Scratch): Arrival {
    const temporary = `${STAGING_PREFIX}input-${++this.lastSerial}`;
    if (process.geteuid?.() === 0) lchownSync(path, scratch.account.uid, scratch.account.gid);
    renameSync(path, `${scratch.path}/${temporary}`);
    return { name, mode, temporary };
  }

  private release({ entry, mustFetch }: Claim): void {
    if (mustFetch && entry.stamp === undefined) this.forget(entry);
    if (mustFetch) entry.settle();
    if (--entry.users > 0) return;
    if (this.entries.get(entry.key) !== entry) this.drop(entry);
    else entry.expiry = setTimeout(() => this.drop(entry), IDLE_LIFE_MS).unref();
  }

  private forget(entry: Entry): void {
    if (this.entries.get(entry.key) === entry) this.entries.delete(entry.key);
  }

  private drop(entry: Entry): void {
    clearTimeout(entry.expiry);
    this.forget(entry);
    rm(entry.path, { force: true }).catch(() => {});
  }
}

function stampOf(path: string): string | undefined {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  return stats && `${stats.ino}:${stats.size}:${stats.ctimeMs}`;
}

function isPrivate(folder: string): boolean {
  const stats = lstatSync(folder, { throwIfNoEntry: false });
  return stats !== undefined && stats.isDirectory() && stats.uid === process.geteuid?.() && (stats.mode & 0o077) === 0;
}
