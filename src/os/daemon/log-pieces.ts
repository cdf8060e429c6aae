// Reads the daemons' own logs for `condor_fetchlog`. A caller names a daemon, and never a path.
import { constants } from "node:fs";
import { type FileHandle, lstat, open, readdir } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { messageOf, systemCodeOf, UserError } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";
import { type LogPiece, type LogRequest, MAX_LOG_PIECE_BYTES } from "../../protocol/supervisor-messages.ts";

/** For each of HTCondor's logs, the one that has its lines. */
const LOGS = new Map(
  Object.entries({
    MASTER: ["MASTER", "SHARED_PORT"],
    COLLECTOR: ["COLLECTOR", "NEGOTIATOR", "NEGOTIATOR_MATCH", "DEFRAG"],
    SCHEDD: ["SCHEDD", "SHADOW"],
    STARTD: ["STARTD", "STARTER"],
    KUNTUR_AUDIT: ["KUNTUR_AUDIT"],
  }).flatMap(([log, names]) => names.map((name) => [name, log] as const)),
);

/** What Kuntur's rotation and logrotate's add to a name. */
const ROTATED = /^\.(old|\d+|\d{8}T\d{6})$/;

export async function readLogPiece(config: Config, { log, from, inode }: LogRequest): Promise<LogPiece> {
  const [, subsystem = "", extension = ""] = /^(\w*)(.*)$/s.exec(log.replace(/^(STARTER)\.slot[\d_]+/i, "$1")) ?? [];
  const daemon = LOGS.get(subsystem.toUpperCase());
  if (!daemon || !(extension === "" || ROTATED.test(extension))) {
    const cure = `name one of ${[...LOGS.keys()].join(", ")}, with .old or a rotated file's time if you wish`;
    throw new UserError({ code: "no-such-log", problem: "no log file by that name", cure });
  }
  const path = config.string(`${daemon}_LOG`);
  let file: FileHandle | undefined;
  try {
    const suffix = (inode === undefined ? undefined : await suffixOf(path, inode)) ?? extension;
    // The log itself may be a link, which its daemon writes through too. Rotation never makes one.
    file = await open(path + suffix, constants.O_RDONLY | constants.O_NONBLOCK | (suffix ? constants.O_NOFOLLOW : 0));
    const status = await file.stat({ bigint: true });
    if (!status.isFile()) throw unreadable(`${path + suffix} is not a regular file`);
    const size = Number(status.size);
    if ((inode ?? String(status.ino)) !== String(status.ino) || size < from)
      throw unreadable("it was removed or emptied meanwhile");
    const { buffer, bytesRead } = await file.read({
      buffer: Buffer.alloc(Math.min(MAX_LOG_PIECE_BYTES, size - from)),
      position: from,
    });
    return { inode: String(status.ino), size, base64: buffer.toString("base64", 0, bytesRead) };
  } catch (error) {
    throw error instanceof UserError || !systemCodeOf(error) ? error : unreadable(messageOf(error));
  } finally {
    await file?.close();
  }
}

/** A log may be rotated between two pieces. */
async function suffixOf(path: string, inode: string): Promise<string | undefined> {
  for (const name of await readdir(dirname(path))) {
    const suffix = name.startsWith(basename(path)) ? name.slice(basename(path).length) : "";
    if (ROTATED.test(suffix) && String((await lstat(path + suffix, { bigint: true })).ino) === inode) return suffix;
  }
  return undefined;
}

function unreadable(cause: string): UserError {
  return new UserError({ code: "unreadable-log", problem: "server was unable to access it", cure: cause });
}
