import { ACCESS_LEVELS } from "./security.ts";
import { allKnobs, type ListedKnob } from "./table.ts";

export const SUBSYSTEMS: readonly string[] = `
  MASTER COLLECTOR NEGOTIATOR SCHEDD SHADOW STARTD STARTER TOOL SUBMIT DAGMAN SHARED_PORT PROCD CREDD DEFRAG GANGLIAD
  GRIDMANAGER HAD KBDD JOB_ROUTER LIBRARIAN REPLICATION ROOSTER TRANSFERER C_GAHP C_GAHP_WORKER_THREAD EC2_GAHP GCE_GAHP
  VM_GAHP ADSTASH CREDMON_OAUTH CREDMON_KRB`
  .trim()
  .split(/\s+/);

const LEVELS = [...Object.keys(ACCESS_LEVELS), "OWNER"];
const CHOICES: Readonly<Record<string, readonly string[]>> = {
  SUBSYS: SUBSYSTEMS,
  Level: LEVELS,
  Context: ["DEFAULT", "CLIENT", ...LEVELS],
};
const SLOT_PREFIX = /^SLOT(?:_TYPE_)?\d+_(?!SLOT\d|SLOT_TYPE)/i;
/** A pattern with less than this much fixed text at its start resembles almost any name. */
const TELLING_START = /^(?!\w{0,8}<Name>)/;

interface Index {
  readonly exact: ReadonlyMap<string, ListedKnob>;
  readonly patterns: readonly (readonly [RegExp, ListedKnob])[];
}

let built: Index | undefined;

/** The row of the table for a name without a prefix. A row for the very name wins, and then the first pattern. */
export function findKnob(name: string): ListedKnob | undefined {
  const { exact, patterns } = index();
  const knob = exact.get(name.toLowerCase()) ?? patterns.find(([pattern]) => pattern.test(name))?.[1];
  if (knob || !SLOT_PREFIX.test(name)) return knob;
  const general = findKnob(withoutSlotPrefix(name));
  return general?.role === "agent" || general?.support === "missing" ? general : undefined;
}

/** `SLOT2_START` and `SLOT_TYPE_1_START` are `START` for some of the slots. */
export function withoutSlotPrefix(name: string): string {
  return name.replace(SLOT_PREFIX, "");
}

/** The real names that `name` might misspell: those of the table, with patterns filled in to resemble it. */
export function likelyNames(name: string): string[] {
  const { exact, patterns } = index();
  const fillers: Record<string, readonly string[]> = { ...CHOICES, N: [/\d+/.exec(name)?.[0] ?? "1"] };
  const lastWord = name.slice(name.lastIndexOf("_") + 1);
  const fill = (pattern: string): string[] => {
    const [placeholder, kind = ""] = /<(\w+)>/.exec(pattern) ?? [];
    if (placeholder === undefined) return [pattern];
    return (fillers[kind] ?? [lastWord]).flatMap((filler) => fill(pattern.replace(placeholder, filler)));
  };
  const names = Array.from(exact.values(), (knob) => knob.name);
  const slotPrefix = SLOT_PREFIX.exec(name)?.[0];
  const filled = patterns.flatMap(([, knob]) => (TELLING_START.test(knob.name) ? fill(knob.name) : []));
  return [...names, ...filled, ...(slotPrefix ? names.map((general) => slotPrefix + general) : [])];
}

function index(): Index {
  if (built) return built;
  const knobs = allKnobs();
  const exact = knobs.filter(({ name }) => !name.includes("<")).toReversed();
  built = {
    exact: new Map(exact.map((knob) => [knob.name.toLowerCase(), knob])),
    patterns: knobs.filter(({ name }) => name.includes("<")).map((knob) => [patternOf(knob.name), knob]),
  };
  return built;
}

function patternOf(name: string): RegExp {
  const source = name.replace(/<(\w+)>/g, (_, kind: string) =>
    kind === "N" ? "\\d{1,9}" : `(?:${CHOICES[kind]?.join("|") ?? "[\\w.]{1,200}"})`,
  );
  return new RegExp(`^${source}$`, "i");
}
