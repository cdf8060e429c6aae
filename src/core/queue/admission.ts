import { UserError } from "../../base/errors.ts";
import { type AdRecord, ClassAd, fromField } from "../../languages/classad/index.ts";
import { gapsIn } from "../../languages/submit/index.ts";
import { charactersIn } from "./ad-size.ts";
import { withoutDeferralClause } from "./deferral.ts";
import { Status } from "./job.ts";

/** Who a job is, whose, and what it first asked for. Policies trust these, so only Kuntur sets them. */
const VOUCHED_FOR = new Set(
  `ClusterId ProcId GlobalJobId Owner User OsUser MyType TargetType TotalSubmitProcs OriginalRequestMemory MemoryLearnedFrom
   KunturTimeline KunturKeptRun KunturLeftRun KunturLeftFolders KunturKeptUntil
   AuthTokenSubject AuthTokenIssuer AuthTokenGroups AuthTokenId AuthTokenScopes
   x509UserProxySubject x509UserProxyEmail x509UserProxyVOName x509UserProxyFirstFQAN x509UserProxyFQAN`
    .toLowerCase()
    .split(/\s+/),
);

const MOST_AD_CHARACTERS = 4 * 2 ** 20;
const ATTRIBUTE_NAME = /^[A-Za-z_][\w.]{0,255}$/;

/** What a site adds to the attributes that cannot be edited: by anyone, or by anyone but a queue super user. */
export interface EditRules {
  readonly immutableAttributes: readonly string[];
  readonly protectedAttributes: readonly string[];
}

/** Takes a submitted record into an ad, without the attributes that a submitter cannot choose. */
export function admit(ad: ClassAd, record: AdRecord): void {
  checkSize(charactersIn(record));
  ad.assign(record);
  for (const name in record) {
    checkName(name);
    const lower = name.toLowerCase();
    if (VOUCHED_FOR.has(lower)) ad.delete(name);
    if (lower === "jobstatus") normalizeStatus(ad);
    const field = record[name];
    if (lower === "requirements" && typeof field === "object" && field.expr.includes("DeferralTime"))
      ad.set(name, withoutDeferralClause(fromField(field)));
  }
}

export function isVouchedFor(name: string): boolean {
  return VOUCHED_FOR.has(name.toLowerCase());
}

/** A job enters the queue either held or idle. */
export function normalizeStatus(ad: ClassAd): void {
  const status = ad.hasOwn("JobStatus") ? ad.get("JobStatus") : undefined;
  if (status && !(status.kind === "literal" && status.value === Status.held)) ad.setValue("JobStatus", Status.idle);
}

/** Throws unless the attributes may be set in jobs that are queued already. */
export function checkEdit(set: AdRecord, rules: EditRules, bySuperUser: boolean): void {
  ClassAd.fromRecord(set);
  gapsIn(set);
  const lists = (names: readonly string[], name: string): boolean =>
    names.some((listed) => listed.toLowerCase() === name);
  for (const name of Object.keys(set)) {
    checkName(name);
    const lower = name.toLowerCase();
    if (lower === "jobstatus") throw lockedError("immutable", name, "use condor_hold, condor_release or condor_rm");
    if (VOUCHED_FOR.has(lower) || lists(rules.immutableAttributes, lower))
      throw lockedError("immutable", name, "submit a new job");
    if (!bySuperUser && lists(rules.protectedAttributes, lower))
      throw lockedError("protected", name, "ask a queue super user");
  }
}

export function checkSize(characters: number): void {
  if (characters <= MOST_AD_CHARACTERS) return;
  throw new UserError({
    code: "ad-too-large",
    problem: "a job's attributes come to more than 4 MiB",
    cure: "put long lists in a file, and transfer a folder rather than each file in it",
  });
}

function checkName(name: string): void {
  if (ATTRIBUTE_NAME.test(name)) return;
  throw new UserError({
    code: "bad-attribute-name",
    problem: `${JSON.stringify(name.slice(0, 80))} is not an attribute name`,
    cure: "use up to 256 letters, digits and underscores, and start with a letter",
  });
}

function lockedError(lock: string, name: string, cure: string): UserError {
  return new UserError({
    code: "locked-attribute",
    problem: `Update of ${lock} attribute "${name}" is not allowed.`,
    cure,
  });
}
