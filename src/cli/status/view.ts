import { type ClassAd, SYSTEM_ENVIRONMENT } from "../../languages/classad/index.ts";
import type { AdColumn } from "../listing/columns.ts";
import { duration } from "../listing/text.ts";
import type { Summary } from "./summary.ts";

/** Which ads `condor_status` asks for, and the table that it makes of them. */
export interface View {
  /** Every type if absent. */
  readonly type?: string;
  readonly constraint?: string;
  readonly columns: readonly AdColumn[];
  readonly summary?: Summary;
}

/** The time since a moment that the ad records, by the clock of the daemon that sent it if the ad has that too. */
export function elapsedColumn(heading: string, attribute: string): AdColumn {
  const cell = (ad: ClassAd): string => {
    const since = ad.number(attribute);
    return since ? duration((ad.number("MyCurrentTime") ?? SYSTEM_ENVIRONMENT.nowSeconds()) - since).trimStart() : "-";
  };
  return { heading, align: "right", projection: [attribute, "MyCurrentTime"], cell };
}
