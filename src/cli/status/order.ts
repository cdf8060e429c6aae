import { type ClassAd, type Environment, evaluate, toNumber } from "../../languages/classad/index.ts";
import { type Projection, parseGiven, projectionOf, unionOf } from "../listing/expressions.ts";
import type { StatusArguments } from "./options.ts";

export interface Sorting {
  readonly projection: Projection;
  /** As in HTCondor, an ad for which a key of `-sort` is undefined is not listed. */
  readonly constraints: readonly string[];
  sort(ads: readonly ClassAd[]): ClassAd[];
}

type Key = number | string | undefined;

const DEFAULT_KEYS = ["Machine", "Name"];
const MAX_DIGITS = 20;

/** Undefined for `-sort no`. */
export function orderOf(args: StatusArguments, environment: Environment): Sorting | undefined {
  const chosen = args.values("sort");
  if (chosen.some((text) => /^(no|none|false)$/i.test(text))) return undefined;
  const exprs = [...chosen, ...DEFAULT_KEYS].map((text) => parseGiven(text, "the key to sort by"));
  const textKeyOf = args.all("natural").at(-1)?.modifiers === "off" ? plainKeyOf : naturalKeyOf;
  const keysOf = (ad: ClassAd): Key[] =>
    exprs.map((expr) => {
      const value = evaluate(expr, ad, undefined, environment);
      return typeof value === "string" ? textKeyOf(value) : toNumber(value);
    });
  return {
    projection: unionOf(exprs.map(projectionOf)),
    constraints: chosen.map((text) => `(${text}) =!= undefined`),
    sort: (ads) =>
      ads
        .map((ad) => ({ ad, keys: keysOf(ad) }))
        .sort((a, b) => a.keys.reduce<number>((order, key, index) => order || compareKeys(key, b.keys[index]), 0))
        .map(({ ad }) => ad),
  };
}

export function compareNaturally(a: string, b: string): number {
  return compareKeys(naturalKeyOf(a), naturalKeyOf(b));
}

function plainKeyOf(text: string): string {
  return text.toLowerCase();
}

/** Pads numbers to one length, so that `slot2` comes before `slot10`. */
export function naturalKeyOf(text: string): string {
  return plainKeyOf(text).replace(/\d+/g, (digits) => digits.padStart(MAX_DIGITS, "0"));
}

/** Numbers come first, then strings, then everything else. */
export function compareKeys(a: Key, b: Key): number {
  if (a === b) return 0;
  if (a === undefined || b === undefined) return a === undefined ? 1 : -1;
  if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
  return a < b ? -1 : 1;
}
