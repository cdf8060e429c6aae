import { CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER } from "../../base/version.ts";
import {
  type AdRecord,
  ClassAd,
  exprField,
  type Field,
  fromField,
  parseExpr,
  printExpr,
  realField,
  referencesOf,
  toField,
} from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { deviceAttribute, holdingAttributes, nestedAd } from "./devices.ts";
import { type Device, type Discovered, type Inventory, inventoryOf } from "./inventory.ts";
import { planSlots, type SlotPlan } from "./layout.ts";
import { type Assets, DEFAULT_ROUNDING, type Resources, type SlotOffer, STANDARD_RESOURCES } from "./slot.ts";
import { urlAttributes } from "./transfer-methods.ts";

const TEXT_KNOBS: Readonly<Record<string, string>> = {
  Machine: "FULL_HOSTNAME",
  Arch: "ARCH",
  OpSys: "OPSYS",
  OpSysAndVer: "OPSYSANDVER",
  OpSysLegacy: "OPSYSLEGACY",
  OpSysLongName: "OPSYSLONGNAME",
  OpSysName: "OPSYSNAME",
  OpSysShortName: "OPSYSSHORTNAME",
  UidDomain: "UID_DOMAIN",
  FileSystemDomain: "FILESYSTEM_DOMAIN",
};

const EXPRESSION_KNOBS: Readonly<Record<string, string>> = {
  Start: "START",
  Rank: "RANK",
  SlotWeight: "SLOT_WEIGHT",
  MachineMaxVacateTime: "MachineMaxVacateTime",
  WithinResourceLimits: "WithinResourceLimits",
  IsTransient: "KUNTUR_TRANSIENT",
  DetectedCpus: "DETECTED_CPUS",
  DetectedMemory: "DETECTED_MEMORY",
  OpSysMajorVer: "OPSYSMAJORVER",
  OpSysVer: "OPSYSVER",
};

/** Every job that runs in a slot is of the vanilla universe, so the `_VANILLA` form of these knobs wins. */
const POLICY_KNOBS: Readonly<Record<string, string>> = {
  MaxJobRetirementTime: "MAXJOBRETIREMENTTIME",
  Preempt: "PREEMPT",
  Suspend: "SUSPEND",
  Continue: "CONTINUE",
  Kill: "KILL",
  WantSuspend: "WANT_SUSPEND",
  WantVacate: "WANT_VACATE",
  WantHold: "WANT_HOLD",
  WantHoldReason: "WANT_HOLD_REASON",
  WantHoldSubCode: "WANT_HOLD_SUBCODE",
  IsOwner: "IS_OWNER",
};

/** What follows `slotN@` in the names of a machine's slots. */
export function machineNameOf(config: Config): string {
  const host = config.string("FULL_HOSTNAME");
  const name = config.get("STARTD_NAME") ?? host;
  return name === host || name.includes("@") ? name : `${name}@${host}`;
}

export function offersOf(
  config: Config,
  freeDiskKiB: number,
  discovered: Discovered = {},
  facts: AdRecord = {},
): SlotOffer[] {
  const inventory = inventoryOf(config, freeDiskKiB, discovered);
  const plans = planSlots(config, inventory);
  const shared: AdRecord = {
    ...facts,
    ...(typeof facts.TotalVirtualMemory === "number" && {
      VirtualMemory: Math.floor(facts.TotalVirtualMemory / plans.length),
    }),
    DetectedGPUs: 0,
    ...inventory.attributes,
    ...machineAttributes(config, onlineTotals(inventory)),
    TotalSlots: plans.length,
  };
  const rounding = fieldsOf(
    Object.keys(inventory.resources).map((name) => [name, `MODIFY_REQUEST_EXPR_REQUEST${name}`]),
    (knob) => knobField(config, knob),
  );
  for (const [name, field] of Object.entries(rounding)) {
    const [text, usual] = [printExpr(fromField(field)), DEFAULT_ROUNDING[name]];
    if (!usual || text !== printExpr(parseExpr(usual))) shared[`KunturRounding${name}`] = text;
  }
  return plans.map((plan) => ({
    id: plan.id,
    partitionable: plan.partitionable,
    resources: plan.resources,
    assets: assetsOf(plan),
    rounding,
    ad: {
      ...shared,
      ...configuredAttributes(config, plan),
      ...deviceAttributes(plan),
      ...slotAttributes(config, plan),
    },
  }));
}

function onlineIds(devices: readonly Device[]): string[] {
  return devices.filter(({ isOffline }) => !isOffline).map(({ id }) => id);
}

function onlineTotals({ resources, devices }: Inventory): Resources {
  return {
    ...resources,
    ...Object.fromEntries(Object.entries(devices).map(([name, all]) => [name, onlineIds(all).length])),
  };
}

function assetsOf({ devices }: SlotPlan): Assets {
  return Object.fromEntries(Object.entries(devices).map(([name, held]) => [name, onlineIds(held)]));
}

function deviceAttributes({ devices }: SlotPlan): AdRecord {
  const ad = new ClassAd();
  for (const [name, held] of Object.entries(devices)) {
    for (const { id, properties } of held) ad.set(deviceAttribute(name, id), nestedAd(properties));
    ad.assign(holdingAttributes(ad, name, onlineIds(held)));
  }
  return ad.toRecord();
}

function machineAttributes(config: Config, resources: Resources): AdRecord {
  const hasNetwork = !config.boolean("NO_JOB_NETWORKING", false);
  return {
    MyType: "Machine",
    TargetType: "Job",
    // In the form that readers of job logs expect, although an agent listens nowhere.
    MyAddress: `<${config.string("IP_ADDRESS").replace(/.*:.*/, "[$&]")}:0?alias=${config.string("FULL_HOSTNAME")}>`,
    CondorVersion: CONDOR_VERSION_BANNER,
    CondorPlatform: CONDOR_PLATFORM_BANNER,
    ...fieldsOf(Object.entries(TEXT_KNOBS), (knob) => config.get(knob)),
    ...prefixed("Total", withGpus(resources)),
    TotalCpus: realField(resources.Cpus ?? 0),
    MachineResources: Object.keys(resources).join(" "),
    StartdJobAttrs: config.list("STARTD_JOB_ATTRS").join(","),
    HasFileTransfer: true,
    HasIOProxy: config.boolean("ENABLE_CHIRP") && config.boolean("ENABLE_CHIRP_IO"),
    HasPerFileEncryption: true,
    HasSelfCheckpointTransfers: true,
    ...urlAttributes(config),
    HasJobDeferral: true,
    HasReconnect: true,
    HasJobNetworking: hasNetwork,
    State: "Unclaimed",
    Activity: "Idle",
    Start: true,
    Rank: realField(0),
    CurrentRank: realField(0),
    SlotWeight: exprField("Cpus"),
    Requirements: exprField("START && (WithinResourceLimits)"),
    WithinResourceLimits: withinResourceLimits(resources, hasNetwork),
  };
}

function withinResourceLimits(resources: Resources, hasNetwork: boolean): Field {
  const clauses = Object.keys(withGpus(resources)).map((name) =>
    STANDARD_RESOURCES.includes(name)
      ? `MY.${name} > 0 && TARGET.Request${name} <= MY.${name}`
      : `(TARGET.Request${name} =?= undefined || MY.${name} >= TARGET.Request${name})`,
  );
  if (!hasNetwork) clauses.push("TARGET.WantJobNetworking =?= false");
  return exprField(`(${clauses.join(" && ")})`);
}

/** A knob can be set for one slot, as `SLOT2_START`, or for one type of slot, as `SLOT_TYPE_1_START`. */
function configuredAttributes(config: Config, { id, typeId }: SlotPlan): AdRecord {
  const prefixes = [`SLOT${id}_`, `SLOT_TYPE_${typeId}_`, ""];
  const listed = prefixes
    .flatMap((prefix) => config.list(`${prefix}STARTD_ATTRS`))
    .map((name) => [name, name] as const);
  const read = (...knobs: string[]): Field | undefined => {
    const names = knobs.flatMap((knob) => prefixes.map((prefix) => prefix + knob));
    const specific = names.find((name) => config.get(name) !== undefined);
    return specific === undefined ? undefined : knobField(config, specific);
  };
  const attributes = {
    ...fieldsOf([...Object.entries(EXPRESSION_KNOBS), ...listed], read),
    ...fieldsOf(Object.entries(POLICY_KNOBS), (knob) => read(`${knob}_VANILLA`, knob)),
  };
  return { ...policyAliases(attributes), ...attributes };
}

/** Policies refer to each other by the knob's name, as in `PREEMPT = SUSPEND && !WANT_SUSPEND`. */
function policyAliases(attributes: AdRecord): AdRecord {
  const mentioned = Object.values(attributes).flatMap((field) => {
    const { my, bare } = referencesOf(fromField(field));
    return [...my, ...bare];
  });
  const aliases = Object.entries(POLICY_KNOBS)
    .filter(([, knob]) => knob.includes("_") && mentioned.includes(knob.toLowerCase()))
    .map(([attribute, knob]) => [knob, exprField(`MY.${attribute}`)]);
  return Object.fromEntries(aliases);
}

function slotAttributes(config: Config, { id, typeId, partitionable, resources }: SlotPlan): AdRecord {
  return {
    Name: `slot${id}@${machineNameOf(config)}`,
    SlotID: id,
    SlotTypeID: typeId,
    SlotType: partitionable ? "Partitionable" : "Static",
    ...(partitionable && { PartitionableSlot: true }),
    ...withGpus(resources),
    ...prefixed("TotalSlot", withGpus(resources)),
  };
}

/** Every slot says how many GPUs it has, so that a job that asks for one is refused rather than left undefined. */
function withGpus(resources: Resources): Resources {
  return Object.keys(resources).some((name) => name.toLowerCase() === "gpus") ? resources : { ...resources, GPUs: 0 };
}

function prefixed(prefix: string, resources: Resources): AdRecord {
  return Object.fromEntries(Object.entries(resources).map(([name, amount]) => [prefix + name, amount]));
}

function knobField(config: Config, knob: string): Field | undefined {
  const expr = config.expr(knob);
  return expr && toField(expr);
}

function fieldsOf(knobs: readonly (readonly [string, string])[], read: (knob: string) => Field | undefined): AdRecord {
  const record: AdRecord = {};
  for (const [attribute, knob] of knobs) {
    const field = read(knob);
    if (field !== undefined) record[attribute] = field;
  }
  return record;
}
