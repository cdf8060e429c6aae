// Runs an OpenSSH client against an sshd that a session starts in the job, on the session's streams and with the job's
// account. That sshd listens nowhere, and knows only a key that is made for this one command.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { basename, join } from "node:path";
import { PassThrough } from "node:stream";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Connection } from "../../client/connection.ts";
import type { Config } from "../../languages/config/index.ts";
import type { JobId } from "../../languages/joblog/index.ts";
import { splitArguments } from "../../languages/submit/quoting.ts";
import { distFile } from "../../os/system.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { printable } from "../listing/text.ts";
import { attachToJob, statusOf } from "./attach.ts";
import { type Entry, enterJob } from "./job-session.ts";

/** `$1` is the program's name or path. */
const FIND_SSHD = 'sshd=$(PATH=/usr/sbin:/usr/local/sbin:/sbin; command -v "$1") && [ -x "$sshd" ] || exit 127';
const KEYGEN_ARGUMENTS = ["-q", "-N", "", "-C", "", "-f", "%f", "-t", "ed25519"];

/** sshd clears the variables and goes to the home folder, so this brings back those of the job. */
const ENTER = String.raw`
. "$1/variables"
cd "$KUNTUR_SSH_FOLDER" || exit
unset KUNTUR_SSH_FOLDER
case $SSH_ORIGINAL_COMMAND in
  "") exec "$SHELL" -l ;;
  internal-sftp*)
    for server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh /usr/libexec; do
      [ -x $server/sftp-server ] && exec $server/sftp-server
    done
    echo "The job's machine has no sftp-server." >&2
    exit 127 ;;
  *) exec /bin/sh -c "$SSH_ORIGINAL_COMMAND" ;;
esac`;

/** sshd runs commands through the account's shell. Where that refuses logins, its own sftp server still works. */
const SERVE = String.raw`
job_path=$PATH PATH=/usr/bin:/bin:$PATH
${FIND_SSHD}
own=$(mktemp -d "$_CONDOR_SCRATCH_DIR/.kuntur-ssh-XXXXXX") || exit
trap 'rm -rf "$own"' EXIT
trap exit HUP TERM PIPE
(umask 077; printf %s "$KUNTUR_SSH_KEY" > "$own/key")
printf %s "$KUNTUR_SSH_PUBLIC_KEY" > "$own/authorized"
printf %s "$2" > "$own/enter"
unset KUNTUR_SSH_KEY KUNTUR_SSH_PUBLIC_KEY
(unset TERM DISPLAY XAUTHORITY SSH_AUTH_SOCK SSH_ORIGINAL_COMMAND; export KUNTUR_SSH_FOLDER="$PWD" PATH="$job_path"; export -p) > "$own/variables"
case $(getent passwd "$(id -u)") in
  */nologin | */false) forced="internal-sftp -d /proc/$$/cwd" ;;
  *) forced="exec /bin/sh '$own/enter' '$own'" ;;
esac
"$sshd" -i -e -f /dev/null -h "$own/key" -o "AuthorizedKeysFile \"$own/authorized\"" -o "ForceCommand $forced" \
  -o "Subsystem sftp internal-sftp" -o "AuthenticationMethods publickey" -o "StrictModes no" -o "X11Forwarding yes" \
  -o "LogLevel FATAL"`;

export interface SshCall {
  readonly config: Config;
  /** The client and its first arguments. */
  readonly client: readonly string[];
  /** The arguments after the job's id. */
  readonly rest: readonly string[];
  readonly keygenOptions: readonly string[];
  /** The options with which the proxy finds the job and its shell. */
  readonly proxyOptions: readonly string[];
}

export async function runSsh(
  queue: Connection<QueueRequest>,
  job: JobId,
  entry: Entry,
  call: SshCall,
): Promise<number> {
  const [program = "ssh", ...first] = call.client;
  const id = `${job.cluster}.${job.proc}`;
  const self = [process.execPath, distFile("../bin/kuntur"), "ssh_to_job", ...call.proxyOptions];
  if (basename(program) === "rsync") {
    (await enterJob(queue, job, entry)).hangUp();
    // rsync needs only a command's streams. It puts the host's name before that command.
    const shell = ["/bin/sh", "-c", `shift; exec ${[...self, id].map(quoted).join(" ")} "$@"`, "sh"];
    const line = shell.map((word) => `"${word.replaceAll('"', '""')}"`).join(" ");
    return runClient(program, ["-e", line, ...first, ...call.rest], entry.signal);
  }
  const { account, host } = await findSshd(queue, job, entry);
  const folder = mkdtempSync(join(tmpdir(), "kuntur-ssh-"));
  try {
    const [key, knownHosts] = [join(folder, "key"), join(folder, "known_hosts")];
    makeKey(key, call);
    writeFileSync(knownHosts, `* ${readFileSync(`${key}.pub`, "utf8")}`);
    const proxy = [...self, "-proxy", key, id].map(quoted).join(" ").replaceAll("%", "%%");
    const knob = `SSH_TO_JOB_${basename(program).toUpperCase().replace(/\W/g, "_")}_CMD`;
    const places = { h: host, i: key, k: knownHosts, u: account, x: proxy };
    const [sitesProgram, ...sitesWords] = splitArguments(call.config.get(knob) ?? "");
    if (sitesProgram !== undefined)
      return await runClient(sitesProgram, [...first, ...filled(knob, sitesWords, places), ...call.rest], entry.signal);
    const options = [
      `User=${account}`,
      `IdentityFile="${key}"`,
      "IdentitiesOnly=yes",
      "StrictHostKeyChecking=yes",
      `UserKnownHostsFile="${knownHosts}"`,
      "UpdateHostKeys=no",
      // A shared connection to a host of this name would lead into another job.
      "ControlPath=none",
      `ProxyCommand=${proxy}`,
    ].map((option) => `-o${option}`);
    // scp names its host in its operands, and sftp takes nothing after it.
    const last = { scp: call.rest, sftp: [...call.rest, host] }[basename(program)] ?? [host, ...call.rest];
    return await runClient(program, [...options, ...first, ...last], entry.signal);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** What `runSsh` has its client run as the `ProxyCommand`. One key serves both the host and the user. */
export async function serveProxy(
  queue: Connection<QueueRequest>,
  job: JobId,
  key: string,
  shells: readonly string[] | undefined,
): Promise<number> {
  // Ctrl-C is for the client, and in sftp it only ends a transfer.
  process.on("SIGINT", () => {});
  const variables = { KUNTUR_SSH_KEY: readKey(key), KUNTUR_SSH_PUBLIC_KEY: readKey(`${key}.pub`) };
  return statusOf(
    await attachToJob(queue, job, {
      command: ({ sshd = "sshd" }) => ["/bin/sh", "-c", SERVE, "sh", sshd, ENTER],
      shells,
      variables,
      terminal: false,
    }),
  );
}

function readKey(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    throw new UserError({ code: "unreadable-file", problem: messageOf(error), cure: "use -ssh, which makes the key" });
  }
}

async function findSshd(
  queue: Connection<QueueRequest>,
  job: JobId,
  entry: Entry,
): Promise<{ account: string; host: string }> {
  const session = await enterJob(queue, job, entry);
  const { sshd = "sshd" } = session.about;
  for (const word of ["/bin/sh", "-c", `${FIND_SSHD}; command -p id -un`, "sh", sshd]) session.send("word", word);
  session.send("run");
  let printed = "";
  const output = new PassThrough().on(
    "data",
    (bytes: Buffer) => void (printed = `${printed}${bytes.toString()}`.slice(-1000)),
  );
  const status = statusOf(await session.follow({ output }));
  // The machine's word goes into options that a shell may expand.
  const account = /^\w[\w.@-]*$/.exec(printed.trim().split("\n").at(-1) ?? "")?.[0];
  const host = `condor-job.${session.about.slot.replace(/.*@/, "").replace(/[^\w.-]/g, "")}`;
  if (status === 0 && account) return { account, host };
  const lacking = session.about.sshd
    ? `no ${printable(sshd)} on its machine, whose SSH_TO_JOB_SSHD names that`
    : "no sshd on its machine or in its container";
  const id = `${job.cluster}.${job.proc}`;
  throw new UserError({
    code: "no-sshd",
    problem: `job ${id} has ${status === 127 ? lacking : "an account without a name"}`,
    cure: `copy files with \`condor_ssh_to_job -ssh rsync ${id} remote:FILE .\` or \`condor_ssh_to_job ${id} cat FILE\`, and reach ports with \`kuntur forward\``,
  });
}

function makeKey(path: string, { config, keygenOptions }: SshCall): void {
  const program = config.string("SSH_TO_JOB_SSH_KEYGEN");
  const knob = "SSH_TO_JOB_SSH_KEYGEN_ARGS";
  const given = config.get(knob);
  const words = filled(knob, given ? splitArguments(given) : KEYGEN_ARGUMENTS, { f: path });
  const { status, error, stderr } = spawnSync(program, [...words, ...keygenOptions], { encoding: "utf8" });
  if (status === 0 && existsSync(`${path}.pub`)) return;
  throw new UserError({
    code: "no-ssh",
    problem: `${program} made no key: ${error?.message ?? (stderr.split("\n")[0] || "it gave no reason")}`,
    cure: error ? "install OpenSSH's client, or check SSH_TO_JOB_SSH_KEYGEN" : `check -keygen-options and ${knob}`,
  });
}

/** Replaces each % and its letter in a knob's words. */
function filled(knob: string, words: readonly string[], places: Readonly<Record<string, string>>): string[] {
  const valueOf = (found: string, letter: string): string => {
    const value = letter === "%" ? letter : places[letter];
    if (value !== undefined) return value;
    const known = Object.keys(places).map((each) => `%${each}`);
    throw new UserError({
      code: "no-ssh",
      problem: `${knob} has an unknown ${found}`,
      cure: `use ${known.join(", ")} or %%`,
    });
  };
  return words.map((word) => word.replace(/%(.?)/gs, valueOf));
}

async function runClient(program: string, words: readonly string[], signal: AbortSignal | undefined): Promise<number> {
  const child = spawn(program, words, { stdio: "inherit" });
  // The terminal sends its interrupts to the client too.
  const ignore = (): void => {};
  process.on("SIGINT", ignore);
  signal?.addEventListener("abort", () => signal.reason !== "SIGINT" && child.kill());
  const [code, name] = await once(child, "exit").catch((error: unknown) => {
    throw new UserError({ code: "no-ssh", problem: `cannot run ${program}: ${messageOf(error)}`, cure: "install it" });
  });
  process.off("SIGINT", ignore);
  if (code !== 0) signal?.throwIfAborted();
  return statusOf(name ? { signal: constants.signals[name as NodeJS.Signals] } : { code });
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", String.raw`'\''`)}'`;
}
