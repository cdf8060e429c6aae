import { jobAttributeNames, slotAttributeNames } from "../../attributes.ts";
import { namesIn, parseTemplate } from "../../macros/index.ts";
import { type Config, type Definition, listOf } from "../config.ts";
import type { Role } from "../knobs/knob.ts";
import { findKnob, SUBSYSTEMS, withoutSlotPrefix } from "../knobs/lookup.ts";
import { ifValid, lowerCaseSet, type Setting } from "./finding.ts";
import { isNeverSet } from "./never-set.ts";

/** What the checks need to know of a configuration as a whole. Sets hold names in lower case. */
export interface Site {
  readonly settings: readonly Setting[];
  /** Every definition read, also those replaced later. */
  readonly history: readonly Definition[];
  /** Names that a macro, a list of names or a daemon's arguments mention. */
  readonly mentioned: ReadonlySet<string>;
  readonly builtIn: ReadonlySet<string>;
  readonly localNames: ReadonlySet<string>;
  /** The knobs that become attributes of slots, and of jobs. */
  readonly slotKnobs: ReadonlySet<string>;
  readonly jobKnobs: ReadonlySet<string>;
  readonly customResources: readonly string[];
  readonly slotAttributes: readonly string[];
  readonly jobAttributes: readonly string[];
  /** The names of `STARTD_SLOT_ATTRS`, which each slot shows of the others. */
  readonly sharedBySlots: ReadonlySet<string>;
  isSettable(name: string): boolean;
  /** Whether a cron job may add this attribute to the slots. */
  mayBeProbed(name: string): boolean;
}

const READER: Readonly<Record<Role, string>> = {
  all: "TOOL",
  commands: "SUBMIT",
  supervisor: "MASTER",
  manager: "NEGOTIATOR",
  "access point": "SCHEDD",
  agent: "STARTD",
};
const MAX_LOCAL_NAMES = 100;
const CUSTOM_RESOURCE = /^MACHINE_RESOURCE_(?!NAMES$)(?:INVENTORY_)?(\w+)$/i;
/** Policy knobs that a slot's ad holds under their own names. */
const POLICY_ATTRIBUTES = "PREEMPT SUSPEND CONTINUE KILL WANT_SUSPEND WANT_VACATE WANT_HOLD IS_OWNER".split(" ");

export function surveySite(config: Config): Site {
  const localNames = localNamesOf(config);
  const { settings: candidates, history } = settingsOf(config, localNames);
  const macros = lowerCaseSet([
    ...history.flatMap(({ value }) => namesIn(parseTemplate(value))),
    ...config.settings.consulted,
  ]);
  const settings = candidates.map((setting) =>
    isOwnMacro(setting, macros) ? { ...setting, knob: undefined } : setting,
  );
  const listedIn = (pattern: RegExp): string[] => settings.filter(({ name }) => pattern.test(name)).flatMap(itemsOf);
  const slotKnobs = listedIn(/(^|_)STARTD_(ATTRS|EXPRS|LATCH_EXPRS)$/i);
  const jobKnobs = listedIn(/^SUBMIT_(ATTRS|EXPRS)$/i).map((name) => name.replace(/^(\+|MY\.)/i, ""));
  const settable = listedIn(/^SETTABLE_ATTRS_/i).map(wildcardPattern);
  const onlyResources = listedIn(/^MACHINE_RESOURCE_NAMES$/i);
  const resources = settings.flatMap(({ name, definition }) =>
    definition.value === "" ? [] : (CUSTOM_RESOURCE.exec(name)?.[1] ?? []),
  );
  const customResources = [...new Set(onlyResources.length > 0 ? onlyResources : resources)];
  const forResources = (...prefixes: string[]): string[] =>
    customResources.flatMap((resource) => prefixes.map((prefix) => prefix + resource));
  const agent = config.forSubsystem("STARTD");
  const ofCronJob = (job: string, suffix: string): string =>
    ifValid(() => agent.string(`STARTD_CRON_${job}_${suffix}`)) ?? "";
  const cronPrefixes = listedIn(/^STARTD_CRON_JOBLIST$/i)
    .filter((job) => !ofCronJob(job, "EXECUTABLE").endsWith("condor_gpu_utilization"))
    .map((job) => ofCronJob(job, "PREFIX").replaceAll('"', "").toLowerCase());
  const monitored = listedIn(/^STARTD_CRON_\w+_METRICS$/i).map((entry) => entry.replace(/^\w+:/, ""));
  const figures = monitored.flatMap((name) => [`${name}AverageUsage`, `${name}Usage`]);
  return {
    settings,
    history,
    localNames,
    builtIn: lowerCaseSet(config.settings.builtInNames()),
    customResources,
    mentioned: lowerCaseSet([...macros, ...listedIn(/_(ATTRS|EXPRS|NAMES|LIST)$|^SETTABLE_ATTRS_/i), ...jobKnobs]),
    slotKnobs: lowerCaseSet(slotKnobs),
    jobKnobs: lowerCaseSet(jobKnobs),
    slotAttributes: [
      ...slotKnobs,
      ...slotAttributeNames().filter((name) => !isNeverSet("slot", name)),
      ...POLICY_ATTRIBUTES,
      ...listedIn(/^STARTD_JOB_ATTRS$/i),
      ...listedIn(/^STARTD_LATCH_EXPRS$/i).flatMap((name) => [`${name}Value`, `${name}Time`]),
      ...monitored.flatMap((name) => [`Device${name}AverageUsage`, `Device${name}PeakUsage`, `Uptime${name}Seconds`]),
      ...figures,
      ...forResources("", "Total", "TotalSlot", "Assigned", "Available", "Detected", "Offline"),
    ],
    jobAttributes: [
      ...jobKnobs,
      ...figures,
      ...jobAttributeNames().filter((name) => !isNeverSet("job", name)),
      ...settings.flatMap(attributesSetBy),
      ...forResources("Request", "Require"),
    ],
    sharedBySlots: lowerCaseSet(listedIn(/STARTD_SLOT_ATTRS$/i)),
    mayBeProbed: (name) => cronPrefixes.some((prefix) => name.toLowerCase().startsWith(prefix)),
    isSettable: (name) => settable.some((pattern) => pattern.test(name)),
  };
}

/** A name such as `MEMORY_LIMIT` fits a pattern of the table, but if other values use it, it is the site's own. */
function isOwnMacro({ name, knob }: Setting, macros: ReadonlySet<string>): boolean {
  return knob?.support === "missing" && knob.name.includes("<Name>") && macros.has(name.toLowerCase());
}

export function itemsOf({ name, config }: Setting): string[] {
  return ifValid(() => config.list(name)) ?? [];
}

/** The setting's own name, and those of all the macros that its value comes from, in lower case. */
export function macrosBehind({ name, config }: Setting): string[] {
  const sources = new Set([name.toLowerCase()]);
  for (const source of sources) {
    for (const further of namesIn(parseTemplate(config.settings.find(source)?.value ?? ""))) sources.add(further);
  }
  return [...sources];
}

/** The attributes that a transform gives a job, in either of its forms. */
function attributesSetBy({ name, definition }: Setting): string[] {
  if (!/^JOB_TRANSFORM_/i.test(name)) return [];
  const targets = /^\s*(?:(?:EVAL)?SET|DEFAULT|(?:COPY|RENAME)\s+\w+)[\s=,]+(\w+)|set_(\w+)|copy_\w+\s*=\s*"(\w+)/gim;
  return Array.from(definition.value.matchAll(targets), ([, native, set, copy]) => native ?? set ?? copy ?? "");
}

/** Each definition is looked at once, by the subsystem that it is meant for or, failing that, by one that sees it. */
function settingsOf(config: Config, localNames: ReadonlySet<string>): Pick<Site, "settings" | "history"> {
  const views = new Map<string, Config>();
  const viewOf = (reader: string): Config => {
    const view =
      views.get(reader) ??
      (SUBSYSTEMS.includes(reader) ? config.forSubsystem(reader) : config.forSubsystem("TOOL", reader));
    views.set(reader, view);
    return view;
  };
  const settings = new Map<string, Setting>();
  for (const view of Object.values(READER).map(viewOf)) {
    for (const definition of view.settings.definitions()) {
      const { name, prefix } = splitPrefix(definition.name, localNames);
      const knob = findKnob(name);
      const reader = viewOf(prefix ?? READER[knob?.role ?? "agent"]);
      const seen = reader.settings.find(name);
      const isSeen = seen?.name.toLowerCase() === definition.name.toLowerCase() && seen.at;
      const setting = isSeen ? { definition: seen, config: reader } : { definition, config: view };
      const key = definition.name.toLowerCase();
      if (!settings.has(key)) settings.set(key, { name, knob, ...setting });
    }
  }
  return { settings: [...settings.values()], history: [...views.values()].flatMap((view) => view.settings.history) };
}

function splitPrefix(fullName: string, localNames: ReadonlySet<string>): { name: string; prefix?: string } {
  const [first = "", ...rest] = fullName.split(".");
  const isPrefix = SUBSYSTEMS.includes(first.toUpperCase()) || localNames.has(first.toLowerCase());
  if (!isPrefix || rest.length === 0) return { name: fullName };
  return { name: rest.join("."), prefix: first.toUpperCase() };
}

/** A daemon of the site's own in `DAEMON_LIST` is a local name, and so is what its arguments give. */
function localNamesOf(config: Config): Set<string> {
  const names = config.settings.definitions().flatMap(({ name, value }) => {
    if (/(^|\.)DAEMON_LIST$/i.test(name)) return listOf(value).filter((word) => /^\w+$/.test(word));
    return /_ARGS$/i.test(name) ? (/-local-name\s+(\w+)/.exec(value)?.[1] ?? []) : [];
  });
  return lowerCaseSet(names.filter((name) => !SUBSYSTEMS.includes(name.toUpperCase())).slice(0, MAX_LOCAL_NAMES));
}

function wildcardPattern(text: string): RegExp {
  return new RegExp(`^${text.replace(/[^\w*]/g, "\\$&").replace(/\*.*\*|\*/, ".*")}$`, "i");
}

/** Whether a slot's ad holds this setting, as it does for `Rack` or `SLOT2_Rack` with `STARTD_ATTRS = Rack`. */
export function isAdvertised({ name }: Setting, site: Site): boolean {
  return site.slotKnobs.has(withoutSlotPrefix(name).toLowerCase());
}
