import { KunturError } from "./errors.ts";
import type { Jobs } from "./requests.ts";

/** Each `CLUSTER` or `CLUSTER.PROC` once. A number is a cluster, since 12.1 and 12.10 would be the same. */
export function idsOf(jobs: Jobs): string[] {
  const ids = [jobs].flat().flatMap((one) => {
    if (typeof one === "object" && Array.isArray(one?.clusters)) return one.clusters.map(({ cluster }) => `${cluster}`);
    return checked(one, typeof one === "string" ? /^\d{1,15}(\.\d{1,15})?$/ : /^\d{1,15}$/, "a job or a cluster");
  });
  return [...new Set(ids)];
}

export function jobPath(id: string): string {
  return `/jobs/${checked(id, /^\d{1,15}\.\d{1,15}$/, "a job")}`;
}

export function clusterPath(id: number | string): string {
  return `/clusters/${checked(id, /^\d{1,15}$/, "a cluster")}`;
}

export function clusterOf(id: string): number {
  return Number.parseInt(id, 10);
}

function checked(given: unknown, pattern: RegExp, what: string): string {
  if (pattern.test(String(given))) return String(given).split(".").map(Number).join(".");
  throw new KunturError({
    code: "bad-id",
    problem: `${JSON.stringify(given)} is not the id of ${what}`,
    cure: 'name a job by a string such as "12.0", and a cluster by a whole number',
  });
}
