/** A daemon that runs as root starts this for each active user: `user-helper NAME UID GID DAEMON_PID`. */
import { invariant } from "../base/errors.ts";
import { dieWithParent, unprivilegedGroupsOf } from "../os/system.ts";
import { answerCalls } from "../transfer/helper-calls.ts";

// The user may signal this process, and Node's answer to SIGUSR1 is a debugger that anybody on the machine can reach.
process.on("SIGUSR1", () => {});

const [name = "", uid, gid, daemonPid] = process.argv.slice(2);
const account = { name, uid: Number(uid), gid: Number(gid), home: "/" };
process.setgroups?.(unprivilegedGroupsOf(account));
process.setgid?.(account.gid);
process.setuid?.(account.uid);
invariant(process.geteuid?.() === account.uid, "the helper runs as its user");
process.umask(0o022);

// Calls that are left over from a dead daemon would repeat what its successor does, such as writing an event.
dieWithParent();
if (process.ppid !== Number(daemonPid)) process.exit();

process.on("disconnect", () => process.exit());
process.on(
  "message",
  answerCalls((frame) => process.send?.(frame, undefined, undefined, () => {})),
);
