import { UserError } from "../../base/errors.ts";
import { type AdRecord, ClassAd, type Environment, printValue } from "../../languages/classad/index.ts";
import { applyTransform, parseTransform } from "../../languages/transform/index.ts";
import { attributesBehindCharge } from "../accounting/charged-name.ts";
import { isVouchedFor } from "./admission.ts";
import type { Hold } from "./outcome.ts";

/** These come from users, and the manager cannot pause within one. */
const MOST_TRANSFORMS = 4;
const MOST_LINES = 8;
const LINE_SEPARATOR = "\x1e";

export interface LargerRequest {
  readonly set: AdRecord;
  /** Such as `RequestMemory = 2048`. */
  readonly summary: string;
}

export function evictionTransformsOf(job: ClassAd): string[] {
  return job.string("TransformOnEvict")?.match(/[^\s,]+/g) ?? [];
}

/**
 * `retry_request_memory` and its kin are transforms in the job's ad. The first that changes a request spares the job
 * its hold. Throws if one is faulty.
 */
export function requestAfter(hold: Hold, job: ClassAd, env: Environment): LargerRequest | undefined {
  const evicted = ClassAd.fromRecord(
    { VacateReason: hold.reason, VacateReasonCode: hold.code, VacateReasonSubCode: hold.subcode },
    job,
  );
  const decidesCharge = attributesBehindCharge(job);
  const isFixed = (name: string): boolean => isVouchedFor(name) || decidesCharge(name);
  for (const name of evictionTransformsOf(job).slice(0, MOST_TRANSFORMS)) {
    const file = `TransformBody_${name}`;
    const text = job.string(file)?.replaceAll(LINE_SEPARATOR, "\n") ?? "";
    if (text.split("\n").length > MOST_LINES || /\$\w*\(/.test(text))
      throw new UserError({ code: "bad-transform", problem: `${file} has macros, or more than ${MOST_LINES} lines` });
    const ad = new ClassAd(evicted);
    applyTransform(parseTransform({ file, text }), ad, { env, isFixed });
    const set = ad.ownRecord();
    const changed = Object.keys(set).filter((key) => {
      const amount = /^request/i.test(key) ? ad.number(key, undefined, env) : undefined;
      return amount !== undefined && amount !== job.number(key, undefined, env);
    });
    const summary = changed.map((key) => `${key} = ${printValue(ad.evaluate(key, undefined, env))}`).join(", ");
    if (summary) return { set: { ...evicted.ownRecord(), ...set }, summary };
  }
  return undefined;
}
