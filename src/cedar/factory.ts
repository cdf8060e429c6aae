import { UserError } from "../base/errors.ts";
import { charactersIn } from "../core/queue/ad-size.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import { configFromText } from "../languages/config/index.ts";
import { draftClusters, readDescription, type Submitter } from "../languages/submit/index.ts";
import { USER } from "../protocol/rations.ts";

/** The name under which a digest finds the items that were sent ahead of it. */
export const ITEMS_FILE = "/items";
const MOST_JOBS = 2 ** 21;
const JOB_OVERHEAD_BYTES = 64;

/** A client that asks for late materialization sends the first job's ad, and these for making the others. */
export interface Factory {
  readonly cluster: number;
  readonly account: string;
  /** What is left of the submit description when all that is the same for every job is taken out. */
  readonly digest: string;
  readonly items?: Uint8Array;
}

/** A digest is the user's to write, so whoever runs one must bound its time and memory. */
export type RunFactory = (factory: Factory) => Promise<AdRecord[]>;

/** How each job differs from the first. The digest sees no file, no command, and nothing of the daemon's. */
export function jobsOf({ cluster, account, digest, items }: Factory): AdRecord[] {
  const refuse = (): never => {
    throw new UserError({ code: "no-host", problem: "a job factory cannot read files or run commands" });
  };
  const submitter: Submitter = {
    account,
    folder: /^FACTORY\.Iwd=(\/.*)$/im.exec(digest)?.[1] ?? "/",
    environment: {},
    nowSeconds: Math.floor(Date.now() / 1000),
    config: configFromText("", { subsystem: "SUBMIT" }),
    files: {
      kindOf: (path) => (path === ITEMS_FILE ? "file" : "folder"),
      allows: () => true,
      sizeKiB: () => 0,
      head: () => "",
      list: refuse,
    },
    random: Math.random,
  };
  const host = {
    read: (path: string): Uint8Array | undefined => (path === ITEMS_FILE ? items : refuse()),
    run: refuse,
    write: refuse,
  };
  const text = {
    source: { file: "the job factory", text: digest },
    prepended: ["executable = unused"],
    limit: { jobs: MOST_JOBS, name: "a job factory" },
  };
  const description = readDescription(text, submitter, host);
  if (description.clusters.length !== 1)
    throw new UserError({ code: "bad-factory", problem: "a job factory must make one cluster" });
  const { clusters } = draftClusters(description, [cluster], submitter, { purpose: "preview", fileChecks: "skip" });
  // The digest lacks much that goes into Requirements, so the client's stand for all, as in HTCondor.
  const jobs = clusters[0]?.jobs ?? [];
  for (const job of jobs) delete job.Requirements;
  if (bytesIn(jobs) > USER.mostHeldBytes) throw tooMuchMade();
  return jobs;
}

/** What a factory's jobs count for in their user's ration. */
export function bytesIn(jobs: readonly AdRecord[]): number {
  return jobs.reduce((sum, job) => sum + JOB_OVERHEAD_BYTES + charactersIn(job), 0);
}

export function tooMuchMade(): UserError {
  return new UserError({
    code: "bad-factory",
    problem: `the jobs that are being submitted come to over ${USER.mostHeldBytes / 2 ** 20} MiB`,
    cure: "submit fewer jobs at a time",
  });
}
