import type { AdRecord } from "../../languages/classad/index.ts";

/** Amounts by attribute name: `Cpus`, `Memory` in MiB, `Disk` in KiB, and the machine's custom resources. */
export type Resources = Readonly<Record<string, number>>;

/** The ids of resources that have them, such as GPUs. */
export type Assets = Readonly<Record<string, readonly string[]>>;

export const STANDARD_RESOURCES: readonly string[] = ["Cpus", "Memory", "Disk"];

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
