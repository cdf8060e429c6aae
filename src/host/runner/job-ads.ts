import { ClassAd, type Expr, type Field, fromField, printExpr } from "../../languages/classad/index.ts";
import { expandMatchMacros } from "../../languages/submit/match-macros.ts";
import { holdingMistakes } from "./early-end.ts";

/** HTCondor gives this hold no code. */
const UNEXPANDED_MACRO = 0;
const REMEMBERED_SLOT_LINES = 10_000;

/** What a cluster's jobs have in common, worked out once. */
interface Shared {
  /** By lower-case name. */
  readonly lines: ReadonlyMap<string, string>;
  readonly namesWithMacros: readonly string[];
}

const NO_CLUSTER = new ClassAd();
const clusters = new WeakMap<ClassAd, Shared>();
/** One machine's slots agree on nearly everything, so each attribute's last line is kept. */
const slotLines = new Map<string, { readonly field: Field; readonly line: string }>();

/** The job's ad with every `$$()` filled in from the slot. */
export function expandedJob(job: ClassAd, slot: ClassAd): ClassAd {
  const own = job.ownRecord();
  const ownNames = Object.keys(own).filter((name) => hasMacro(own[name]));
  const names = [...sharedBy(job).namesWithMacros, ...ownNames];
  if (names.length === 0) return job;
  const expanded = ClassAd.fromRecord(own, job.parent);
  for (const name of names) {
    const text = job.string(name);
    if (!hasMacro(text)) continue;
    const value = holdingMistakes(UNEXPANDED_MACRO, () => expandMatchMacros(text, job, slot));
    expanded.setValue(name, value);
  }
  return expanded;
}

/** The text of `.job.ad`. */
export function printJob(job: ClassAd): string {
  const own = Object.entries(job.ownRecord());
  const overridden = new Set(own.map(([name]) => name.toLowerCase()));
  const lines = own.map(([name, field]) => lineOf(name, fromField(field)));
  for (const [key, line] of sharedBy(job).lines) if (!overridden.has(key)) lines.push(line);
  return lines.join("");
}

/** The text of `.machine.ad`. */
export function printSlot(slot: ClassAd): string {
  if (slotLines.size > REMEMBERED_SLOT_LINES) slotLines.clear();
  const lines = Object.entries(slot.toRecord()).map(([name, field]) => {
    const last = slotLines.get(name);
    if (last && isSameField(last.field, field)) return last.line;
    const line = lineOf(name, fromField(field));
    slotLines.set(name, { field, line });
    return line;
  });
  return lines.join("");
}

function sharedBy(job: ClassAd): Shared {
  const cluster = job.parent ?? NO_CLUSTER;
  const shared = clusters.get(cluster) ?? workOutShared(cluster.entries());
  clusters.set(cluster, shared);
  return shared;
}

function workOutShared(entries: readonly [string, Expr][]): Shared {
  const withMacros = entries.filter(([, expr]) => expr.kind === "literal" && hasMacro(expr.value));
  return {
    lines: new Map(entries.map(([name, expr]) => [name.toLowerCase(), lineOf(name, expr)])),
    namesWithMacros: withMacros.map(([name]) => name),
  };
}

function hasMacro(value: unknown): value is string {
  return typeof value === "string" && value.includes("$$(");
}

function isSameField(a: Field, b: Field): boolean {
  return a === b || (typeof a === "object" && typeof b === "object" && a.expr === b.expr);
}

function lineOf(name: string, expr: Expr): string {
  return `${name} = ${printExpr(expr)}\n`;
}
