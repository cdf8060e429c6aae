/** The files by which HTCondor's transfer plug-ins are told what to do, and tell how it went. */
import { closeSync, constants, mkdirSync, openSync, writeFileSync } from "node:fs";
import { messageOf, unlessMistaken } from "../../base/errors.ts";
import { decodeBytes, encodeBytes } from "../../languages/classad/bytes.ts";
import { type AdRecord, fromField, parseAds, printExpr } from "../../languages/classad/index.ts";
import { piecesOf, removeTree } from "../disk.ts";
import { STAGING_PREFIX } from "../problems.ts";

const FOLDER = `${STAGING_PREFIX}plugin`;
const MAX_BYTES = 32 << 20;
const KEPT_PRINTED_CHARACTERS = 500;
/** So that a plug-in that fills the disk has room to say so. */
const RESERVED_BYTES = 16_384;

export interface PluginReport {
  /** One for each file that it tells of, as it wrote them. */
  readonly results: readonly AdRecord[];
  /** The last of what it printed. */
  readonly printed: string;
}

export function pluginFilesIn(sandbox: string): Record<"folder" | "orders" | "results" | "printed", string> {
  const folder = `${sandbox}/${FOLDER}`;
  return { folder, orders: `${folder}/in`, results: `${folder}/out`, printed: `${folder}/printed` };
}

export async function briefPlugin(sandbox: string, ads: readonly AdRecord[]): Promise<void> {
  const { folder, orders, results } = pluginFilesIn(sandbox);
  await removeTree(folder);
  mkdirSync(folder, 0o700);
  const lineOf = (ad: AdRecord): string =>
    `[ ${Object.entries(ad)
      .map(([name, field]) => `${name} = ${printExpr(fromField(field), "new")}`)
      .join("; ")} ]\n`;
  writeFileSync(orders, encodeBytes(ads.map(lineOf).join("")), { flag: "wx" });
  writeFileSync(results, " ".repeat(RESERVED_BYTES), { flag: "wx" });
}

/** A single-file plug-in has no file of results. It may print one ad, among other lines. */
export async function debriefPlugin(sandbox: string, isSingle: boolean): Promise<PluginReport> {
  const files = pluginFilesIn(sandbox);
  const output = textOf(files.printed).trim();
  const printed = lastWordsOf(output);
  const text = textOf(files.results);
  await removeTree(files.folder);
  if (isSingle) {
    const lines = output.split("\n").filter((line) => /^\w+ *=/.test(line));
    const ads = lines.flatMap((line) => unlessMistaken(() => parseAds(line, "long")) ?? []);
    return { results: [Object.assign({}, ...ads.map((ad) => ad.toRecord()))], printed };
  }
  try {
    return { results: parseAds(text, "auto", "its -outfile").map((ad) => ad.toRecord()), printed };
  } catch (error) {
    return { results: [], printed: `${printed} ${messageOf(error)}`.trim() };
  }
}

/** Whole words only, since the secrets of a URL that was cut in two could not be found. */
function lastWordsOf(text: string): string {
  return text.length > KEPT_PRINTED_CHARACTERS ? text.slice(-KEPT_PRINTED_CHARACTERS).replace(/^\S*\s*/, "") : text;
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
