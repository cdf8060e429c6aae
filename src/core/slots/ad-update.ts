// What `condor_update_machine_ad` adds to a machine's slots.
import { UserError } from "../../base/errors.ts";
import { type AdRecord, ClassAd, ListValue } from "../../languages/classad/index.ts";
import { resourceNamesIn } from "./slot.ts";

const MAX_CHARACTERS = 256 * 1024;

/** A universe's number is listed beside its name. Docker and containers are kinds of the vanilla one, so have none. */
const UNIVERSES = {
  Vanilla: 5,
  Scheduler: 7,
  Grid: 9,
  Java: 10,
  Parallel: 11,
  Local: 12,
  VM: 13,
  Docker: 0,
  Container: 0,
};

/** As in HTCondor, these are passed over. Most follow from `Has<Universe>`. */
const PASSED_OVER = /^(MyType|TargetType|OfflineUniverses)$|Offline(Reason|Time)/i;
/** The daemons rely on these to tell slots apart, and on `Requirements` to keep out the jobs that cannot run here. */
const OWN =
  /^(Name|Machine|MyAddress|D?SlotID|SlotType(ID)?|(Partitionable|Dynamic)Slot|State|Activity|Requirements|MachineResources)$/i;
/** With these a slot would look drained, capped, quarantined or claimed, and go on taking jobs. */
const SHOWN: readonly (readonly [names: RegExp, cure: string])[] = [
  [
    /^(Draining(RequestId)?|Drain(Reason|Deadline|AddedStart)|LastDrain(Start|Stop)Time|AcceptedWhileDraining)$/i,
    "use condor_drain",
  ],
  [/^(CappedCpus|CapReason)$/i, "use kuntur cap"],
  [/^(Quarantined|QuarantineReason|UnfitReason)$/i, "use kuntur quarantine"],
  [/^(Remote(Owner|User|ScheddName)|ClientMachine|(Global)?JobId|JobStart)$/i, "choose another name"],
];

/** All that the updates so far have set. Throws if this one cannot be taken whole. */
export function withUpdate(earlier: AdRecord, record: AdRecord, slot: ClassAd, nowSeconds: number): AdRecord {
  const [ad, update] = [ClassAd.fromRecord(earlier), ClassAd.fromRecord(record)];
  const counted = new RegExp(
    `^(Total|TotalSlot|Assigned|Available|Offline)?(${resourceNamesIn(slot).join("|")})$`,
    "i",
  );
  for (const [name, expr] of update.entries()) {
    if (OWN.test(name) || counted.test(name))
      throw refusal(`${name} is the agent's own to set`, "change the machine's configuration instead");
    const [, cure] = SHOWN.find(([names]) => names.test(name)) ?? [];
    if (cure) throw refusal(`${name} only shows a slot's state, and cannot change it`, cure);
    if (!PASSED_OVER.test(name)) ad.set(name, expr);
  }
  const universes = Object.entries(UNIVERSES);
  for (const [name] of universes.filter(([name]) => update.has(`Has${name}`))) {
    const isOnline = update.boolean(`Has${name}`);
    if (isOnline === undefined) throw refusal(`Has${name} is neither true nor false`, "give one of the two");
    const reason = update.string(`${name}OfflineReason`) ?? "[unknown reason]";
    ad.setValue(`${name}OfflineReason`, isOnline ? undefined : reason);
    ad.setValue(`${name}OfflineTime`, isOnline ? undefined : nowSeconds);
  }
  const offline = universes.filter(([name]) => ad.number(`${name}OfflineTime`) !== undefined);
  ad.setValue(
    "OfflineUniverses",
    ListValue.of(offline.flatMap(([name, number]) => (number ? [name, number] : [name]))),
  );
  const all = ad.toRecord();
  if (JSON.stringify(all).length <= MAX_CHARACTERS) return all;
  throw refusal(`the updates would total over ${MAX_CHARACTERS / 1024} KiB`, "condor_restart -startd drops them all");
}

function refusal(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-ad-update", problem, cure });
}
