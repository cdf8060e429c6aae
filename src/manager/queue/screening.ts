import { TimeBudget } from "../../base/clock.ts";
import { causeIn, UserError } from "../../base/errors.ts";
import { ChargedNames } from "../../core/accounting/charged-name.ts";
import { charactersIn, checkSize, normalizeStatus, type SiteRules } from "../../core/queue/admission.ts";
import { type Cluster, idOf, type Job } from "../../core/queue/job.ts";
import { type AdRecord, ClassAd, type Field, literal, toField } from "../../languages/classad/index.ts";
import { gapsIn } from "../../languages/submit/index.ts";
import type { Context } from "../context.ts";
import type { Jobs } from "./jobs.ts";

const MAX_WARNINGS = 10;
const UNDEFINED = toField(literal(undefined));

export function chargedNamesIn({ negotiators }: Context): ChargedNames {
  return new ChargedNames(negotiators.all.map(({ settings }) => settings.sharing));
}

/**
 * Puts each job of clusters that are not yet queued through the site's transforms and requirements, corrects whom it is
 * charged to, and returns the warnings. What changes in a cluster's first job goes into its template; the others keep
 * what differs.
 */
export async function screen(
  context: Context,
  jobs: Jobs,
  rules: SiteRules,
  clusters: readonly Cluster[],
  isSuperUser: boolean,
): Promise<string[]> {
  const budget = new TimeBudget(context.clock);
  const names = isSuperUser ? undefined : chargedNamesIn(context);
  const warnings = new Set<string>();
  for (const { template, owner, jobs: members } of clusters) {
    let shared: ClassAd | undefined;
    let sharedChanges: AdRecord = {};
    for (const job of members.filter((job) => job !== undefined)) {
      const ad = transformed(job, rules);
      for (const { reason, isWarning } of rules.objectionsTo(ad)) {
        if (!isWarning) throw refusal(job, reason);
        if (warnings.size < MAX_WARNINGS) warnings.add(reason);
      }
      const recharged = names?.correct(ad, owner);
      if (recharged && warnings.size < MAX_WARNINGS) warnings.add(recharged);
      const changes = ad.ownRecord();
      gapsIn(changes);
      checkSize(charactersIn(changes));
      if (!shared) [shared, sharedChanges] = [ClassAd.fromRecord(changes, template), changes];
      if (keepDifferences(job.ad, ad, shared, Object.keys({ ...sharedChanges, ...changes }))) jobs.save(job);
      if (budget.isOver) await budget.next();
    }
    for (const [name, field] of Object.entries(sharedChanges)) {
      if (isSame(field, UNDEFINED)) template.delete(name);
      else template.assign({ [name]: field });
    }
  }
  return [...warnings];
}

function transformed(job: Job, rules: SiteRules): ClassAd {
  try {
    const ad = rules.transformed(job.ad);
    normalizeStatus(ad);
    return ad;
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    throw new UserError({
      code: "transform-failed",
      problem: `Failed to apply a required job transform to job ${idOf(job)}: ${causeIn(error)}`,
      cure: "show this to the pool's administrator",
    });
  }
}

/** Makes `job` read as `wanted` once its template reads as `shared`, and says whether that changed it. */
function keepDifferences(job: ClassAd, wanted: ClassAd, shared: ClassAd, names: readonly string[]): boolean {
  let hasChanged = false;
  for (const name of names) {
    const field = fieldOf(wanted, name);
    if (isSame(field, fieldOf(shared, name))) {
      hasChanged = job.delete(name) || hasChanged;
    } else {
      job.assign({ [name]: field });
      hasChanged = true;
    }
  }
  return hasChanged;
}

function fieldOf(ad: ClassAd, name: string): Field {
  const expr = ad.get(name);
  return expr ? toField(expr) : UNDEFINED;
}

function isSame(a: Field, b: Field): boolean {
  return typeof a === "object" && typeof b === "object" ? a.expr === b.expr : a === b;
}

function refusal(job: Job, reason: string): UserError {
  return new UserError({
    code: "submit-requirement",
    problem: job.cluster.jobs.length > 1 ? `${reason} (job ${idOf(job)})` : reason,
    cure: "change the job to meet this rule of the pool's, and submit again",
  });
}
