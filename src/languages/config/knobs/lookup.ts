import { allKnobs, type ListedKnob } from "./table.ts";

export const SUBSYSTEMS: readonly string[] = `
  MASTER COLLECTOR NEGOTIATOR SCHEDD SHADOW STARTD STARTER TOOL SUBMIT DAGMAN SHARED_PORT PROCD CREDD DEFRAG GANGLIAD
  GRIDMANAGER HAD KBDD JOB_ROUTER LIBRARIAN REPLICATION ROOSTER TRANSFERER C_GAHP C_GAHP_WORKER_THREAD EC2_GAHP GCE_GAHP
  VM_GAHP ADSTASH CREDMON_OAUTH CREDMON_KRB`
  .trim()
  .split(/\s+/);

const LEVELS = "READ|WRITE|ADMINISTRATOR|CONFIG|DAEMON|NEGOTIATOR|OWNER|ADVERTISE_(?:STARTD|SCHEDD|MASTER)";
const PLACEHOLDERS: Readonly<Record<string, string>> = {
  N: "\\d+",
  SUBSYS: SUBSYSTEMS.join("|"),
  Level: LEVELS,
  Context: `DEFAULT|CLIENT|${LEVELS}`,
};

interface Index {
  readonly exact: ReadonlyMap<string, ListedKnob>;
  readonly patterns: readonly (readonly [RegExp, ListedKnob])[];
}

let built: Index | undefined;

/** The row of the table for a name without a prefix. A row for the very name wins, and then the first pattern. */
export function findKnob(name: string): ListedKnob | undefined {
  const { exact, patterns } = index();
  return exact.get(name.toLowerCase()) ?? patterns.find(([pattern]) => pattern.test(name))?.[1];
}

/** The names that are not patterns. */
export function knobNames(): string[] {
  return Array.from(index().exact.values(), ({ name }) => name);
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
  const source = name.replace(/<(\w+)>/g, (_, placeholder: string) => `(?:${PLACEHOLDERS[placeholder] ?? "[\\w.]+"})`);
  return new RegExp(`^${source}$`, "i");
}
