import { type ErrorInfo, UserError } from "../../base/errors.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { draftClusters, readDescription, type Submitter } from "../../languages/submit/index.ts";
import type { Arrival } from "./scenario.ts";

const BASE_COMMANDS = ["executable = /bin/job"];

const NO_HOST = { read: () => undefined, run: refuse, write: refuse };

/** Every file that a description names is there, and small. */
const FILES: Submitter["files"] = {
  kindOf: () => "file",
  allows: () => true,
  sizeKiB: () => 1,
  head: () => "",
  list: () => [],
};

/** The ad that `condor_submit` would make for an arrival's jobs, less their log. */
export function templateOf(
  arrival: Arrival,
  config: Config,
  nowSeconds: number,
): { ad: AdRecord; warnings: ErrorInfo[] } {
  const { user, commands, submit, attributes } = arrival;
  const submitter = {
    account: user.name,
    folder: "/",
    environment: {},
    nowSeconds,
    config,
    files: FILES,
    random: () => 0,
  };
  const { file, line = 1 } = submit.at;
  try {
    const description = readDescription(
      {
        source: { file, text: submit.text && "\n".repeat(line - 1) + submit.text },
        prepended: [...BASE_COMMANDS, ...commands],
        queue: "1",
        limit: { jobs: Number.MAX_SAFE_INTEGER, name: "a scenario" },
      },
      submitter,
      NO_HOST,
    );
    const { clusters, warnings } = draftClusters(description, [1], submitter, { purpose: "run", fileChecks: "skip" });
    const { UserLog: _log, ...template } = clusters[0]?.template ?? {};
    return { ad: { ...template, ...attributes }, warnings };
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const { complaint } = error;
    const queueless = { problem: "submit cannot have a queue statement", cure: "give the number of jobs as count" };
    const at = complaint.at?.file === file && complaint.at.line ? complaint.at : submit.at;
    throw new UserError({ ...complaint, ...(complaint.code === "two-queues" && queueless), at });
  }
}

function refuse(): never {
  throw new UserError({ code: "no-host", problem: "a scenario cannot run commands", cure: "write the lines out" });
}
