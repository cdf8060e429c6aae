import { invariant, UserError } from "../../base/errors.ts";
import { defineCommand, print, printError, usageError } from "../../client/command.ts";
import { adsOf, Session } from "../../client/connection.ts";
import { printValue } from "../../languages/classad/index.ts";
import { historyRecordOf } from "../../languages/joblog/history-records.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { LogRequest, RelayAnswer } from "../../protocol/supervisor-messages.ts";
import { DAEMON_FLAGS, targetOptions, theOneOf } from "../daemons/options.ts";
import { Supervisors } from "../daemons/send.ts";
import { gather } from "../listing/listing.ts";
import { printAdText } from "../listing/text.ts";

type Fetch = (place: Pick<LogRequest, "from" | "inode">) => Promise<RelayAnswer>;

const { pool, version, master, debug } = targetOptions;

export const command = defineCommand({
  summary: "Print a daemon's log from any machine of the pool",
  operands: "HOST SUBSYSTEM[.EXTENSION]",
  details:
    "It takes ADMINISTRATOR access on HOST, whose supervisor reads the log. SUBSYSTEM is MASTER, COLLECTOR, SCHEDD, STARTD " +
    "or KUNTUR_AUDIT. NEGOTIATOR, SHADOW, STARTER and the like give the log of the daemon that does their work. " +
    "EXTENSION names a rotated file, such as old. HISTORY gives the finished jobs of the host's access point, and " +
    "STARTD_HISTORY those that last ran on the host, in the form of HTCondor's history files.",
  options: {
    pool,
    version,
    debug,
    master: { ...master, help: "Ask the supervisor, which is the default" },
    startd: { help: "Fail unless the host has an agent" },
    schedd: { help: "Fail unless the host has an access point" },
    collector: { help: "Fail unless the host has the manager" },
    negotiator: { help: "Fail unless the host has a negotiator" },
    kbdd: { help: "there is no condor_kbdd; leave the option out", unsupported: true },
  },
  async run(args) {
    const [host, log, extra] = args.operands;
    if (!host || !log || extra !== undefined) throw usageError("name one machine and one log, as in node7 STARTD");
    const daemon = theOneOf(
      DAEMON_FLAGS.filter((flag) => args.has(flag)),
      "kind of daemon",
    );
    const supervisors = new Supervisors(args.value("pool"));
    const fetch: Fetch = (place) => supervisors.send(host, { kind: "fetchLog", daemon, log, ...place });
    try {
      const first = await fetch({ from: 0 });
      if (first.piece) await printLog(first, fetch);
      else await printHistory(new Session(args), first.host, /^STARTD/i.test(log));
      return 0;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      const lead = error.code === "no-such-machine" ? `Couldn't locate daemon on ${host}` : "Couldn't fetch log";
      const { problem, cure } = error.complaint;
      printError(`${lead}: ${problem}.\n${cure ? `${cure}\n` : ""}`);
      return 1;
    }
  },
});

/** It stops at the size that the log had at first, since fetching adds lines to some logs. */
async function printLog({ piece: first }: RelayAnswer, fetch: Fetch): Promise<void> {
  invariant(first, "a log has a first piece");
  const { size, inode } = first;
  let from = 0;
  for (let { base64 } = first; ; base64 = (await fetch({ from, inode })).piece?.base64 ?? "") {
    const bytes = Buffer.from(base64, "base64").subarray(0, size - from);
    print(bytes);
    from += bytes.length;
    if (from === size) return;
    if (bytes.length === 0) throw new UserError({ code: "unreadable-log", problem: "it was emptied meanwhile" });
  }
}

/** The history is in the store, so it comes from the access points, with the rights that `condor_history` has. */
async function printHistory(session: Session, host: string, isOfAgent: boolean): Promise<void> {
  const name = printValue(host);
  const constraint = isOfAgent ? undefined : `Machine == ${name}`;
  const accessPoints = await gather(session.poolAds({ type: "Scheduler", constraint, projection: ["Name"] }));
  if (accessPoints.length === 0 && !isOfAgent)
    throw new UserError({
      code: "no-such-log",
      problem: "no log file by that name",
      cure: `${host} has no access point`,
    });
  const ranHere = `split(LastRemoteHost, "@")[size(split(LastRemoteHost, "@")) - 1] == ${name}`;
  const request = {
    kind: "queryHistory" as const,
    selection: isOfAgent ? { constraint: ranHere } : {},
    oldestFirst: true,
  };
  for (const accessPoint of accessPoints) {
    const queue = await session.queue(accessPoint.string("Name"));
    for await (const jobs of adsOf(pagesOf((paging) => queue.call({ ...request, ...paging }))))
      printAdText(jobs.map(historyRecordOf).join(""));
  }
}
