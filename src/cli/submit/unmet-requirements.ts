import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { adsOf, type Session } from "../../client/connection.ts";
import { refusalBy } from "../../core/matching/eligibility.ts";
import { slotAttributeNames } from "../../languages/attributes.ts";
import { ClassAd, conjuncts, type Expr, printExpr, referencesOf } from "../../languages/classad/index.ts";
import { excerpt } from "../../languages/macros/index.ts";
import type { ClusterDraft } from "../../languages/submit/index.ts";
import { pagesOf } from "../../protocol/pages.ts";

/** In a larger pool, to be sure that no slot will do would keep the user waiting. */
const MAX_SLOTS = 5000;
const MAX_CLAUSES = 50;
/** These change as jobs come and go. The manager judges requests, by what each slot would have if it were empty. */
const PASSING = /^(request.*|cpus|memory|disk|gpus|availablegpus|state|activity|.*loadavg|.*idle|remote.*|child.*)$/;

interface Clause {
  readonly expr: Expr;
  /** The job, with this clause for its `Requirements`. */
  readonly job: ClassAd;
  readonly cluster: number;
  readonly slotNames: readonly string[];
}

/** Points out the clauses of each cluster's first job that no slot meets. The jobs are queued, so nothing here may fail. */
export async function unmetRequirements(clusters: readonly ClusterDraft[], session: Session): Promise<ErrorInfo[]> {
  let unmet = clusters
    .slice(0, MAX_CLAUSES)
    .flatMap(({ id, template }) => lastingClausesOf(id, ClassAd.fromRecord(template)))
    .slice(0, MAX_CLAUSES);
  if (unmet.length === 0) return [];
  const projection = [...new Set(unmet.flatMap(({ slotNames }) => slotNames))];
  const slots: ClassAd[] = [];
  try {
    for await (const page of session.poolAds({ type: "Machine", projection, limit: MAX_SLOTS })) {
      unmet = unmet.filter((clause) => !page.some((slot) => mayMeet(slot, clause, session)));
      slots.push(...page);
      if (unmet.length === 0 || slots.length >= MAX_SLOTS) return [];
    }
    if (slots.length === 0) return [];
    const queued = await asQueued(unmet, session);
    return queued
      .filter((clause) => !slots.some((slot) => mayMeet(slot, clause, session)))
      .map((clause) => warningAbout(clause, slots));
  } catch (error) {
    if (error instanceof UserError) return [];
    throw error;
  }
}

/** Those of the clauses that the site's transforms have left in the jobs, with the jobs as they now are. */
async function asQueued(clauses: readonly Clause[], session: Session): Promise<Clause[]> {
  const queue = await session.queue();
  const selection = {
    targets: [...new Set(clauses.map(({ cluster }) => cluster))].map((cluster) => ({ cluster, proc: 0 })),
  };
  const keyOf = ({ cluster, expr }: Clause): string => `${cluster} ${printExpr(expr)}`;
  const wanted = new Set(clauses.map(keyOf));
  const queued: Clause[] = [];
  for await (const jobs of adsOf(pagesOf((paging) => queue.call({ kind: "queryJobs", selection, ...paging }))))
    queued.push(...jobs.flatMap((job) => lastingClausesOf(job.number("ClusterId") ?? 0, job)));
  return queued.filter((clause) => wanted.has(keyOf(clause)));
}

function lastingClausesOf(id: number, job: ClassAd): Clause[] {
  const requirements = job.get("Requirements");
  return (requirements ? conjuncts(requirements) : []).flatMap((expr) => {
    const { my, target, bare, volatile, opaque } = referencesOf(expr);
    const slotNames = [...target, ...bare.filter((name) => !job.has(name))];
    const isLasting = !volatile && !opaque && ![...my, ...target, ...bare].some((name) => PASSING.test(name));
    const isPlain = [...my, ...bare].every((name) => standsAlone(job.get(name)));
    if (slotNames.length === 0 || !isLasting || !isPlain) return [];
    const asking = new ClassAd(job);
    asking.set("Requirements", expr);
    return [{ expr, job: asking, cluster: id, slotNames }];
  });
}

function mayMeet(slot: ClassAd, { job, slotNames }: Clause, { environment }: Session): boolean {
  return !slotNames.every((name) => standsAlone(slot.get(name))) || !refusalBy("job", job, slot, environment);
}

/** Only the attributes that a clause names are fetched, so one that reads others cannot be judged. */
function standsAlone(expr: Expr | undefined): boolean {
  if (!expr) return true;
  const { my, target, bare, volatile, opaque } = referencesOf(expr);
  return my.length + target.length + bare.length === 0 && !volatile && !opaque;
}

function warningAbout({ expr, cluster, slotNames }: Clause, slots: readonly ClassAd[]): ErrorInfo {
  const clause = excerpt(printExpr(expr));
  const absent = slotNames.find((name) => !slots.some((slot) => slot.has(name)));
  const nearest = absent && nearestName(absent, slotAttributeNames());
  return {
    code: "unmet-requirement",
    problem: `job ${cluster}.0 is queued, but cannot start in this pool as it is now: no machine meets ${clause}`,
    cure:
      nearest && nearest.toLowerCase() !== absent
        ? `did you mean ${nearest}?`
        : `see what the machines have with condor_status -af Name ${slotNames.join(" ")}`,
  };
}
