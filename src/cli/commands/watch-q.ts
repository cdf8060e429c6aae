import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isatty } from "node:tty";
import { getOrAdd } from "../../base/collections.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { type Arguments, defineCommand, type Option, print, printError, usageError } from "../../client/command.ts";
import { adsOf, connectToQueue, Session } from "../../client/connection.ts";
import { HoldCode } from "../../core/queue/outcome.ts";
import { ClassAd, literal, printExpr } from "../../languages/classad/index.ts";
import { localTime } from "../../languages/joblog/formats.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { Selection } from "../../protocol/requests.ts";
import { followLog } from "../../transfer/follow-log.ts";
import { type Counts, isActive, type Layout, STATES, screenText, sumOf, Tracker, totalOf } from "../watch/screen.ts";

const GROUPINGS = ["batch", "log", "cluster"] as const;
const AWAIT_LOG_MS = 100;
const CLEAR_SCREEN = "\x1b[H\x1b[J";

interface ExitCondition {
  readonly text: string;
  readonly status: number;
  holds(counts: Counts): boolean;
}

function switchFor(name: string, what: string, byDefault = "the default"): Record<string, Option> {
  return { [name]: { help: `Show ${what}, which is ${byDefault}` }, [`no-${name}`]: { help: `Do not show ${what}` } };
}

export const command = defineCommand<string>({
  summary: "Watch jobs make progress",
  details:
    "It finds the jobs in the queue once, by default your own, and then follows their logs; a job without one cannot be " +
    "watched. It runs until it is interrupted, or until a condition of -exit holds.",
  options: {
    users: { help: "Watch these users' jobs", rest: "USER", shortest: 1 },
    clusters: { help: "Watch these clusters, and the nodes of those that are DAGs", rest: "CLUSTER", shortest: 2 },
    "larger-than": { help: "Watch this cluster and all later ones", values: ["CLUSTER"], shortest: 1 },
    files: { help: "Watch all the jobs in these logs", rest: "LOG", shortest: 1 },
    batches: { help: "Watch the jobs with these batch names", rest: "NAME", shortest: 1 },
    collector: { help: "Use the pool of this central manager", values: ["HOST[:PORT]"], shortest: 4 },
    schedd: { help: "Use the queue of this access point", values: ["NAME"], shortest: 2 },
    exit: {
      help: "End when all, any or none of the jobs are active, done, idle or held, as in all,done,0",
      values: ["WHICH,STATE[,STATUS]"],
    },
    interval: { help: "Check the logs this often; by default 0.5", values: ["SECONDS"], shortest: 1 },
    groupby: { help: `Show one row for each ${GROUPINGS.join(", ")}`, values: ["WHAT"], shortest: 1 },
    "summary-type": { help: "totals or percentages", values: ["FORM"] },
    ...switchFor("display-exited", "rows whose jobs have all ended"),
    ...switchFor("table", "the table"),
    ...switchFor("progress", "the bar"),
    ...switchFor("row-progress", "a bar in each row"),
    ...switchFor("summary", "the totals"),
    ...switchFor("updated-at", "the time"),
    ...switchFor("color", "the bar in colour", "the default on a terminal"),
    ...switchFor("refresh", "each change in place of the last", "the default on a terminal"),
    "no-exit-on-key-press": { help: "Changes nothing: only an interrupt ends the command" },
    "exit-on-key-press": { help: "press Control-C to end it", unsupported: true },
    abbreviate: { help: "paths are shown in full", unsupported: true },
    "exited-row-decay": {
      help: "with -no-display-exited, a row goes as soon as its jobs have ended",
      unsupported: true,
    },
  },
  async run(args) {
    const conditions = args.all("exit").map(({ values }) => conditionOf(values.join()));
    const grouping = choiceOf(args, "groupby", GROUPINGS);
    const layout = layoutOf(args, grouping.toUpperCase());
    const intervalMs = 1000 * Number(args.value("interval") ?? 0.5);
    if (!(intervalMs > 0 && intervalMs <= 86_400_000)) throw usageError("-interval takes seconds, such as 2 or 0.5");
    const sources = await sourcesOf(args);
    if (sources.length === 0) {
      print("No jobs found, exiting...\n");
      return 0;
    }

    const tracker = new Tracker();
    const over = new AbortController();
    process.once("SIGINT", () => over.abort());
    const followers = sources.map((source) => follow(source, grouping, tracker, over.signal));
    const failure = Promise.all(followers.map(({ ended }) => ended));
    try {
      await Promise.race([failure, Promise.all(followers.map(({ caughtUp }) => caughtUp))]);
      for (
        let shown = "";
        !over.signal.aborted;
        await Promise.race([failure, sleep(intervalMs, undefined, { ref: false })])
      ) {
        const { rows } = tracker;
        const text = screenText(
          rows,
          isOn(args, "display-exited") ? rows : rows.filter(({ active }) => active.length > 0),
          layout,
        );
        const time = isOn(args, "updated-at") ? `\n\nUpdated at ${localTime(Date.now())}` : "";
        if (text !== shown) print(`${isOn(args, "refresh", isatty(1)) ? CLEAR_SCREEN : shown && "\n"}${text}${time}\n`);
        shown = text;
        const met = conditions.find((condition) => condition.holds(sumOf(rows)));
        if (!met) continue;
        print(`Exiting with code ${met.status} because of condition "${met.text}"\n`);
        return met.status;
      }
      return 0;
    } finally {
      over.abort();
    }
  },
});

function follow(
  { path, batches, bornHeld, others, awaitedDag }: Source,
  grouping: (typeof GROUPINGS)[number],
  tracker: Tracker,
  signal: AbortSignal,
): { caughtUp: Promise<void>; ended: Promise<void> } {
  let announce = (): void => {};
  const caughtUp = new Promise<void>((resolve) => {
    announce = resolve;
  });
  const read = async (): Promise<void> => {
    while (awaitedDag !== undefined && !existsSync(path)) {
      announce();
      await sleep(AWAIT_LOG_MS, undefined, { ref: false });
      if (signal.aborted) return;
    }
    for await (const batch of followLog(path, { signal })) {
      for (const event of batch.events.filter(({ cluster }) =>
        others ? cluster > (awaitedDag ?? -1) : batches.has(cluster),
      )) {
        const { cluster } = event;
        const names = {
          batch: batches.get(cluster) ?? others?.batch ?? `ID: ${cluster}`,
          log: path,
          cluster: String(cluster),
        };
        const isBornHeld = event.kind === "submit" && bornHeld.has(`${cluster}.${event.proc}`);
        tracker.note(names[grouping], isBornHeld ? { ...event, kind: "held" } : event);
      }
      if (batch.caughtUp) announce();
    }
  };
  const ended = read().catch((error: unknown) => {
    throw new UserError({
      code: "log-unreadable",
      problem: `cannot read a job log: ${messageOf(error)}`,
      cure: "run this where the jobs were submitted, as their owner",
    });
  });
  return { caughtUp, ended };
}

function conditionOf(given: string): ExitCondition {
  const [, which, state, status = "0"] =
    /^(all|any|none),(active|done|idle|held)(?:,(\d{1,3}))?$/.exec(given.toLowerCase()) ?? [];
  if (!which)
    throw usageError(
      `-exit does not know "${given}"`,
      "write all, any or none, then active, done, idle or held, as in all,done,0",
    );
  const meant = STATES.filter((candidate) => (state === "active" ? isActive(candidate) : candidate === state));
  return {
    text: `${which} ${state}`,
    status: Number(status),
    holds(counts) {
      const count = meant.reduce((sum, candidate) => sum + counts[candidate], 0);
      return which === "any" ? count > 0 : count === (which === "all" ? totalOf(counts) : 0);
    },
  };
}

function layoutOf(args: Arguments, heading: string): Layout {
  const form = choiceOf(args, "summary-type", ["totals", "percentages"]);
  return {
    heading,
    table: isOn(args, "table"),
    rowProgress: isOn(args, "row-progress"),
    progress: isOn(args, "progress"),
    summary: isOn(args, "summary") ? form : undefined,
    color: isOn(args, "color", isatty(1)),
  };
}

function isOn({ given }: Arguments, name: string, byDefault = true): boolean {
  const last = given.findLast((option) => option.name === name || option.name === `no-${name}`);
  return last ? last.name === name : byDefault;
}

/** The first is the default. */
function choiceOf<const Word extends string>(args: Arguments, option: string, words: readonly [Word, ...Word[]]): Word {
  const chosen = words.find((word) => word === (args.value(option) ?? word));
  if (chosen) return chosen;
  throw usageError(`-${option} does not know "${args.value(option)}"`, `choose among ${words.join(", ")}`);
}

/** A job log, and which of its jobs are watched. */
interface Source {
  readonly path: string;
  /** The batch of each cluster that was found in the queue. */
  readonly batches: Map<number, string>;
  /** Jobs that were submitted on hold and still are, of which their log says nothing. */
  readonly bornHeld: Set<string>;
  /** In a log that was named, and in a DAG's, the other clusters count too. */
  others?: { readonly batch?: string };
  /** The cluster of a DAG that has no node in the queue. Its log may be yet to come, or be that of an earlier run. */
  awaitedDag?: number;
}

const SELECTING = ["users", "clusters", "larger-than", "batches"];
const PROJECTION = ["ClusterId", "JobBatchName", "Iwd", "UserLog", "DAGManNodesLog", "DAG_NodesTotal"];
const DAG_LOG = /\.dagman\.log$/;

/** The queue is asked once. After that only the logs are read. */
async function sourcesOf(args: Arguments): Promise<Source[]> {
  const sources = new Map<string, Source>();
  const bornHeld = new Set<string>();
  const sourceAt = (path: string): Source => getOrAdd(sources, path, () => ({ path, batches: new Map(), bornHeld }));
  for (const file of args.values("files")) sourceAt(resolve(file)).others = {};
  if (sources.size > 0 && !SELECTING.some((option) => args.has(option))) return [...sources.values()];

  const queue = await connectToQueue(new Session(args).config, {
    pool: args.value("collector"),
    name: args.value("schedd"),
  });
  const request = { kind: "groupJobs" as const, selection: selectionOf(args), projection: PROJECTION };
  const unlogged = new Set<number>();
  const dags: { path: string; cluster: number; batch: string }[] = [];
  for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    for (const ad of rows.map((row) => ClassAd.fromRecord(row.ad))) {
      const cluster = ad.number("ClusterId") ?? 0;
      const batch = ad.string("JobBatchName") ?? `ID: ${cluster}`;
      const nodesLog = ad.string("DAGManNodesLog");
      const log = nodesLog ?? ad.string("UserLog");
      const source = log ? sourceAt(resolve(ad.string("Iwd") ?? "/", log)) : undefined;
      if (!source) unlogged.add(cluster);
      source?.batches.set(cluster, batch);
      if (source && nodesLog) source.others = { batch };
      if (source && ad.number("DAG_NodesTotal") !== undefined) {
        const ownLog = resolve(ad.string("Iwd") ?? "/", ad.string("UserLog") ?? "");
        if (DAG_LOG.test(ownLog)) dags.push({ path: ownLog.replace(DAG_LOG, ".nodes.log"), cluster, batch });
      }
    }
  }
  for (const { path, cluster, batch } of dags)
    if (!sources.has(path)) Object.assign(sourceAt(path), { others: { batch }, awaitedDag: cluster });
  const { constraint = "true", mine } = request.selection;
  const selection = { mine, constraint: `HoldReasonCode =?= ${HoldCode.submittedOnHold} && (${constraint})` };
  const heldJobs = { kind: "queryJobs" as const, selection, projection: ["ClusterId", "ProcId"] };
  for await (const ads of adsOf(pagesOf((paging) => queue.call({ ...heldJobs, ...paging }))))
    for (const ad of ads) bornHeld.add(`${ad.number("ClusterId")}.${ad.number("ProcId")}`);
  if (unlogged.size > 0)
    printError(`WARNING: these clusters have no job log, so they cannot be watched: ${[...unlogged].join(" ")}\n`);
  return [...sources.values()];
}

function selectionOf(args: Arguments): Selection {
  const quoted = (text: string): string => printExpr(literal(text));
  const clusters = args.values("clusters").map((word) => {
    if (!/^\d{1,10}$/.test(word)) throw usageError(`${word} is not a cluster`, "write a number, such as 12");
    return `ClusterId == ${word} || DAGManJobId =?= ${word}`;
  });
  const alternatives = [
    ...clusters,
    ...args.values("users").map((user) => `Owner == ${quoted(user)}`),
    ...args.values("batches").map((batch) => `JobBatchName =?= ${quoted(batch)}`),
    ...(args.has("larger-than") ? [`ClusterId >= ${args.integer("larger-than", 0)}`] : []),
  ];
  return alternatives.length > 0 ? { constraint: alternatives.join(" || ") } : { mine: true };
}
