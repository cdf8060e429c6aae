import { getOrAdd } from "../../base/collections.ts";
import { checkpointRuleOf } from "../../core/queue/checkpoints.ts";
import { FILE_ATTRIBUTES } from "../../core/queue/file-attributes.ts";
import type { Cluster, Job, StoredRun } from "../../core/queue/job.ts";
import type { AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { OwnedRunFiles } from "../../protocol/access-messages.ts";
import type { SpooledJob } from "../../transfer/user-files.ts";
import { templateRecordOf } from "./jobs.ts";

const templatesWithMatchMacros = new WeakMap<Cluster, boolean>();

/** What an access point needs to know to move a run's files. */
export function filesOf(
  { run, job }: { readonly run: StoredRun; readonly job: Job },
  wantsWholeAd = false,
): OwnedRunFiles {
  const unedited = run.state === "kept" ? undefined : run.unedited;
  const few = wantsWholeAd || unedited ? undefined : fileAttributesOf(job.ad);
  const record = few ?? { ...templateRecordOf(job.cluster), ...job.ad.ownRecord(), ...unedited };
  return {
    run: run.id,
    owner: job.cluster.owner,
    job: record,
    slot: run.slotAd,
    receipt: run.state === "publishing" ? run.outcome.receipt : undefined,
  };
}

/** Undefined if one of them may refer to others, and so the whole ad is needed. */
function fileAttributesOf(job: ClassAd): AdRecord | undefined {
  const record = job.toRecord(FILE_ATTRIBUTES);
  const isPlain = Object.values(record).every((field) =>
    typeof field === "string" ? !field.includes("$$(") : typeof field !== "object",
  );
  return isPlain ? record : undefined;
}

/** Undefined unless the job may have checkpoints at its access point. */
export function spooledAs({ ad, cluster, proc }: Job): SpooledJob | undefined {
  return checkpointRuleOf(ad) && { owner: cluster.owner, cluster: cluster.id, proc };
}

/** Whether the names of a job's files may depend on its slot, through `$$(...)`. */
export function mayNameSlot(cluster: Cluster, ownAttributes: AdRecord): boolean {
  return (
    getOrAdd(templatesWithMatchMacros, cluster, () => hasMatchMacros(templateRecordOf(cluster))) ||
    hasMatchMacros(ownAttributes)
  );
}

function hasMatchMacros(record: AdRecord): boolean {
  for (const name in record) {
    const field = record[name];
    if (typeof field === "string" && field.includes("$$(")) return true;
  }
  return false;
}
