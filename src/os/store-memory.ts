// What a machine remembers of its pool's store, outside that store. Each file is kept in both SPOOL and LOG, so that
// it outlives the loss of either folder. A machine that has lost both is a new machine.
import { chmodSync, existsSync, mkdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
import { type Log, silentLog } from "../base/log.ts";
import type { Config } from "../languages/config/index.ts";
import type { StoreMemory } from "../protocol/uplink.ts";
import { replaceDurably } from "./durable-file.ts";

const ID_FILE = "store-id";
/** Stands for no store. Deleting the files would not do, since a daemon that runs takes that for an accident. */
const NONE = "none";

export function memoryPathsOf(config: Config, name: string): string[] {
  return [...new Set(["SPOOL", "LOG"].map((knob) => join(config.string(knob), `.kuntur-${name}`)))];
}

/** The text of each copy that there is. */
export function readMemory(config: Config, name: string): string[] {
  return memoryPathsOf(config, name).flatMap((path) => {
    try {
      return [readFileSync(path, "utf8")];
    } catch (error) {
      if (systemCodeOf(error) === "ENOENT" || systemCodeOf(error) === "ENOTDIR") return [];
      const cure = "run this as root or as the pool's account, and see that the account can read the file";
      throw new UserError({ code: "bad-folder", problem: `cannot read ${path}: ${messageOf(error)}`, cure });
    }
  });
}

/** Tries every copy, and returns what went wrong. */
export function writeMemory(config: Config, name: string, write: (path: string) => void): string[] {
  return memoryPathsOf(config, name).flatMap((path) => {
    try {
      mkdirSync(dirname(path), { recursive: true, mode: 0o755 });
      write(path);
      return [];
    } catch (error) {
      return [messageOf(error)];
    }
  });
}

/** The daemons must be able to read what a command wrote as root, whatever its umask. */
export function replaceMemory(config: Config, name: string, text: string): string[] {
  return writeMemory(config, name, (path) => {
    replaceDurably(path, `${text}\n`);
    chmodSync(path, 0o644);
  });
}

export function storeMemoryOf(config: Config, log: Log = silentLog): StoreMemory {
  let last: string | undefined;
  const written = (): string[] => readMemory(config, ID_FILE).flatMap((text) => text.trim() || []);
  const isWritten = (id: string): boolean =>
    written().filter((found) => found === id).length === memoryPathsOf(config, ID_FILE).length;
  return {
    recall() {
      const ids = written();
      return ids.length === 0 && last ? [last] : ids.filter((id) => id !== NONE);
    },
    remember(id) {
      last = id;
      if (isWritten(id)) return;
      // Another role of this machine may be writing the same.
      const [problem] = replaceMemory(config, ID_FILE, id);
      if (problem && !isWritten(id)) log.warn({ problem }, "cannot note the store's identity");
    },
  };
}

/** For a process that knows the identity, in case every copy has been deleted. Returns what went wrong. */
export function restoreStoreMemory(config: Config, id: string): string[] {
  return memoryPathsOf(config, ID_FILE).some((path) => existsSync(path)) ? [] : replaceMemory(config, ID_FILE, id);
}

/** From now on this machine's daemons take that store, or without one, whichever they meet next. */
export function adoptStore(config: Config, id: string = NONE): void {
  const [problem] = replaceMemory(config, ID_FILE, id);
  if (problem) throw new UserError({ code: "bad-folder", problem, cure: "run this as root or as the pool's account" });
}
