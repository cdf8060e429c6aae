import { type ClassAd, printExpr, Real } from "../../languages/classad/index.ts";

const REMEMBERED_LINES = 10_000;

interface Inherited {
  /** The names that the last ad overrode. The next one nearly always overrides the same. */
  readonly without: ClassAd["shape"];
  /** The ancestors' names and values as they were. */
  readonly state: readonly unknown[];
  readonly text: string;
}

/** A cluster's jobs, and a slot's claims, inherit nearly everything. */
const inheritedByParent = new WeakMap<ClassAd, Inherited>();
/** A machine's slots agree on most things too, so each attribute's last line is kept. */
const lastLines = new Map<string, { readonly value: unknown; readonly line: string }>();

/** The text of `.job.ad` or `.machine.ad`. */
export function printAd(ad: ClassAd): string {
  if (lastLines.size > REMEMBERED_LINES) lastLines.clear();
  const own = linesOf(ad, ad.shape.names());
  const { parent } = ad;
  if (!parent) return own;
  let inherited = inheritedByParent.get(parent);
  if (inherited?.without !== ad.shape || !isStill(parent, inherited.state)) {
    const names = parent.names().filter((name) => !ad.hasOwn(name));
    inherited = { without: ad.shape, state: stateOf(parent), text: linesOf(parent, names) };
    inheritedByParent.set(parent, inherited);
  }
  return own + inherited.text;
}

function linesOf(ad: ClassAd, names: readonly string[]): string {
  const lines = names.map((name) => {
    const value = ad.findName(name);
    let last = lastLines.get(name);
    if (!last || !isSame(last.value, value)) {
      const expr = ad.get(name);
      last = { value, line: expr ? `${name} = ${printExpr(expr)}\n` : "" };
      lastLines.set(name, last);
    }
    return last.line;
  });
  return lines.join("");
}

function isSame(a: unknown, b: unknown): boolean {
  return a === b || (a instanceof Real && b instanceof Real && Object.is(a.value, b.value));
}

function stateOf({ shape, values, parent }: ClassAd): unknown[] {
  return [shape, ...values, ...(parent ? stateOf(parent) : [])];
}

function isStill(ad: ClassAd, state: readonly unknown[]): boolean {
  let at = 0;
  for (let layer: ClassAd | undefined = ad; layer; layer = layer.parent) {
    if (state[at++] !== layer.shape) return false;
    const { values } = layer;
    for (let slot = 0; slot < values.length; slot++) if (state[at++] !== values[slot]) return false;
  }
  return true;
}
