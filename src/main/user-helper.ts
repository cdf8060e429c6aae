/** A daemon that runs as root starts this for each active user: `user-helper NAME UID GID`. */
import { invariant } from "../base/errors.ts";
import { answerCalls } from "../host/files/helper-calls.ts";

declare global {
  namespace NodeJS {
    interface Process {
      initgroups?(user: string, extraGroup: number): void;
    }
  }
}

// The user may signal this process, and Node's answer to SIGUSR1 is a debugger that anybody on the machine can reach.
process.on("SIGUSR1", () => {});

const [name = "", uid, gid] = process.argv.slice(2);
process.initgroups?.(name, Number(gid));
process.setgid?.(Number(gid));
process.setuid?.(Number(uid));
invariant(process.geteuid?.() === Number(uid), "the helper runs as its user");
process.umask(0o022);

process.on("disconnect", () => process.exit());
process.on(
  "message",
  answerCalls((frame) => process.send?.(frame, undefined, undefined, () => {})),
);
