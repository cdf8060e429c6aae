import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Arguments } from "../../client/arguments.ts";
import { Session } from "../../client/session.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import type { Suggestion } from "./suggest.ts";

const PATIENCE_MS = 1000;
const MOST_NAMES = 200;

type Values = ReadonlyMap<string, string>;

/** The caller's clusters or, after a dot, one cluster's jobs. It asks for one page, however long the queue is. */
export function jobIds(start: string, values: Values): Promise<Suggestion[]> {
  const [isId, cluster] = /^(?:\d*|(\d{1,15})\.\d*)$/.exec(start) ?? [];
  if (isId === undefined) return Promise.resolve([]);
  return ask(values, async (session) => {
    const queue = await session.queue();
    const paging = { projection: ["ClusterId", "ProcId", "JobBatchName", "Cmd"], limit: MOST_NAMES };
    const suggest = (word: string, ad: ClassAd): Suggestion => ({
      word,
      meaning: ad.string("JobBatchName") ?? basename(ad.string("Cmd") ?? ""),
    });
    if (cluster === undefined) {
      const selection = { mine: !session.isSuperUser(queue), constraint: beginning("ClusterId", start) };
      const { rows } = await queue.call({ kind: "groupJobs", selection, ...paging });
      return rows.map(({ ad }) => ClassAd.fromRecord(ad)).map((ad) => suggest(`${ad.number("ClusterId")}`, ad));
    }
    const constraint = beginning("ProcId", start.slice(cluster.length + 1));
    const selection = { targets: [{ cluster: Number(cluster) }], constraint };
    const { rows } = await queue.call({ kind: "queryJobs", selection, ...paging });
    return rows.map((row) => ClassAd.fromRecord(row)).map((ad) => suggest(`${cluster}.${ad.number("ProcId")}`, ad));
  });
}

export function machineNames(start: string, values: Values): Promise<Suggestion[]> {
  if (!/^[\w.-]*$/.test(start)) return Promise.resolve([]);
  return ask(values, async (session) => {
    const manager = await session.pool();
    const constraint = `SlotType =!= "Dynamic" && ${beginning("Machine", start) ?? true}`;
    const query = { type: "Machine", constraint, projection: ["Machine"], limit: MOST_NAMES };
    const { rows } = await manager.call({ kind: "queryAds", ...query });
    // Whoever advertises a machine chooses its name, and bash puts a word on the line unquoted.
    return rows.flatMap(({ Machine: word }) => (typeof word === "string" && /^[\w.-]+$/.test(word) ? { word } : []));
  });
}

function beginning(attribute: string, start: string): string | undefined {
  return start === "" ? undefined : `substr(string(${attribute}), 0, ${start.length}) =?= "${start}"`;
}

/** A pool that is absent, slow or unwilling has no names to offer. */
function ask(values: Values, question: (session: Session) => Promise<Suggestion[]>): Promise<Suggestion[]> {
  const given = ["pool", "name"].flatMap((name) => {
    const value = values.get(name);
    return value === undefined ? [] : { name, values: [value], modifiers: "" };
  });
  const answer = async (): Promise<Suggestion[]> => question(new Session(new Arguments(given, [])));
  return Promise.race([answer().catch(() => []), sleep(PATIENCE_MS, [])]);
}
