import { type ClassAd, referencesOf } from "../languages/classad/index.ts";

export interface Closure {
  /** In lower case, whether or not the ad has them. */
  readonly names: Set<string>;
  /** The values can change with time alone. */
  readonly volatile: boolean;
  /** Something, such as `eval()`, may read attributes that cannot be named in advance. */
  readonly opaque: boolean;
}

/** The attributes of an ad that evaluating the `roots`, given in lower case, can read. */
export function closureOf(ad: ClassAd, roots: Iterable<string>): Closure {
  const names = new Set(roots);
  let volatile = false;
  let opaque = false;
  for (const name of names) {
    const expr = ad.get(name);
    if (!expr || expr.kind === "literal") continue;
    const references = referencesOf(expr);
    for (const reference of references.my) names.add(reference);
    for (const reference of references.bare) names.add(reference);
    volatile ||= references.volatile;
    opaque ||= references.opaque;
  }
  return { names, volatile, opaque };
}
