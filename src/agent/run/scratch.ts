import { lstatSync, mkdirSync, openSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import { UserError } from "../../base/errors.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import { type Account, accountById, tryLock } from "../../os/system.ts";
import { forAccount } from "../../transfer/for-account.ts";
import type { SandboxFiles } from "../../transfer/sandbox-files.ts";

export const JOB_AD_FILE = ".job.ad";
export const MACHINE_AD_FILE = ".machine.ad";
const PREFIX = "run_";

/** A run's folder in EXECUTE, and the only account with whose rights it is touched. */
export interface Scratch {
  readonly path: string;
  readonly account: Account;
}

export function scratchFor(execute: string, run: RunId, account: Account): Scratch {
  return { path: resolve(execute, PREFIX + run), account };
}

export function isOurs({ account }: Scratch): boolean {
  return account.uid === process.geteuid?.();
}

export function filesOf({ account }: Scratch): SandboxFiles {
  return forAccount(account).sandbox;
}

/** An agent clears away what it does not know in EXECUTE, so it locks that folder for as long as it lives. */
export function claimExecute(execute: string): void {
  if (tryLock(openSync(execute, "r"))) return;
  throw new UserError({
    code: "execute-in-use",
    problem: `another agent is using ${execute}`,
    cure: "give each agent an EXECUTE of its own",
  });
}

/** The folders of runs that have no record, as after a power cut. Makes EXECUTE if it is missing. */
export function strayScratches(execute: string, recorded: ReadonlySet<RunId>): Scratch[] {
  mkdirSync(execute, { recursive: true });
  const runs = readdirSync(execute).flatMap((name) => (name.startsWith(PREFIX) ? name.slice(PREFIX.length) : []));
  return runs.flatMap((run) => {
    const status = recorded.has(run) ? undefined : lstatSync(resolve(execute, PREFIX + run), { throwIfNoEntry: false });
    if (!status?.isDirectory()) return [];
    const { uid, gid } = status;
    return scratchFor(execute, run, accountById(uid) ?? { name: String(uid), uid, gid, home: "/" });
  });
}
