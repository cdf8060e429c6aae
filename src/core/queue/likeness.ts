import { closureOf } from "../closure.ts";
import type { Job } from "./job.ts";

/**
 * For going through one cluster's jobs. The test is true of a job that takes these attributes, and all that they refer
 * to, from the template, as did the job before it. What was worked out for that one then holds for this one too.
 */
export function alikeIn(attributes: readonly string[]): (job: Job) => boolean {
  let previous: Job | undefined;
  let inheritsAll: boolean | undefined;
  return (job) => {
    const isShapedAlike = previous !== undefined && job.ad.hasNamesOf(previous.ad);
    previous = job;
    inheritsAll = isShapedAlike ? (inheritsAll ?? inherits(job, attributes)) : undefined;
    return inheritsAll === true;
  };
}

function inherits({ ad }: Job, attributes: readonly string[]): boolean {
  const roots = attributes.map((name) => name.toLowerCase());
  const { names, opaque, volatile } = closureOf(ad, roots);
  return !opaque && !volatile && ![...names].some((name) => ad.hasOwn(name));
}
