import { type Complaint, UserError } from "../../base/errors.ts";
import type { Connection } from "../../client/pool.ts";
import { printValue } from "../../languages/classad/index.ts";
import type { Drafts } from "../../languages/submit/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { PoolRequest } from "../../protocol/requests.ts";
import { SHARED_IN_PLACE } from "../../transfer/overwrites.ts";

/** Leaves out the warning about jobs that run in place, if the pool has machines and none shares the jobs' file system. */
export async function warningsThatApply(
  { warnings, clusters }: Drafts,
  connect: () => Promise<Connection<PoolRequest>>,
): Promise<Complaint[]> {
  const others = warnings.filter(({ code }) => code !== SHARED_IN_PLACE);
  const domain =
    others.length < warnings.length && clusters.map(({ template }) => template.FileSystemDomain).find(Boolean);
  if (typeof domain !== "string") return warnings;
  try {
    const manager = await connect();
    const query = { kind: "queryAds" as const, type: "Machine" as const, projection: ["Name"], limit: 1 };
    const anyMeets = async (constraint: string): Promise<boolean> => {
      for await (const { rows } of pagesOf((paging) => manager.call({ ...query, constraint, ...paging }), 1))
        if (rows.length > 0) return true;
      return false;
    };
    return (await anyMeets(`FileSystemDomain == ${printValue(domain)}`)) || !(await anyMeets("true"))
      ? warnings
      : others;
  } catch (error) {
    if (error instanceof UserError) return warnings;
    throw error;
  }
}
