import { getOrAdd } from "../../base/maps.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { expandMatchMacros } from "../../languages/submit/match-macros.ts";
import { holdingMistakes } from "./early-end.ts";

/** HTCondor gives this hold no code. */
const UNEXPANDED_MACRO = 0;

const namesWithMacrosByCluster = new WeakMap<ClassAd, readonly string[]>();

/** The job's ad with every `$$()` filled in from the slot, and `$$(CondorScratchDir)` with `scratch`. */
export function expandedJob(job: ClassAd, slot: ClassAd, scratch: string): ClassAd {
  const { parent } = job;
  const inherited = parent ? getOrAdd(namesWithMacrosByCluster, parent, () => namesWithMacros(parent)) : [];
  const names = job.values.some(hasMacro) ? namesWithMacros(job) : inherited;
  if (names.length === 0) return job;
  const expanded = ClassAd.fromRecord(job.ownRecord(), parent);
  const place = new ClassAd(slot);
  place.setValue("CondorScratchDir", scratch);
  for (const name of names) {
    const text = job.string(name);
    if (!hasMacro(text)) continue;
    const value = holdingMistakes(UNEXPANDED_MACRO, () => expandMatchMacros(text, job, place));
    expanded.setValue(name, value);
  }
  return expanded;
}

function namesWithMacros(ad: ClassAd): string[] {
  return ad.names().filter((name) => hasMacro(ad.findName(name)));
}

function hasMacro(value: unknown): value is string {
  return typeof value === "string" && value.includes("$$(");
}
