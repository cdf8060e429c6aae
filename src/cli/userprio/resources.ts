import { type ClassAd, printValue } from "../../languages/classad/index.ts";
import { gather } from "../listing/listing.ts";
import { Table } from "../listing/table.ts";
import { duration, shortDate } from "../listing/text.ts";
import type { Session } from "../session.ts";
import { nameOf } from "./columns.ts";

/** The slots that are claimed for a submitter, and since when. */
export async function resourceList(submitter: string, session: Session): Promise<string> {
  const nowSeconds = session.environment.nowSeconds();
  const constraint = `(AccountingGroup ?: RemoteUser) =?= ${printValue(submitter)}`;
  const projection = ["Name", "EnteredCurrentState"];
  const slots = await gather(session.poolAds({ type: "Machine", constraint, projection }));
  const startOf = (slot: ClassAd): number => slot.number("EnteredCurrentState") ?? nowSeconds;
  const table = new Table<ClassAd>([
    { heading: "Resource Name", width: 31, cell: nameOf },
    { heading: " Start Time", width: 12, cell: (slot) => shortDate(startOf(slot)) },
    { heading: "  Match Time", align: "right", cell: (slot) => duration(nowSeconds - startOf(slot)) },
  ]);
  const lines = table.lines(slots);
  return [table.heading(), table.rule(), ...lines, table.rule(), `Number of Resources Used: ${slots.length}\n`].join(
    "",
  );
}
