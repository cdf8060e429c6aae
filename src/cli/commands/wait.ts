import { systemCodeOf } from "../../base/errors.ts";
import { type Arguments, defineCommand, print, printError, usageError } from "../../client/command.ts";
import { type ReadEvent, type Transcription, transcribe } from "../../languages/joblog/index.ts";
import { followLog, unreadableLog } from "../../transfer/follow-log.ts";

const MAX_TIMER_MS = 2 ** 31 - 1;
const ECHO_WORDS = ["ISO_DATE", "UTC", "XML", "JSON"];

type OptionName = "status" | "echo" | "num" | "wait" | "allevents" | "log" | "debug" | "version";

interface Watch {
  readonly path: string;
  /** The leading parts of the ids that matter: none, a cluster, a proc too, or a subproc as well. */
  readonly job: readonly number[];
  readonly goal: { readonly kind: "all" | "never" } | { readonly kind: "count"; readonly count: number };
  readonly seconds: number | undefined;
  readonly echo: Transcription | undefined;
  readonly showsStatus: boolean;
  readonly debugs: boolean;
}

export const command = defineCommand<OptionName>({
  summary: "Wait until the jobs in a job log have ended",
  operands: "LOG [CLUSTER[.PROC]]",
  details:
    "A job has ended once it has terminated or been removed; a held job has not. The exit status is 0 then, " +
    "even if jobs failed, and 1 if the time runs out or the log cannot be read. It works without a running pool.",
  options: {
    status: { help: "Print a line when a job is submitted, starts or ends", shortest: 1 },
    echo: { help: `Print the events; FORMS may list ${ECHO_WORDS.join(", ")}`, modifiers: "FORMS", shortest: 1 },
    num: { help: "Wait for only this many jobs", values: ["COUNT"], shortest: 1 },
    wait: { help: "Give up after this long", values: ["SECONDS"], shortest: 1 },
    allevents: { help: "Keep reading after all jobs have ended", shortest: 1 },
    log: { help: "Name the log, in place of the first operand", values: ["LOG"], shortest: 1 },
    debug: { help: "Report on standard error how many jobs are left", shortest: 1 },
    version: { help: "Print the version", shortest: 1 },
  },
  async run(args) {
    const watch = watchOf(args);
    try {
      return await wait(watch);
    } catch (error) {
      if (systemCodeOf(error) === undefined) throw error;
      throw unreadableLog(watch.path, error);
    }
  },
});

async function wait(watch: Watch): Promise<number> {
  const { goal } = watch;
  const active = new Set<string>();
  let seen = 0;
  let ended = 0;
  for await (const { events, caughtUp } of followLog(watch.path, { signal: timeLimit(watch.seconds) })) {
    for (const event of events) {
      const id = [event.cluster, event.proc, event.subproc];
      if (watch.job.some((part, at) => part !== id[at])) continue;
      seen++;
      report(event, id.join("."), watch);
      if (event.kind === "submit") active.add(id.join("."));
      if (event.kind !== "terminated" && event.kind !== "aborted") continue;
      active.delete(id.join("."));
      // The misspelling is HTCondor's, and scripts may look for it.
      if (goal.kind === "count" && ++ended === goal.count) return done(`Specifed number of jobs (${ended}) done.`);
    }
    if (watch.debugs && events.length > 0) printError(`${seen} events read, ${active.size} jobs left\n`);
    if (goal.kind === "all" && caughtUp && active.size === 0) {
      const jobs = watch.job.length === 0 ? "any job" : `job ${watch.job.join(".")}`;
      if (seen === 0) printError(`WARNING: ${watch.path} has no events of ${jobs}\n`);
      return done("All jobs done.");
    }
  }
  print("Time expired.\n");
  return 1;
}

function done(message: string): number {
  print(`${message}\n`);
  return 0;
}

function report(event: ReadEvent, id: string, { echo, showsStatus }: Watch): void {
  if (echo) print(transcribe(event, echo, new Date().getFullYear()));
  if (!showsStatus) return;
  if (event.kind === "submit") print(`${id} submitted\n`);
  if (event.kind === "execute") print(`${id} executing on host ${event.host}\n`);
  if (event.kind === "terminated") print(`${id} completed\n`);
  if (event.kind === "aborted") print(`${id} aborted\n`);
}

function timeLimit(seconds: number | undefined): AbortSignal | undefined {
  if (seconds === undefined) return undefined;
  const limit = new AbortController();
  const countDown = (leftMs: number): void => {
    if (leftMs <= 0) limit.abort();
    else setTimeout(countDown, Math.min(leftMs, MAX_TIMER_MS), leftMs - MAX_TIMER_MS).unref();
  };
  countDown(seconds * 1000);
  return limit.signal;
}

function watchOf(args: Arguments<OptionName>): Watch {
  const named = args.value("log");
  const [path, job, extra] = named === undefined ? args.operands : [named, ...args.operands];
  if (path === undefined)
    throw usageError("no job log is named", "give the file that `log =` names in the submit file");
  if (extra !== undefined) throw usageError(`Extra argument: ${extra}`);
  if (job !== undefined && !/^\d+(\.\d+){0,2}\.?$/.test(job)) {
    throw usageError(`Couldn't understand job number: ${job}`, "write a cluster, such as 12, or a job, such as 12.3");
  }
  const count = args.integer("num", 1);
  if (count !== undefined && args.has("allevents")) throw usageError("-num cannot be used with -allevents");
  const echo = args.all("echo").at(-1);
  return {
    path,
    job: job?.match(/\d+/g)?.map(Number) ?? [],
    goal: count === undefined ? { kind: args.has("allevents") ? "never" : "all" } : { kind: "count", count },
    seconds: args.integer("wait"),
    echo: echo && transcriptionOf(echo.modifiers),
    showsStatus: args.has("status"),
    debugs: args.has("debug"),
  };
}

function transcriptionOf(modifiers: string): Transcription {
  const words: string[] = modifiers.toUpperCase().match(/\w+/g) ?? [];
  const unknown = words.find((word) => !ECHO_WORDS.includes(word));
  if (unknown) throw usageError(`-echo has no form ${unknown}`, `choose among ${ECHO_WORDS.join(", ")}`);
  const form = words.includes("JSON") ? "json" : words.includes("XML") ? "xml" : "text";
  return { form, showsYear: words.includes("ISO_DATE"), inUtc: words.includes("UTC") };
}
