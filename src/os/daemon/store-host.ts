// Keeps two hosts from opening one SQLite store in a shared folder, where locks may not reach from one to the other.
// A file beside the store names the host that uses it, and that host's daemons keep touching it. Another host refuses to
// start while the file changes, and takes the store over once it has not changed for a while. No clocks are compared.
import {
  closeSync,
  copyFileSync,
  existsSync,
  fstatSync,
  fsyncSync,
  futimesSync,
  openSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  statfsSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { hostname } from "node:os";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, systemCodeOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { replaceDurably } from "../durable-file.ts";
import { bootId } from "../system.ts";

const TOUCH_MS = 2000;
const SILENCE_MS = 12_000;
const POLL_MS = 250;

/** What statfs(2) calls ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs and overlayfs: only one kernel mounts these. */
const LOCAL_TYPES = [0xef53, 0x58465342, 0x9123683e, 0x2fc12fc1, 0xf2f52010, 0xca451a4e, 0x01021994, 0x794c7630];

interface Mark {
  /** `local` or `shared`, and then the boot, the process namespace and the mount. Processes that agree share locks. */
  readonly place: string;
  /** Only for messages, since a host's name may change. */
  readonly host: string;
}

function isOnLocalDisk(folder: string): boolean {
  return LOCAL_TYPES.includes(statfsSync(folder).type >>> 0);
}

export class StoreHost {
  private readonly path: string;
  private readonly own: Mark;

  /** The store's folder must exist. */
  constructor(private readonly store: string) {
    const folder = dirname(store);
    this.path = `${folder}/kuntur.host`;
    const kind = isOnLocalDisk(folder) ? "local" : "shared";
    this.own = {
      place: [kind, bootId(), readlinkSync("/proc/self/ns/pid"), statSync(folder).dev].join(" "),
      host: hostname(),
    };
  }

  /** No host has claimed the store, and locks cannot tell whether one uses it. */
  get isUnaccountedFor(): boolean {
    return !isLocal(this.own) && !existsSync(this.path);
  }

  /** Resolves when no other host can be using the store. */
  async claim(): Promise<void> {
    try {
      await this.tryToClaim();
    } catch (error) {
      if (error instanceof UserError) throw error;
      // A pool must be able to start on a full disk, and on one of its own the locks are enough.
      if (isLocal(this.own) && ["ENOSPC", "EDQUOT"].includes(systemCodeOf(error) ?? "")) return;
      const problem = `cannot claim ${this.store} for this host: ${messageOf(error)}`;
      throw new UserError({ code: "bad-folder", problem, cure: "check the permissions and the free space of SPOOL" });
    }
  }

  /** For as long as this process lives. */
  keep(log: Log): void {
    const check = (): void => this.requireStillOwn(log);
    setInterval(check, TOUCH_MS).unref();
    process.on("SIGCONT", check);
  }

  /** Ends this process at once if another host has taken over while this one was frozen. */
  requireStillOwn(log: Log): void {
    const rival = this.touch();
    if (!rival) return;
    log.error({ host: rival.host }, "another host has taken the store over, so this daemon ends");
    // An orderly end would remove files that are the other host's by now.
    process.kill(process.pid, "SIGKILL");
  }

  release(): void {
    rmSync(this.path, { force: true });
  }

  private async tryToClaim(): Promise<void> {
    const found = this.look();
    if (!found) {
      try {
        return this.create();
      } catch (error) {
        if (systemCodeOf(error) !== "EEXIST") throw error;
        return this.tryToClaim();
      }
    }
    if (found.place === this.own.place) return;
    // One kernel's locks decide between two users of a local disk, so a start after a crash need not wait.
    if (isLocal(this.own) && (isLocal(found) || found.place === "")) return replaceDurably(this.path, textOf(this.own));
    for (const sinceMs = performance.now(); performance.now() - sinceMs < SILENCE_MS; await sleep(POLL_MS)) {
      const now = this.look();
      if (!now || now.place === this.own.place) return this.tryToClaim();
      if (now.place !== found.place || now.touchedMs !== found.touchedMs) throw runsElsewhere(this.store, now.host);
    }
    replaceDurably(this.path, textOf(this.own));
    // Of several hosts that have waited together, the last to write wins.
    await sleep(TOUCH_MS);
    const rival = this.touch();
    if (rival) throw runsElsewhere(this.store, rival.host);
    this.fenceStore();
  }

  private create(): void {
    writeFileSync(this.path, textOf(this.own), { flag: "wx", mode: 0o644, flush: true });
  }

  /** The silent host may only be frozen. Giving the store new files leaves its manager with the old ones. */
  private fenceStore(): void {
    const files = [`${this.store}-wal`, this.store].filter((file) => existsSync(file));
    for (const file of files) {
      copyFileSync(file, `${file}~`);
      const copy = openSync(`${file}~`, "r+");
      fsyncSync(copy);
      closeSync(copy);
    }
    for (const file of files) renameSync(`${file}~`, file);
    rmSync(`${this.store}-shm`, { force: true });
  }

  /** Returns the mark instead if it is that of a host whose locks this one cannot see. */
  private touch(): Mark | undefined {
    try {
      const found = this.look((descriptor, mark) => {
        if (!this.isRival(mark)) futimesSync(descriptor, new Date(), new Date());
      });
      if (!found) this.create();
      return found && this.isRival(found) ? found : undefined;
    } catch {
      // The manager notices a store that has gone.
      return undefined;
    }
  }

  private isRival(mark: Mark): boolean {
    return mark.place !== "" && mark.place !== this.own.place && !(isLocal(mark) && isLocal(this.own));
  }

  /** Opening the file makes NFS ask its server, which `stat` alone need not. */
  private look(use?: (descriptor: number, mark: Mark) => void): (Mark & { readonly touchedMs: number }) | undefined {
    let descriptor: number | undefined;
    try {
      descriptor = openSync(this.path, "r");
      const [place = "", host = ""] = readFileSync(descriptor, "utf8").split("\n");
      use?.(descriptor, { place, host });
      return { place, host, touchedMs: fstatSync(descriptor).mtimeMs };
    } catch (error) {
      if (systemCodeOf(error) === "ENOENT") return undefined;
      throw error;
    } finally {
      if (descriptor !== undefined) closeSync(descriptor);
    }
  }
}

export function runsElsewhere(store: string, host: string, otherwise = ""): UserError {
  return new UserError({
    code: "store-in-use",
    problem: `the pool in ${dirname(store)} is running on ${host}, and two hosts cannot share its store`,
    cure: `use it or stop it there, or give this host a folder of its own with KUNTUR_HOME or LOCAL_DIR${otherwise}`,
  });
}

function textOf({ place, host }: Mark): string {
  return `${place}\n${host}\n`;
}

function isLocal({ place }: Mark): boolean {
  return place.startsWith("local ");
}
