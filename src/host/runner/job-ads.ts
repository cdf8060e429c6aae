import { type AdRecord, ClassAd, type Expr, type Field, fromField, printExpr } from "../../languages/classad/index.ts";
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
  /** The lines that the last job did not override. The next one nearly always overrides the same names. */
  lastText?: { readonly without: string; readonly text: string };
}

const NO_CLUSTER = new ClassAd();
const clusters = new WeakMap<ClassAd, Shared>();
/** A machine's slots agree on nearly everything and change little, so each attribute's last line is kept. */
const slotLines = new Map<string, { readonly field: Field; readonly line: string }>();

/** The job's ad with every `$$()` filled in from the slot, and `$$(CondorScratchDir)` with `scratch`. */
export function expandedJob(job: ClassAd, slot: ClassAd, scratch: string): ClassAd {
  const own = job.ownRecord();
  const ownNames = Object.keys(own).filter((name) => hasMacro(own[name]));
  const names = [...sharedBy(job).namesWithMacros, ...ownNames];
  if (names.length === 0) return job;
  const expanded = ClassAd.fromRecord(own, job.parent);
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

/** The text of `.job.ad`. */
export function printJob(job: ClassAd): string {
  const own = Object.entries(job.ownRecord());
  const ownLines = own.map(([name, field]) => lineOf(name, fromField(field)));
  return (
    ownLines.join("") +
    inheritedText(
      sharedBy(job),
      own.map(([name]) => name),
    )
  );
}

function inheritedText(shared: Shared, ownNames: readonly string[]): string {
  const without = ownNames.join(" ");
  if (shared.lastText?.without !== without) {
    const overridden = new Set(ownNames.map((name) => name.toLowerCase()));
    const lines = [...shared.lines].filter(([key]) => !overridden.has(key));
    shared.lastText = { without, text: lines.map(([, line]) => line).join("") };
  }
  return shared.lastText.text;
}

/** The text of `.machine.ad`. */
export function printSlot(slot: ClassAd): string {
  if (slotLines.size > REMEMBERED_SLOT_LINES) slotLines.clear();
  const [own, inherited] = [slot.ownRecord(), slot.parent?.toRecord() ?? {}];
  const inheritedNames = Object.keys(inherited).filter((name) => !slot.hasOwn(name));
  return slotText(own, Object.keys(own)) + slotText(inherited, inheritedNames);
}

function slotText(record: AdRecord, names: readonly string[]): string {
  let text = "";
  for (const name of names) {
    const field = record[name];
    if (field === undefined) continue;
    let last = slotLines.get(name);
    if (!last || !isSameField(last.field, field)) {
      last = { field, line: lineOf(name, fromField(field)) };
      slotLines.set(name, last);
    }
    text += last.line;
  }
  return text;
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
