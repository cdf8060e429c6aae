import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { endianness, hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../../base/errors.ts";
import { defineCommand, printError, usageError } from "../../client/command.ts";
import { type Connection, QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import type { JobId } from "../../languages/joblog/index.ts";
import { adOf } from "../../protocol/pages.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { JSON_OPTION, printResult } from "../json.ts";
import { enterJob } from "../session/job-session.ts";
import { jobOf } from "../watch/job-file.ts";

const LOOPBACK = "127.0.0.1";
const MAX_PORT = 65_535;
const CHECK_MS = 1000;
const ENDS: Readonly<Record<number, string>> = { 3: "was removed", 4: "has ended", 5: "is held" };

export const command = defineCommand({
  summary: "Bring a port of a running job to this machine's loopback",
  operands: "CLUSTER[.PROC] PORT",
  details:
    "It runs until the job ends or is held, or until it is interrupted. The job need listen only on its own loopback. " +
    "Connections go only to a port that the job's account listens on, and only your own account's are let through. " +
    "Only the job's owner and queue superusers may use it.",
  options: {
    local: {
      help: "Listen on this port; by default on PORT, or on any if that is taken or the job runs here",
      values: ["PORT"],
    },
    wait: { help: "Wait for the job to start" },
    share: { help: "Let every account of this machine connect" },
    ...JSON_OPTION,
    ...QUEUE_OPTIONS,
  },
  async run(args) {
    const job = jobOf(args);
    const id = `${job.cluster}.${job.proc}`;
    if (args.operands.length !== 2) throw usageError("name a job and a port", "for example: kuntur forward 12.0 8888");
    const port = portOf(args.operands[1] ?? "", 1);
    const local = args.has("local") ? portOf(args.value("local") ?? "", 0) : undefined;
    const session = new Session(args);
    const queue = await session.queue();
    const first = await enterJob(queue, job, { waits: args.has("wait") ? () => {} : undefined });
    first.hangUp();
    // On the job's own machine its port is not ours to take: its server may be about to listen there.
    const machine = first.about.slot.replace(/.*@/, "").toLowerCase();
    const runsHere = [session.config.string("FULL_HOSTNAME"), hostname()].some((own) => own.toLowerCase() === machine);
    if (runsHere && local === port)
      printError(
        `WARNING: job ${id} runs on this machine, so unless it has its own network it cannot use port ${port} too\n`,
      );

    const sockets = new Set<Socket>();
    const warn = warner();
    const serve = async (socket: Socket): Promise<void> => {
      if (!args.has("share") && !(await isOwn(socket)))
        throw new Error("refused a connection that is not your account's; --share lets everyone on this machine in");
      await relay(await session.queue(), job, port, socket);
    };
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
      sockets.add(socket.on("error", () => {}).once("close", () => sockets.delete(socket)));
      serve(socket).catch((error: unknown) => {
        if (!socket.destroyed) warn(messageOf(error));
        socket.destroy();
      });
    });
    const address = `${LOOPBACK}:${await listen(server, local, runsHere ? 0 : port)}`;
    try {
      printResult(
        args,
        { job: id, port, address },
        `Port ${port} of job ${id} is at ${address}. Press Ctrl-C to stop.\n`,
      );
      printError(`Job ${id} ${await endOf(queue, job)}.\n`);
      return 0;
    } finally {
      server.close();
      for (const socket of sockets) socket.destroySoon();
    }
  },
});

function portOf(word: string, least: number): number {
  if (/^\d{1,5}$/.test(word) && Number(word) >= least && Number(word) <= MAX_PORT) return Number(word);
  throw usageError(`"${word}" is not a port`, `give a number from ${least} to ${MAX_PORT}`);
}

async function listen(server: Server, chosen: number | undefined, usual: number): Promise<number> {
  const at = (port: number): Promise<unknown> => once(server.listen(port, LOOPBACK), "listening");
  try {
    await (chosen === undefined ? at(usual).catch(() => at(0)) : at(chosen));
  } catch (error) {
    throw new UserError({ code: "cannot-listen", problem: messageOf(error), cure: "choose another port with --local" });
  }
  return (server.address() as AddressInfo).port;
}

/** Each connection is a session of its own, so none waits for another. */
async function relay(queue: Connection<QueueRequest>, job: JobId, port: number, socket: Socket): Promise<void> {
  if (socket.destroyed) return;
  const closing = new AbortController();
  socket.once("error", () => closing.abort());
  const session = await enterJob(queue, job, { signal: closing.signal });
  session.send("connect", `${port}`);
  await session.follow({ input: socket, output: socket, endsOutput: true });
  socket.destroySoon();
}

/** Every account can reach loopback, but the kernel lists whose socket the other end is. A closed one has no owner. */
async function isOwn({ remoteAddress, remotePort = 0, localPort = 0 }: Socket): Promise<boolean> {
  const [host, mapped] = endianness() === "LE" ? ["0100007F", "FFFF0000"] : ["7F000001", "0000FFFF"];
  const end = (port: number): string => `(?:0{16}${mapped})?${host}:${port.toString(16).padStart(4, "0")}`;
  const row = new RegExp(
    String.raw`: ${end(remotePort)} ${end(localPort)}(?: +\S+){4} +${process.getuid?.()} +\S+ +[1-9]`,
    "i",
  );
  if (remoteAddress !== LOOPBACK) return false;
  // A table that changes while it is read can skip a row.
  for (const table of ["tcp", "tcp6", "tcp", "tcp6"])
    if (row.test(await readFile(`/proc/net/${table}`, "latin1").catch(() => ""))) return true;
  return false;
}

async function endOf(queue: Connection<QueueRequest>, job: JobId): Promise<string> {
  for (;;) {
    await sleep(CHECK_MS);
    const status = (await adOf(queue, job, ["JobStatus"]))?.number("JobStatus");
    const end = status === undefined ? "has ended" : ENDS[status];
    if (end) return end;
  }
}

/** A browser tries again and again, and one line is enough. */
function warner(): (problem: string) => void {
  let last = "";
  return (problem) => {
    if (problem !== last) printError(`WARNING: ${problem}\n`);
    last = problem;
  };
}
