import { getOrAdd } from "../../base/maps.ts";
import { closureOf } from "../../core/closure.ts";
import { offersOf } from "../../core/slots/advertise.ts";
import { STANDARD_RESOURCES } from "../../core/slots/offer.ts";
import { ClassAd, printExpr, referencesOf } from "../../languages/classad/index.ts";
import { configFromText } from "../../languages/config/index.ts";

/** By attribute in lower case. */
const POLICY_KNOBS = new Map(
  "START RANK SLOT_WEIGHT MAXJOBRETIREMENTTIME MachineMaxVacateTime PREEMPT SUSPEND CONTINUE KILL WANT_SUSPEND WANT_VACATE WANT_HOLD"
    .split(" ")
    .map((knob) => [knob.replaceAll("_", "").toLowerCase(), knob]),
);

/** What a simulated slot works out for itself. */
const DERIVED =
  /^(name|machine|state|activity|requirements|withinresourcelimits|clock(min|day)|(keyboard|console)idle|\w*loadavg|(total|slot|detected|entered|remote|current|drain|partitionable|numdynamic)\w*|job(start|id|state))$/;

/** The job attributes that the slots' policies can read. */
export function attributesRead(slots: readonly ClassAd[]): Set<string> {
  const names = new Set<string>();
  for (const slot of slots) {
    for (const name of closureOf(slot, POLICY_KNOBS.keys()).names) {
      const expr = slot.get(name);
      for (const read of expr ? referencesOf(expr).target : [name]) names.add(read);
    }
  }
  return names;
}

/** A scenario's `machines`, with one entry for all that are alike in what matching can read. */
export function machineEntries(slots: readonly ClassAd[], readByJobs: ReadonlySet<string>): object[] {
  const plain = ClassAd.fromRecord(offersOf(configFromText(""), 1)[0]?.ad ?? {});
  const machines = new Map<string, ClassAd[]>();
  for (const slot of slots)
    getOrAdd(machines, slot.string("Name")?.replace(/^slot\d+@/, "") ?? "", () => []).push(slot);
  const kinds = new Map<string, { hosts: string[]; entry: object }>();
  for (const [host, own] of machines) {
    const entry = { ...sizeOf(own), config: configOf(own, readByJobs, plain).join("") || undefined };
    getOrAdd(kinds, JSON.stringify(entry), () => ({ hosts: [], entry })).hosts.push(host);
  }
  return [...kinds.values()].map(({ hosts, entry }, index) =>
    hosts.length > 1 ? { name: `kind-${index + 1}`, hosts, ...entry } : { name: hosts[0], ...entry },
  );
}

function amountOf(slot: ClassAd, resource: string): number {
  return slot.number(`TotalSlot${resource}`) ?? slot.number(resource) ?? 0;
}

function totalOf(slots: readonly ClassAd[], resource: string): number {
  return slots.reduce((sum, slot) => sum + amountOf(slot, resource), 0);
}

/** Free disk differs between machines that are otherwise alike, so it is rounded, and shared out evenly. */
function sizeOf(slots: readonly ClassAd[]): object {
  return {
    cpus: totalOf(slots, "Cpus"),
    memory: `${totalOf(slots, "Memory")}MB`,
    disk: `${Math.max(1, Number((totalOf(slots, "Disk") / 2 ** 20).toPrecision(2)))}GB`,
    gpus: totalOf(slots, "GPUs") || undefined,
  };
}

function configOf(slots: readonly ClassAd[], readByJobs: ReadonlySet<string>, plain: ClassAd): string[] {
  const [first = plain] = slots;
  const custom = (first.string("MachineResources")?.match(/\w+/g) ?? []).filter(
    (name) => !STANDARD_RESOURCES.includes(name),
  );
  const resources = custom
    .filter((name) => name !== "GPUs")
    .map((name) => `MACHINE_RESOURCE_${name} = ${totalOf(slots, name)}\n`);
  const counted = new Set([...STANDARD_RESOURCES, "GPUs", ...custom].map((name) => name.toLowerCase()));
  const knobsOf = (slot: ClassAd): string[] => settingsOf(slot, [...readByJobs], counted, plain);
  if (slots.length === 1 && first.boolean("PartitionableSlot")) return [...resources, ...knobsOf(first)];
  const types = new Map<string, { count: number; lines: string[] }>();
  for (const slot of slots) {
    const shares = ["Cpus", "Memory", ...custom].map((name) => `${name}=${amountOf(slot, name)}`).join(", ");
    const flags = slot.boolean("PartitionableSlot") ? ["PARTITIONABLE = true\n"] : [];
    const lines = [` = ${shares}\n`, ...[...flags, ...knobsOf(slot)].map((line) => `_${line}`)];
    getOrAdd(types, lines.join(""), () => ({ count: 0, lines })).count++;
  }
  const layout = [...types.values()].flatMap(({ count, lines }, index) => [
    `NUM_SLOTS_TYPE_${index + 1} = ${count}\n`,
    ...lines.map((line) => `SLOT_TYPE_${index + 1}${line}`),
  ]);
  return [...resources, ...layout];
}

/** The lines that make a `plain` simulated slot look like this one, to its own policy and to the jobs. */
function settingsOf(
  slot: ClassAd,
  readByJobs: readonly string[],
  counted: ReadonlySet<string>,
  plain: ClassAd,
): string[] {
  const textIn = (ad: ClassAd, name: string): string | undefined => {
    const expr = ad.get(name);
    return expr && printExpr(expr);
  };
  const wanted = closureOf(slot, [...POLICY_KNOBS.keys(), ...readByJobs]).names;
  const differing = slot.names().filter((name) => {
    const lower = name.toLowerCase();
    const isDerived = !POLICY_KNOBS.has(lower) && (DERIVED.test(lower) || counted.has(lower));
    return wanted.has(lower) && !isDerived && textIn(slot, name) !== textIn(plain, name);
  });
  const lines = differing.map((name) => {
    const isOwnDomain = /^FileSystemDomain$/i.test(name) && slot.string(name) === slot.string("Machine");
    return `${POLICY_KNOBS.get(name.toLowerCase()) ?? name} = ${isOwnDomain ? '"$(FULL_HOSTNAME)"' : textIn(slot, name)}\n`;
  });
  const added = differing.filter((name) => !POLICY_KNOBS.has(name.toLowerCase()));
  return added.length > 0 ? [...lines, `STARTD_ATTRS = ${added.join(" ")}\n`] : lines;
}
