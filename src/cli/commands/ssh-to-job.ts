import { isatty } from "node:tty";
import { defineCommand, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { splitQuotedWords } from "../../languages/submit/quoting.ts";
import { logIn, visitJob } from "../session/login.ts";
import { jobOf } from "../watch/job-file.ts";

const TERMINAL_WISH = /^-(t|tt|T)$/;

export const command = defineCommand({
  summary: "Open a shell in a running job, or run one command there",
  operands: "CLUSTER[.PROC] [-t | -T] [COMMAND]...",
  details:
    "The session has the job's account, variables, folder, limits and container, and ends with the job. It needs no sshd. " +
    "A shell gets a terminal if standard input is one, and a command only with -t. There, ~. at the start of a line hangs up. " +
    "The exit status is the command's, 1 if no session was opened, and 255 if it was cut off. " +
    "-ssh, -X and other options of ssh after the job's id need an sshd where the job runs. Only the job's owner and queue superusers get in.",
  optionsEndAtOperand: true,
  options: {
    "auto-retry": { help: "Wait for the job to start", shortest: 1 },
    "remove-on-interrupt": { help: "Remove the job if this command is interrupted or fails", shortest: 1 },
    shells: {
      help: "Use the first of these that the job has; by default $SHELL, or else /bin/sh",
      values: ["LIST"],
      shortest: 2,
    },
    ssh: {
      help: "Run this client instead, such as scp, sftp or rsync, with remote: for the job",
      values: ["COMMAND"],
      shortest: 2,
    },
    "keygen-options": {
      help: "Pass these to ssh-keygen, for the key that -ssh uses",
      values: ["OPTIONS"],
      shortest: 1,
    },
    X: { help: "Forward X11" },
    t: { help: "Give the command a terminal, if standard input is one" },
    T: { help: "Give the shell no terminal" },
    x: { help: "Do not forward X11, which is the default" },
    ...QUEUE_OPTIONS,
    proxy: { help: "Serve as the ProxyCommand of the client that -ssh runs", values: ["KEY"] },
  },
  async run(args) {
    const job = jobOf(args);
    const wishes = args.given.flatMap(({ name }) => (name === "t" || name === "T" ? [`-${name}`] : []));
    const rest = [...wishes.slice(-1), ...args.operands.slice(1)];
    const shells = args.value("shells")?.split(/[\s,]+/);
    const wish = TERMINAL_WISH.exec(rest[0] ?? "")?.[1];
    const words = rest.slice(wish ? 1 : 0);
    const isLiteral = words[0] === "--";
    const forwardsX11 = args.given.findLast(({ name }) => name === "X" || name === "x")?.name === "X";
    const client = splitQuotedWords(args.value("ssh") ?? "ssh");
    if (client.length === 0) throw usageError("-ssh must be followed by a program, such as sftp");
    const needsSsh = args.has("ssh") || forwardsX11 || (!isLiteral && words[0]?.startsWith("-"));
    const bareShell = shells?.find((shell) => shell && !shell.includes("/"));
    if (bareShell) throw usageError(`-shells takes paths, not ${bareShell}`, `write /bin/${bareShell}`);
    const session = new Session(args);
    const queue = await session.queue();
    const key = args.value("proxy");
    if (key !== undefined) return (await import("../session/ssh.ts")).serveProxy(queue, job, key, shells);
    const manner = { autoRetry: args.has("auto-retry"), removesOnInterrupt: args.has("remove-on-interrupt") };
    return visitJob(queue, job, manner, async (entry) => {
      if (!needsSsh) {
        const line = words.slice(isLiteral ? 1 : 0).join(" ") || undefined;
        return logIn(queue, job, {
          ...entry,
          line,
          shells,
          terminal: wish === undefined ? undefined : wish === "tt" || (wish === "t" && isatty(0)),
        });
      }
      return (await import("../session/ssh.ts")).runSsh(queue, job, entry, {
        client: forwardsX11 ? [...client, "-X"] : client,
        rest,
        config: session.config,
        keygenOptions: splitQuotedWords(args.value("keygen-options") ?? ""),
        proxyOptions: (["pool", "name", "shells"] as const).flatMap((name) =>
          args.values(name).flatMap((value) => [`-${name}`, value]),
        ),
      });
    });
  },
});
