// What is remembered of transfers by URL: a log on the machine, and lists for the job's history.
import { appendFileSync, renameSync, statSync } from "node:fs";
import { messageOf, unlessMistaken } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { type AdRecord, ClassAd, type Field, fromField, printLine } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { type UrlMove, withoutSecrets } from "../../transfer/urls/url.ts";

const MAX_LOG_BYTES = 5_000_000;
const MAX_LIST_CHARACTERS = 16_384;

/** An attribute is left out if it cannot be read any more without them. */
export function withoutSecretsOf(result: AdRecord, moves: readonly UrlMove[]): AdRecord {
  const url = ClassAd.fromRecord(result).string("TransferUrl") ?? "";
  const own = moves.find((move) => move.url === url) ?? moves[0];
  const clean = (text: string): string => withoutSecrets(withoutSecrets(text, own?.url ?? ""), url);
  const entries = Object.entries(result).flatMap(([name, field]): [string, Field][] => {
    if (typeof field !== "object") return [[name, typeof field === "string" ? clean(field) : field]];
    const cleaned = { expr: clean(field.expr) };
    return unlessMistaken(() => fromField(cleaned)) ? [[name, cleaned]] : [];
  });
  return Object.fromEntries(entries);
}

/** As many as a job's ad has room for. If not all fit, the failures come first. */
export function forHistory(ads: readonly AdRecord[]): AdRecord[] {
  const sizeOf = (data: unknown): number => JSON.stringify(data).length;
  if (sizeOf(ads) <= MAX_LIST_CHARACTERS) return [...ads];
  let room = MAX_LIST_CHARACTERS;
  return ads
    .toSorted((a, b) => Number(a.TransferSuccess === true) - Number(b.TransferSuccess === true))
    .filter((ad) => (room -= sizeOf(ad)) >= 0);
}

/** Appends to `FILE_TRANSFER_STATS_LOG`, in HTCondor's format. No trouble with it stops a job. */
export function logTransfers(results: readonly AdRecord[], config: Config, log: Log): void {
  const path = config.string("FILE_TRANSFER_STATS_LOG");
  if (path === "" || results.length === 0) return;
  const linesOf = (ad: AdRecord): string[] =>
    Object.entries(ad).map(([name, field]) => printLine(name, fromField(field)));
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (stats?.isFile() && stats.size > MAX_LOG_BYTES) renameSync(path, `${path}.old`);
    appendFileSync(path, results.map((ad) => `***\n${linesOf(ad).join("")}`).join(""));
  } catch (error) {
    log.warn({ path, problem: messageOf(error) }, "cannot write the log of transfers");
  }
}
