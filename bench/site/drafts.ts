import { configFromText } from "../../src/languages/config/index.ts";
import { type ClusterDraft, draftClusters, readDescription, type Submitter } from "../../src/languages/submit/index.ts";

const config = configFromText("UID_DOMAIN = pool.test");

const FILES: Submitter["files"] = {
  kindOf: () => "file",
  allows: () => true,
  sizeKiB: () => 100,
  head: () => "",
  list: () => [],
};

/** What `condor_submit` makes of a description, where every file that it names is there. */
export function draftOf(text: string, account: string): Omit<ClusterDraft, "id"> {
  const submitter = {
    account,
    folder: `/home/${account}/analysis`,
    environment: {},
    nowSeconds: Math.floor(Date.now() / 1000),
    config,
    files: FILES,
    random: Math.random,
  };
  const limit = { jobs: Number.MAX_SAFE_INTEGER, name: "a benchmark" };
  const host = { read: refuse, run: refuse, write: refuse };
  const description = readDescription({ source: { file: "jobs.sub", text }, limit }, submitter, host);
  const [draft] = draftClusters(description, [1], submitter, { purpose: "run", fileChecks: "skip" }).clusters;
  return draft ?? refuse();
}

function refuse(): never {
  throw new Error("a benchmark's description is one cluster, and includes nothing");
}
