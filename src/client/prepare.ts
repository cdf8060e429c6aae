import { readSync } from "node:fs";
import { userInfo } from "node:os";
import { resolve } from "node:path";
import { systemCodeOf, UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import type { IncludeHost } from "../languages/macros/index.ts";
import {
  type DescriptionText,
  type Drafts,
  draftClusters,
  readDescription,
  type SubmitOptions,
  type Submitter,
} from "../languages/submit/index.ts";
import { decodeKeepingBytes, MAX_TEXT_BYTES, tooLarge } from "../languages/text.ts";
import { includeHost } from "../os/includes.ts";
import { currentEnvironment, currentFolder } from "../os/invocation.ts";
import { overwritesIn, refuseFatal } from "../transfer/overwrites.ts";
import { diskFiles } from "./disk.ts";
import { makeLogFolders } from "./log-folders.ts";

export interface Submission extends Pick<DescriptionText, "prepended" | "appended" | "queue">, Partial<SubmitOptions> {
  /** The file `-` is standard input. A text's name stands for it in messages. */
  readonly from: { readonly file: string } | { readonly text: string; readonly name: string };
  readonly maxJobs?: number;
  readonly singleCluster?: boolean;
  /** What it gets in place of this process's files, commands and environment. */
  readonly confinement?: { readonly host: IncludeHost; readonly submitter: Pick<Submitter, "account" | "environment"> };
}

const STANDARD_INPUT = "standard input";
const READ_BYTES = 64 * 1024;
const EMPTY_PIPE_PAUSE_MS = 5;

let ownAccount: string | undefined;

const host: IncludeHost = {
  ...includeHost,
  read: (path) => (path === "-" ? readStandardInput() : includeHost.read(path)),
};

/**
 * Turns a description into job ads, makes the folders of their logs, and prints nothing. It calls `reserveCluster` once
 * for each cluster, and only after the description has been read. A mistake is thrown as a `UserError`.
 */
export async function prepareSubmission(
  submission: Submission,
  config: Config,
  reserveCluster: () => Promise<number>,
  draft = draftClusters,
): Promise<Drafts> {
  const files = diskFiles();
  const submitter: Submitter = {
    ...thisSubmitter(config),
    files,
    ...(submission.confinement?.submitter ?? { environment: currentEnvironment() }),
  };
  const text = { ...submission, ...sourceOf(submission.from), limit: jobLimit(submission, config) };
  const description = readDescription(text, submitter, submission.confinement?.host ?? host);
  if (submission.singleCluster && description.clusters.length > 1) {
    throw new UserError({
      code: "several-clusters",
      problem: "the executable changes here, which starts a second cluster, but -single-cluster was given",
      cure: "use one executable line, with a queue variable in it if need be",
      at: description.clusters[1]?.[0]?.at,
    });
  }
  const ids: number[] = [];
  while (ids.length < description.clusters.length) ids.push(await reserveCluster());
  const { purpose = "run", fileChecks = siteFileChecks(config), allowCrlfScript } = submission;
  const drafts = draft(description, ids, submitter, { purpose, fileChecks, allowCrlfScript });
  const overwrites = overwritesIn(drafts.clusters, {
    submitFile: description.submitFile && resolve(submitter.folder, description.submitFile),
    identityOf: fileChecks === "skip" ? undefined : files.identityOf,
  });
  if (purpose === "run") {
    refuseFatal(overwrites);
    makeLogFolders(drafts.clusters);
  }
  return { ...drafts, warnings: [...drafts.warnings, ...overwrites] };
}

/** HTCondor skips the checks by default to save time. Here they are cheap, so only a site's own word silences them. */
function siteFileChecks(config: Config): SubmitOptions["fileChecks"] {
  if (!config.isSet("SUBMIT_SKIP_FILECHECKS")) return "warn";
  return config.boolean("SUBMIT_SKIP_FILECHECKS") ? "skip" : "refuse";
}

export function thisSubmitter(config: Config): Omit<Submitter, "environment" | "files"> {
  return {
    account: (ownAccount ??= accountName()),
    folder: currentFolder(),
    nowSeconds: Math.floor(Date.now() / 1000),
    config,
    random: Math.random,
  };
}

/** In a container, a user may have no entry in the password file. */
function accountName(): string {
  try {
    return userInfo().username;
  } catch {
    return `${process.getuid?.()}`;
  }
}

function sourceOf(from: Submission["from"]): Pick<DescriptionText, "source" | "submitFile"> {
  if ("text" in from) return { source: { file: from.name, text: from.text } };
  const bytes = host.read(from.file);
  if (!bytes) {
    const cure = "check its name, and the folder that you are in";
    throw new UserError({ code: "no-submit-file", problem: `the submit file ${from.file} does not exist`, cure });
  }
  const submitFile = from.file === "-" ? undefined : from.file;
  const file = submitFile ?? STANDARD_INPUT;
  return { source: { file, text: decodeKeepingBytes(bytes, file) }, submitFile };
}

function jobLimit({ maxJobs = 0 }: Submission, config: Config): DescriptionText["limit"] {
  const jobs = config.integer("MAX_JOBS_PER_SUBMISSION");
  return maxJobs > 0 && maxJobs < jobs
    ? { jobs: maxJobs, name: "-maxjobs" }
    : { jobs, name: "MAX_JOBS_PER_SUBMISSION" };
}

/** Reads the descriptor itself: /dev/stdin cannot be opened when it is a socket, or another user's pipe. */
function readStandardInput(): Uint8Array {
  const chunks: Buffer[] = [];
  const buffer = Buffer.alloc(READ_BYTES);
  for (let length = 0; length <= MAX_TEXT_BYTES; ) {
    try {
      const count = readSync(0, buffer);
      if (count === 0) return Buffer.concat(chunks);
      chunks.push(Buffer.from(buffer.subarray(0, count)));
      length += count;
    } catch (error) {
      const code = systemCodeOf(error);
      if (code !== "EAGAIN")
        throw new UserError({ code: "unreadable-file", problem: `cannot read ${STANDARD_INPUT}: ${code}` });
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, EMPTY_PIPE_PAUSE_MS);
    }
  }
  throw tooLarge(STANDARD_INPUT);
}
