// `AccountingGroup` names the account that a job is charged to. A user may choose only their own name, alone or in a
// group that the pool knows. Any other name would spend somebody else's priority, or begin with a fresh one.
import { UserError } from "../../base/errors.ts";
import { type AdRecord, ClassAd, closureOf } from "../../languages/classad/index.ts";
import type { SharingRules } from "./rules.ts";

const [CHARGED, USER] = ["AccountingGroup", "AcctGroupUser"];
const WHO_MAY = "only a queue super user or a job transform can charge a job to another name";

export class ChargedNames {
  /** By name in lower case. Accounts tell letter case apart, so each group has one spelling. */
  private readonly groups: ReadonlyMap<string, string>;

  constructor(negotiators: readonly SharingRules[]) {
    const names = negotiators.flatMap(({ groups, niceGroup }) => [niceGroup, ...groups.map(({ name }) => name)]);
    this.groups = new Map(names.map((name) => [name.toLowerCase(), name]));
  }

  /** Whether an ad's own attributes keep to what its owner may choose. */
  allows(ad: ClassAd, owner: string): boolean {
    return this.allowsAttribute(ad, CHARGED, owner) && this.allowsAttribute(ad, USER, owner);
  }

  /**
   * Gives a new job the nearest name that its owner may choose, and returns a warning if that is another account.
   * The ad's own attributes are the work of the site's transforms, and stay.
   */
  correct(ad: ClassAd, owner: string): string | undefined {
    if (ad.hasOwn(CHARGED)) return undefined;
    // Read first, since it may be an expression that refers to the user.
    const asked = ad.string(CHARGED) || undefined;
    if (!ad.hasOwn(USER) && ad.has(USER)) ad.setValue(USER, owner);
    if (!ad.has(CHARGED)) return undefined;
    const name = asked && this.nearest(asked, owner);
    ad.setValue(CHARGED, name);
    if (name?.toLowerCase() === asked?.toLowerCase()) return undefined;
    const cause = asked?.endsWith(`.${owner}`) ? "that group is not in the pool's GROUP_NAMES" : WHO_MAY;
    return `the job is charged to ${name ?? owner} and not to ${asked?.slice(0, 200)}, since ${cause}`;
  }

  /** Throws unless the job's owner may make this edit. */
  checkEdit(job: ClassAd, set: AdRecord, owner: string): void {
    const edited = ClassAd.fromRecord(set, job);
    const read = attributesBehindCharge(job);
    const touched = Object.keys(set).filter(read);
    if (touched.length === 0) return;
    // An expression could name somebody else later on.
    const isPlain = touched.every((name) => edited.get(name)?.kind === "literal");
    const [before, after] = [job.string(CHARGED), edited.string(CHARGED)];
    const isOwn = !after || after === before || after === this.nearest(after, owner);
    if (isPlain && isOwn && this.allowsAttribute(edited, USER, owner)) return;
    throw new UserError({
      code: "permission-denied",
      problem: `Permission denied: ${touched.join(" and ")} cannot be set so, since ${WHO_MAY}`,
      cure: `set AccountingGroup to "GROUP.${owner}", with a group of the pool's GROUP_NAMES`,
    });
  }

  private allowsAttribute(ad: ClassAd, name: string, owner: string): boolean {
    if (!ad.hasOwn(name)) return true;
    const expr = ad.get(name);
    if (expr?.kind !== "literal") return false;
    const { value } = expr;
    return typeof value !== "string" || value === (name === USER ? owner : this.nearest(value, owner));
  }

  /** The owner, in the deepest known group that the name lies in. Undefined stands for no group. */
  private nearest(asked: string, owner: string): string | undefined {
    if (asked === owner) return owner;
    const path = `${(asked.endsWith(`.${owner}`) ? asked.slice(0, -owner.length - 1) : asked).toLowerCase()}.`;
    let deepest = "";
    for (const [key, group] of this.groups)
      if (path.startsWith(`${key}.`) && group.length > deepest.length) deepest = group;
    return deepest ? `${deepest}.${owner}` : undefined;
  }
}

/** Tells the attributes that decide whom a job is charged to. A site's transform can make that depend on any. */
export function attributesBehindCharge(job: ClassAd): (name: string) => boolean {
  const { names } = closureOf(job, [CHARGED.toLowerCase(), USER.toLowerCase()]);
  return (name) => names.has(name.toLowerCase());
}
