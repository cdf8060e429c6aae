import type { Session } from "../../client/connection.ts";
import { type ClassAd, printValue } from "../../languages/classad/index.ts";
import { gather } from "../listing/listing.ts";
import { duration, printable, shortDate } from "../listing/text.ts";
import { nameOf } from "./columns.ts";

const HEADING = `Resource Name                    Start Time   Match Time
-------------                    ----------   ----------
`;
const RULE = "-------------                   ------------  ------------\n";

/** The slots that are claimed for a submitter, and since when. */
export async function resourceList(submitter: string, session: Session): Promise<string> {
  const nowSeconds = session.environment.nowSeconds();
  const constraint = `(AccountingGroup ?: RemoteUser) =?= ${printValue(submitter)}`;
  const projection = ["Name", "EnteredCurrentState"];
  const slots = await gather(session.poolAds({ type: "Machine", constraint, projection }));
  const startOf = (slot: ClassAd): number => slot.number("EnteredCurrentState") ?? nowSeconds;
  const lines = slots.map((slot) => {
    const start = startOf(slot);
    return `${printable(nameOf(slot)).padEnd(31)} ${shortDate(start)} ${duration(nowSeconds - start)}\n`;
  });
  return `${HEADING}${lines.join("")}${RULE}Number of Resources Used: ${slots.length}\n`;
}
