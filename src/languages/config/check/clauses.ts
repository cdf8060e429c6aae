import {
  type AdRecord,
  ClassAd,
  childrenOf,
  conjuncts,
  type Expr,
  evaluate,
  isTrue,
  printExpr,
  referencesOf,
  toNumber,
} from "../../classad/index.ts";
import { error, type Finding, ifValid, type Setting, warning } from "./finding.ts";
import type { Site } from "./site.ts";

type Size = readonly [cpus: number, memoryMiB: number, diskKiB: number];

const GIB_IN_KIB = 1024 * 1024;
const RESOURCES = ["Cpus", "Memory", "Disk"];
const ORDINARY_JOBS: readonly Size[] = [
  [1, 128, 1024],
  [1, 1024, GIB_IN_KIB],
  [2, 4096, 4 * GIB_IN_KIB],
  [4, 8192, 10 * GIB_IN_KIB],
  [8, 32768, 50 * GIB_IN_KIB],
];
const EMPTY_MACHINES: readonly Size[] = [
  [16, 65536, 500 * GIB_IN_KIB],
  [256, 2 * 1024 * 1024, 8000 * GIB_IN_KIB],
];

/** Tries each clause of `START` and `WithinResourceLimits` on made-up jobs and slots, where it reads nothing else. */
export function checkClauses(setting: Setting, expr: Expr, site: Site): Finding[] {
  if (setting.knob?.name === "START") return checkStart(setting, expr, site);
  if (setting.knob?.name !== "WithinResourceLimits") return [];
  const fits = testableClauses(expr, setting, site, site.customResources).flatMap((clause) =>
    checkFit(setting, clause, site),
  );
  return [...fits, ...checkOmissions(setting, expr, site)];
}

function checkStart(setting: Setting, expr: Expr, site: Site): Finding[] {
  const slots = [...EMPTY_MACHINES, ...ORDINARY_JOBS].flatMap((size) =>
    [true, false].map((isPartitionable) => slotAd(size, isPartitionable, setting, site)),
  );
  const admits = (clauses: Expr[], sizes: readonly Size[]): boolean =>
    sizes.some((size) => slots.some((slot) => clauses.every((clause) => meets(clause, slot, size))));
  const clauses = testableClauses(expr, setting, site, []);
  const cure = "check the direction of the comparison and its units: MiB of memory, KiB of disk";
  const unmet = clauses.filter((clause) => !admits([clause], ORDINARY_JOBS));
  if (unmet.length > 0)
    return unmet.map((clause) => warning(setting, "impossible-clause", unmetBy(setting, clause), cure));
  return RESOURCES.flatMap((resource) => {
    const bounds = clauses.filter((clause) => namesRead(clause).join() === `request${resource.toLowerCase()}`);
    const text = bounds.map((clause) => printExpr(clause)).join(" && ");
    if (bounds.length < 2 || admits(bounds, sizesAround(bounds))) return [];
    return [
      warning(setting, "impossible-clause", `in ${setting.name}, no job can meet all of ${text}`, "did you mean || ?"),
    ];
  });
}

function checkFit(setting: Setting, clause: Expr, site: Site): Finding[] {
  const machines = EMPTY_MACHINES.map((size) => slotAd(size, true, setting, site));
  const fitting = (changes: AdRecord): Size[] =>
    ORDINARY_JOBS.filter((job) => machines.some((machine) => meets(clause, ClassAd.fromRecord(changes, machine), job)));
  if (fitting({}).length === 0) {
    const custom = site.customResources.find((resource) => reads(clause, `Request${resource}`));
    if (!custom)
      return [
        error(
          setting,
          "impossible-clause",
          unmetBy(setting, clause),
          "a slot must have at least what the job asks for: check the direction of the comparison",
        ),
      ];
    const cure = `admit jobs that ask for none: (TARGET.Request${custom} =?= undefined || MY.${custom} >= TARGET.Request${custom})`;
    return [warning(setting, "impossible-clause", unmetBy(setting, clause), cure)];
  }
  // The clause is asked again in the slot that is carved to the job's own size.
  const switches = namesRead(clause).filter(
    (name) => typeof machines[0]?.evaluate(name) === "boolean" && site.isSettable(name),
  );
  const isRefusedThere = (changes: AdRecord): boolean => {
    const jobs = fitting(changes);
    const carved = (job: Size): ClassAd => ClassAd.fromRecord(changes, slotAd(job, false, setting, site));
    return jobs.length > 0 && !jobs.some((job) => meets(clause, carved(job), job));
  };
  const cases: AdRecord[] = [{}, ...switches.flatMap((name) => [{ [name]: true }, { [name]: false }])];
  if (!cases.some(isRefusedThere)) return [];
  const problem = `in ${setting.name}, ${printExpr(clause)} can hold in a partitionable slot and then fail in the job's own slot, which has just what the job asked for`;
  return [warning(setting, "refused-claim", problem, "hold resources back only where MY.PartitionableSlot =?= true")];
}

function checkOmissions(setting: Setting, expr: Expr, site: Site): Finding[] {
  const isIndirect = referencesOf(expr).opaque || namesRead(expr).some((name) => hidesRequest(name, setting, site));
  if (isIndirect) return [];
  return [...RESOURCES, ...site.customResources]
    .filter((resource) => !reads(expr, `Request${resource}`))
    .map((resource) => {
      const problem = `${setting.name} does not compare Request${resource} with the slot's ${resource}`;
      const cure = `add && (TARGET.Request${resource} =?= undefined || MY.${resource} >= TARGET.Request${resource})`;
      return warning(setting, "omitted-resource", problem, cure);
    });
}

function hidesRequest(name: string, { config }: Setting, site: Site): boolean {
  return site.slotKnobs.has(name) && /request/i.test(config.string(name));
}

/** The clauses that read a job's requests, and nothing that the made-up ads lack. */
function testableClauses(expr: Expr, setting: Setting, site: Site, custom: readonly string[]): Expr[] {
  const slot = slotAd([1, 1, 1], true, setting, site);
  const requests = [...RESOURCES, ...custom].map((resource) => `request${resource.toLowerCase()}`);
  const isConstant = (name: string): boolean => slot.has(name) && slot.evaluate(name) !== undefined;
  return conjuncts(expr).filter((clause) => {
    const { my, target, bare, volatile, opaque } = referencesOf(clause);
    const isKnown = my.every(isConstant) && target.every((name) => requests.includes(name));
    const isBareKnown = bare.every((name) => isConstant(name) || requests.includes(name));
    return !volatile && !opaque && isKnown && isBareKnown && namesRead(clause).some((name) => requests.includes(name));
  });
}

function slotAd([Cpus, Memory, Disk]: Size, isPartitionable: boolean, { config }: Setting, site: Site): ClassAd {
  const ad = ClassAd.fromRecord({
    Cpus,
    Memory,
    Disk,
    PartitionableSlot: isPartitionable,
    DynamicSlot: !isPartitionable,
  });
  for (const resource of site.customResources) ad.setValue(resource, 4);
  for (const name of site.slotKnobs) {
    const expr = ifValid(() => config.expr(name));
    if (expr) ad.set(name, expr);
  }
  return ad;
}

function meets(clause: Expr, slot: ClassAd, [RequestCpus, RequestMemory, RequestDisk]: Size): boolean {
  return isTrue(evaluate(clause, slot, ClassAd.fromRecord({ RequestCpus, RequestMemory, RequestDisk })));
}

/** If bounds on one request leave any room, there is some right next to one of them. */
function sizesAround(bounds: readonly Expr[]): Size[] {
  const limits = bounds.flatMap((clause) => childrenOf(clause).map((side) => toNumber(evaluate(side))));
  const amounts = limits.flatMap((limit) => (limit === undefined ? [] : [limit - 1, limit, limit + 1]));
  return [...ORDINARY_JOBS, ...amounts.slice(0, 60).map((amount): Size => [amount, amount, amount])];
}

function namesRead(expr: Expr): string[] {
  const { my, target, bare } = referencesOf(expr);
  return [...my, ...target, ...bare];
}

function reads(expr: Expr, name: string): boolean {
  return namesRead(expr).includes(name.toLowerCase());
}

function unmetBy({ name }: Setting, clause: Expr): string {
  return `in ${name}, no ordinary job can meet ${printExpr(clause)}`;
}
