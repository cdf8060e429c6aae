/** The `http`, `https` and `file` methods. They run where the job's files are touched, so with the job's rights. */
import { randomUUID } from "node:crypto";
import { mkdirSync, renameSync, rmSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { messageOf } from "../../base/errors.ts";
import type { Hold } from "../../core/queue/outcome.ts";
import { STAGING_PREFIX } from "../files/names.ts";
import { copyInto } from "../files/publish.ts";
import { followLinks } from "../files/staging.ts";
import { holdForUrl, UrlFailure, type UrlProblem } from "./failure.ts";
import { type HttpTerms, httpGet, httpPut } from "./http.ts";
import type { Direction, UrlMove } from "./url.ts";

const PAUSE_MS = { first: 1000, longest: 60_000 };

export interface UrlTerms extends HttpTerms {
  /** How many more tries follow a fault that may pass. */
  readonly retries: number;
}

export interface UrlOrder {
  readonly direction: Direction;
  readonly moves: readonly UrlMove[];
  readonly terms: UrlTerms;
}

/** Stops at the first file that fails. After an abort the result means nothing. */
export async function moveUrls({ direction, moves, terms }: UrlOrder, signal: AbortSignal): Promise<Hold | undefined> {
  for (const move of moves) {
    const attempt = (): Promise<void> =>
      /^file:/i.test(move.url)
        ? copyFile(direction, move, signal)
        : (direction === "download" ? httpGet : httpPut)(move, terms, signal);
    const problem = await persistently(attempt, terms.retries, signal);
    if (problem) return holdForUrl(direction, move.url, problem);
  }
  return undefined;
}

async function persistently(
  attempt: () => Promise<void>,
  retries: number,
  signal: AbortSignal,
): Promise<UrlProblem | undefined> {
  for (let tries = 1; ; tries++) {
    try {
      signal.throwIfAborted();
      await attempt();
      return undefined;
    } catch (error) {
      if (!(error instanceof UrlFailure)) return fileProblem(error);
      const { details, retryAfterMs } = error;
      if (retryAfterMs === undefined || tries > retries) {
        return tries === 1 ? details : { ...details, problem: `${details.problem}, on the last of ${tries} tries` };
      }
      // The jitter keeps a sweep's jobs from all coming back at the same moment.
      const pauseMs = Math.max(retryAfterMs, PAUSE_MS.first * 2 ** (tries - 1) * (0.5 + Math.random() / 2));
      await sleep(Math.min(pauseMs, PAUSE_MS.longest), undefined, { signal }).catch(() => {});
    }
  }
}

function fileProblem(error: unknown): UrlProblem {
  const subcode = error instanceof Error && "errno" in error ? Math.abs(Number(error.errno)) : 0;
  return {
    problem: messageOf(error),
    subcode,
    cure: "check the path, its disk, and that the job's account may use it",
  };
}

/** A file that is sent appears whole or not at all. */
async function copyFile(direction: Direction, { url, path }: UrlMove, signal: AbortSignal): Promise<void> {
  const far = fileURLToPath(url);
  if (direction === "download") {
    if (!statSync(far).isFile()) throw new UrlFailure({ problem: "It is not a regular file", subcode: 0 });
    return copyInto(far, path, signal);
  }
  const { path: destination, stats } = followLinks(far);
  if (stats && !stats.isFile()) return copyInto(path, destination, signal);
  mkdirSync(dirname(destination), { recursive: true });
  const draft = `${dirname(destination)}/${STAGING_PREFIX}${randomUUID()}`;
  try {
    await copyInto(path, draft, signal);
    renameSync(draft, destination);
  } finally {
    rmSync(draft, { force: true });
  }
}
