import { type ClassAd, referencesOf } from "../../languages/classad/index.ts";
import { closureOf } from "../closure.ts";

/** Amounts of the three resources that every slot has. Comparing them rules most slots out, and evaluates nothing. */
export interface Size {
  readonly cpus: number;
  readonly memory: number;
  readonly disk: number;
}

/** The least that a job asks of any slot. A request that can depend on the slot, or on the time, counts as none. */
export function leastNeedOf(job: ClassAd): Size {
  const request = (name: string): number => (isSettled(job, name) && job.number(name)) || 0;
  return { cpus: request("requestcpus"), memory: request("requestmemory"), disk: request("requestdisk") };
}

function isSettled(job: ClassAd, attribute: string): boolean {
  if (job.get(attribute)?.kind === "literal") return true;
  const { names, volatile, opaque } = closureOf(job, [attribute]);
  const staysHome = (name: string): boolean => {
    const expr = job.get(name);
    return expr !== undefined && referencesOf(expr).target.length === 0;
  };
  return !volatile && !opaque && [...names].every(staysHome);
}
