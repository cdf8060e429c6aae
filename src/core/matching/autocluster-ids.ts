// The `AutoClusterId` that users see. A matchmaker's own autoclusters hold only its waiting jobs, and go with the last of
// them. These ids are worked out when somebody asks, for jobs in any state, and are not stored.
import { getOrAdd } from "../../base/collections.ts";
import { type AdRecord, ClassAd, closureOf } from "../../languages/classad/index.ts";
import { type Queue, sumOf } from "../queue/job.ts";
import { ALWAYS_SIGNIFICANT } from "../queue/job-rows.ts";
import { publicAd } from "../queue/secrets.ts";

const MIN_REMEMBERED = 10_000;

/** Gives a job's ad with `AutoClusterId` and `AutoClusterAttrs`. `shown` is what the reader may see of it. */
export type Numbering = (job: ClassAd, shown: ClassAd) => ClassAd;

export function namesAutocluster(attributes: readonly string[]): boolean {
  return attributes.some((name) => /^AutoCluster(Id|Attrs)$/i.test(name));
}

export class AutoclusterIds {
  /** Two generations bound the memory. A kind of job that nobody has asked about in either gets a new id. */
  private recent = new Map<string, number>();
  private older = new Map<string, number>();
  private lastId = 0;

  constructor(private readonly queue: Queue) {}

  /** For one request. `readBySlots` is in lower case. */
  numbering(readBySlots: Iterable<string>): Numbering {
    const roots = [...ALWAYS_SIGNIFICANT.map((name) => name.toLowerCase()), ...readBySlots];
    const capacity = MIN_REMEMBERED + sumOf(this.queue.poolTally());
    const kindOf = (ad: ClassAd): AdRecord => {
      const record = ad.toRecord([...closureOf(ad, roots).names].sort());
      const key = JSON.stringify(Object.entries(record).map(([name, field]) => [name.toLowerCase(), field]));
      return { AutoClusterId: this.idOf(key, capacity), AutoClusterAttrs: Object.keys(record).join() };
    };
    const ofTemplates = new Map<ClassAd, AdRecord>();
    const namesOf = new Map<ClassAd, readonly string[]>();
    return (job, shown) => {
      // Otherwise a user could test a guess at another's secret, by submitting it and comparing the ids.
      const ad = publicAd(job);
      const template = ad.parent ?? ad;
      const names = getOrAdd(namesOf, template, () => [...closureOf(template, roots).names]);
      const isOwn = names.some((name) => ad.hasOwn(name));
      const attributes = isOwn ? kindOf(ad) : getOrAdd(ofTemplates, template, () => kindOf(template));
      return ClassAd.fromRecord(attributes, shown);
    };
  }

  private idOf(key: string, capacity: number): number {
    if (this.recent.size >= capacity) [this.older, this.recent] = [this.recent, new Map()];
    return getOrAdd(this.recent, key, () => this.older.get(key) ?? ++this.lastId);
  }
}
