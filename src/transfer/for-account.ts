import { rmdirSync } from "node:fs";
import { PassThrough } from "node:stream";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
import type { Account } from "../os/system.ts";
import { Helper } from "./helper.ts";
import { createSandbox, ownSandboxFiles, untilAborted } from "./own-sandbox-files.ts";
import { OwnUserFiles } from "./own-user-files.ts";
import type { SandboxFiles } from "./sandbox-files.ts";
import type { UserFiles } from "./user-files.ts";

export interface AccountFiles {
  readonly user: UserFiles;
  readonly sandbox: SandboxFiles;
}

const known = new Map<string, AccountFiles>();

/**
 * Work on files with an account's rights: in this process if it has them, and otherwise, as root, in a helper process.
 * A call is rejected if the helper dies, and can be repeated. Throws a `UserError` if this process may do neither.
 */
export function forAccount(account: Account): AccountFiles {
  const key = `${account.uid}:${account.gid}:${account.name}`;
  const files = known.get(key) ?? create(account);
  known.set(key, files);
  return files;
}

function create(account: Account): AccountFiles {
  const ownUid = process.geteuid?.();
  if (account.uid === ownUid) return { user: new OwnUserFiles(), sandbox: ownSandboxFiles };
  if (ownUid !== 0) {
    throw new UserError({
      code: "needs-root",
      problem: `Kuntur does not run as root, so it cannot work with the files of ${account.name}`,
      cure: "start condor_master as root, or submit as the user who started it",
    });
  }
  const helper = new Helper(account);
  return { user: userFilesBy(helper), sandbox: sandboxFilesBy(helper, account) };
}

function userFilesBy(helper: Helper): UserFiles {
  return {
    serve: (files, channel) => helper.call("serve", files, channel),
    publish: (files) => helper.call("publish", files),
    discard: (files) => helper.call("discard", files),
    removeCheckpoints: (spool) => helper.call("removeCheckpoints", spool),
    appendLog: (append) =>
      helper.call("appendLog", append).catch((error: unknown) => ({ kind: "delayed", reason: messageOf(error) })),
  };
}

/** Only root may change the folder that holds the sandboxes, so it makes and removes each one while it is empty. */
function sandboxFilesBy(helper: Helper, account: Account): SandboxFiles {
  return {
    create: async (folder, files) => createSandbox(folder, files, account),
    fetchInputs: (folder, job, channel, cacheBytes = 0) => helper.call("fetchInputs", folder, job, cacheBytes, channel),
    settleInputs: (folder, inputs, arrivals) => helper.call("settleInputs", folder, inputs, arrivals),
    followStreams: (folder, inputs, channel, signal) =>
      untilAborted(signal, channel, () => helper.call("followStreams", folder, inputs, channel)),
    stageOutputs: (folder, inputs, scope, channel) => helper.call("stageOutputs", folder, inputs, scope, channel),
    readPiece: (path, range) => helper.call("readPiece", path, range),
    saveCheckpoint: (folder, inputs, channel) => helper.call("saveCheckpoint", folder, inputs, channel),
    listUploads: (folder, inputs, scope) => helper.call("listUploads", folder, inputs, scope),
    moveUrls(order, signal) {
      const lifeline = new PassThrough();
      return untilAborted(signal, lifeline, () => helper.call("moveUrls", order, lifeline));
    },
    briefPlugin: (folder, moves) => helper.call("briefPlugin", folder, moves),
    debriefPlugin: (folder) => helper.call("debriefPlugin", folder),
    stampsOf: (paths) => helper.call("stampsOf", paths),
    diskUsageKiB: (folder) => helper.call("diskUsageKiB", folder),
    async remove(folder) {
      await helper.call("emptyFolder", folder);
      try {
        rmdirSync(folder);
      } catch (error) {
        if (systemCodeOf(error) !== "ENOENT") throw error;
      }
    },
  };
}
