/** The files by which HTCondor's transfer plug-ins are told what to do, and tell how it went. */
import { closeSync, constants, mkdirSync, openSync, writeFileSync } from "node:fs";
import { messageOf } from "../../base/errors.ts";
import { decodeBytes, encodeBytes } from "../../languages/classad/bytes.ts";
import { type ClassAd, parseAds, printValue } from "../../languages/classad/index.ts";
import { piecesOf, removeTree } from "../disk.ts";
import { STAGING_PREFIX } from "../problems.ts";
import type { UrlMove } from "./url.ts";

const FOLDER = `${STAGING_PREFIX}plugin`;
const MAX_BYTES = 32 << 20;
const KEPT_PRINTED_CHARACTERS = 500;
/** So that a plug-in that fills the disk has room to say so. */
const RESERVED_BYTES = 4096;

export interface PluginReport {
  readonly results: readonly { readonly url: string; readonly succeeded: boolean; readonly error?: string }[];
  /** The last of what it printed. */
  readonly printed: string;
}

export function pluginFilesIn(sandbox: string): Record<"folder" | "orders" | "results" | "printed", string> {
  const folder = `${sandbox}/${FOLDER}`;
  return { folder, orders: `${folder}/in`, results: `${folder}/out`, printed: `${folder}/printed` };
}

export async function briefPlugin(sandbox: string, moves: readonly UrlMove[]): Promise<void> {
  const { folder, orders, results } = pluginFilesIn(sandbox);
  await removeTree(folder);
  mkdirSync(folder, 0o700);
  const quoted = (text: string): string => printValue(text, "new");
  const ads = moves.map(({ url, path }) => `[ Url = ${quoted(url)}; LocalFileName = ${quoted(path)} ]\n`);
  writeFileSync(orders, encodeBytes(ads.join("")), { flag: "wx" });
  writeFileSync(results, " ".repeat(RESERVED_BYTES), { flag: "wx" });
}

export async function debriefPlugin(sandbox: string): Promise<PluginReport> {
  const files = pluginFilesIn(sandbox);
  const printed = lastWordsOf(textOf(files.printed).trim());
  const text = textOf(files.results);
  await removeTree(files.folder);
  try {
    return { results: parseAds(text, "auto", "its -outfile").map(resultOf), printed };
  } catch (error) {
    return { results: [], printed: `${printed} ${messageOf(error)}`.trim() };
  }
}

/** Whole words only, since the secrets of a URL that was cut in two could not be found. */
function lastWordsOf(text: string): string {
  return text.length > KEPT_PRINTED_CHARACTERS ? text.slice(-KEPT_PRINTED_CHARACTERS).replace(/^\S*\s*/, "") : text;
}

function resultOf(ad: ClassAd): PluginReport["results"][number] {
  const url = ad.string("TransferUrl") ?? "";
  // A plug-in may take any 2xx status for success.
  if (ad.number("TransferHTTPStatusCode") === 202)
    return { url, succeeded: false, error: "the server answered only 202 Accepted" };
  return { url, succeeded: ad.boolean("TransferSuccess") === true, error: ad.string("TransferError") };
}

/** The plug-in may have removed the file, or put something else in its place. */
function textOf(path: string): string {
  let file: number | undefined;
  try {
    file = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW);
    return decodeBytes(Buffer.concat([...piecesOf(file, 0, MAX_BYTES)]));
  } catch {
    return "";
  } finally {
    if (file !== undefined) closeSync(file);
  }
}
