import type { Job, JobQuery, Page } from "../../protocol/http/index.ts";
import { get, withParams } from "../data/session.ts";

export const PAGE_JOBS = 50;

const NAMING = ["Owner", "JobBatchName", "DAGNodeName", "Cmd", "Args", "Arguments"];
const SEARCHED = `strcat(${NAMING.map((name) => `${name} ?: ""`).join(', " ", ')})`;
/** An attribute and a comparison, or a call. */
const EXPRESSION = /^[!( ]*[A-Za-z_][\w.]*(\(|\s*([<>]|[=!]=|=[?!]=|&&|\|\|)|\s+is(nt)?\s+(undefined|true|false|"))/;

export function isJobId(text: string): boolean {
  return /^\d{1,15}\.\d{1,15}$/.test(text);
}

/** Punctuation goes by its code, which means nothing to a regular expression or to a ClassAd string. */
function patternOf(word: string): string {
  return word.replace(/[!-/:-@[-`{-~]/g, (sign) => `\\x${sign.charCodeAt(0).toString(16)}`);
}

/** What a search asks of the pool: a cluster, a constraint, or else words, of which quotes make phrases. */
export function queryOf(text: string): JobQuery {
  if (text === "") return {};
  if (/^\d{1,15}$/.test(text)) return { cluster: Number(text) };
  if (EXPRESSION.test(text) || /^\(.*\)$/s.test(text)) return { constraint: text };
  const words = Array.from(text.matchAll(/"([^"]+)"|\S+/g), ([word, phrase]) => phrase ?? word);
  return { constraint: words.map((word) => `regexp("${patternOf(word)}", ${SEARCHED}, "i")`).join(" && ") };
}

/** The manager cuts a long search short, so that one full page may take several requests. */
export async function findJobs(path: string, query: JobQuery, signal: AbortSignal): Promise<Page<Job>> {
  const items: Job[] = [];
  for (let { after } = query; ; ) {
    const params = { ...query, after, limit: PAGE_JOBS - items.length, attributes: "DAGNodeName" };
    const page = await get<Page<Job>>(withParams(path, params), signal);
    items.push(...page.items);
    if (page.next === null || items.length >= PAGE_JOBS) return { items, next: page.next };
    after = page.next;
  }
}
