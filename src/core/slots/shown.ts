import type { AdRecord, ClassAd, Field } from "../../languages/classad/index.ts";

export interface Difference {
  /** The attributes that came, went or changed. */
  readonly names: readonly string[];
  /** One came or went, or an expression changed. Plain values refer to nothing, so a change to one does not count. */
  readonly altersReferences: boolean;
}

/** Replaces what one record has put into an ad with another record. */
export function replaceShown(ad: ClassAd, before: AdRecord, after: AdRecord): Difference {
  const names: string[] = [];
  let altersReferences = false;
  for (const name in before) {
    if (Object.hasOwn(after, name)) continue;
    ad.delete(name);
    names.push(name);
    altersReferences = true;
  }
  for (const name in after) {
    const [earlier, field] = [before[name], after[name]];
    if (earlier === field || (typeof earlier === "object" && typeof field === "object" && earlier.expr === field.expr))
      continue;
    names.push(name);
    altersReferences ||= !isPlain(earlier) || !isPlain(field);
  }
  if (names.length > 0) ad.assign(after);
  return { names, altersReferences };
}

function isPlain(field: Field | undefined): boolean {
  return typeof field === "object" ? /^[\d.]+$/.test(field.expr) : field !== undefined;
}
