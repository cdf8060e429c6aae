import { type AdRecord, ClassAd, intern, TextCache } from "../../languages/classad/index.ts";

/** Amounts by attribute name: `Cpus`, `Memory` in MiB, `Disk` in KiB, and the machine's custom resources. */
export type Resources = Readonly<Record<string, number>>;

/** The ids of resources that have them, such as GPUs. */
export type Assets = Readonly<Record<string, readonly string[]>>;

export const STANDARD_RESOURCES: readonly string[] = ["Cpus", "Memory", "Disk"];

const resourceAttributes = new TextCache(
  (name) => ({
    request: intern(`Request${name}`),
    provisioned: intern(`${name}Provisioned`),
    slotTotal: intern(`TotalSlot${name}`),
  }),
  1 << 16,
);

/** The attributes that are named after a resource. A name that is put together anew would be hashed anew. */
export function attributesFor(resource: string): { request: string; provisioned: string; slotTotal: string } {
  return resourceAttributes.get(resource);
}

/** A slot as its agent describes it. */
export interface SlotOffer {
  readonly id: number;
  readonly partitionable: boolean;
  readonly resources: Resources;
  readonly assets: Assets;
  /** By resource, an expression over the job that rounds its request up. */
  readonly rounding: AdRecord;
  readonly ad: AdRecord;
}

/** What one run holds of a slot: the whole of a static one, or a dynamic slot carved from a partitionable one. */
export interface Claim {
  readonly slotId: number;
  /** The N of `slot1_N`. */
  readonly dynamicId?: number;
  readonly resources: Resources;
  readonly assets: Assets;
}

/** What tells apart slots that are otherwise alike. Disk is measured, so it is seldom the same twice. */
const INDIVIDUAL = /^(Name|Machine|MyAddress|FileSystemDomain|SlotID|Disk|TotalDisk|TotalSlotDisk)$/i;

const commonAds = new TextCache((json) => ClassAd.fromRecord(JSON.parse(json)), 1 << 22);

/** Slots of one kind share all else, which spares a large pool much memory, and matching the time to fetch it. */
export function adOfOffer({ ad }: SlotOffer): ClassAd {
  const common = { ...ad };
  const own: AdRecord = {};
  for (const [name, field] of Object.entries(ad)) {
    if (!INDIVIDUAL.test(name)) continue;
    own[name] = field;
    // This keeps its place in the order of the attributes.
    common[name] = 0;
  }
  return ClassAd.fromRecord(own, commonAds.get(JSON.stringify(common)));
}
