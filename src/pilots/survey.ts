import { getOrAdd } from "../base/collections.ts";
import { UserError } from "../base/errors.ts";
import type { Connection, Session } from "../client/connection.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import { attributesRead, type Demand, Packing } from "./demand.ts";
import type { Fleet } from "./fleet.ts";
import { modelOf } from "./model.ts";
import { belongsTo } from "./submission.ts";

export interface Findings {
  /** The names of the fleet's pilots that have slots in the pool. */
  readonly joined: ReadonlySet<string>;
  readonly demand: Demand;
  /** Why access points did not answer. */
  readonly silences: readonly string[];
}

const WAITING = "JobStatus == 1";
const OWN_SLOTS = "IsPilot && DynamicSlot =!= true";

/** Looks at the pool for one fleet. */
export class Survey {
  private readonly queues = new Map<string, Connection<QueueRequest>>();

  constructor(
    private readonly session: Session,
    private readonly fleet: Fleet,
  ) {}

  /** Slots are read before jobs, so that a job that starts in between is not taken for one that lacks room. */
  async take(): Promise<Findings> {
    const { fleet, session } = this;
    const machineOf = (slot: ClassAd): string => slot.string("Machine") ?? "";
    const slots = (await this.ads("Machine", OWN_SLOTS)).filter((slot) => belongsTo(fleet, machineOf(slot)));
    const model = modelOf(fleet, Date.now());
    const packing = new Packing(model, slots.filter(isOpen), fleet.maxPilots, session.environment);
    const silences: string[] = [];
    for (const accessPoint of await this.ads("Scheduler")) {
      const name = accessPoint.string("Name") ?? "";
      await this.pack(name, attributesRead(model), packing).catch((error: unknown) => {
        if (!(error instanceof UserError)) throw error;
        this.queues.delete(name);
        silences.push(`${name}: ${error.complaint.problem}`);
      });
    }
    return { joined: new Set(slots.map(machineOf)), demand: packing.demand, silences };
  }

  private async pack(accessPoint: string, projection: string[], packing: Packing): Promise<void> {
    if (packing.isFull) return;
    const queue = this.queues.get(accessPoint) ?? (await this.session.queue(accessPoint));
    this.queues.set(accessPoint, queue);
    const request = { kind: "queryJobs" as const, selection: { constraint: WAITING }, projection };
    for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
      for (const { record, count } of grouped(rows)) packing.add(ClassAd.fromRecord(record), count);
      if (packing.isFull) return;
    }
  }

  private async ads(type: string, constraint?: string): Promise<ClassAd[]> {
    const ads: ClassAd[] = [];
    for await (const page of this.session.poolAds({ type, constraint })) ads.push(...page);
    return ads;
  }
}

function isOpen(slot: ClassAd): boolean {
  return (
    slot.string("State") === "Unclaimed" && !["UnfitReason", "Quarantined", "CappedCpus"].some((name) => slot.has(name))
  );
}

function grouped(records: readonly AdRecord[]): Iterable<{ record: AdRecord; count: number }> {
  const groups = new Map<string, { record: AdRecord; count: number }>();
  for (const record of records) getOrAdd(groups, JSON.stringify(record), () => ({ record, count: 0 })).count++;
  return groups.values();
}
