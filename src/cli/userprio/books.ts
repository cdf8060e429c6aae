import { UserError } from "../../base/errors.ts";
import type { Session } from "../../client/session.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { readAdFile } from "../listing/ad-files.ts";
import { gather } from "../listing/listing.ts";
import type { UserprioArguments } from "./options.ts";

/** The `Accounting` ads of every negotiator, or of the one named. */
export async function booksOf(args: UserprioArguments, session: Session): Promise<ClassAd[]> {
  const file = args.all("inputfile").at(-1);
  const ads = file ? readAdFile(file) : await gather(session.poolAds({ type: "Accounting" }));
  const wanted = args.value("name");
  const chosen = ads.filter((ad) => wanted === undefined || isCalled(negotiatorOf(ad), wanted));
  if (chosen.length > 0 || (file && wanted === undefined)) return chosen;
  const names = [...new Set(ads.map(negotiatorOf))].join(", ");
  throw new UserError({
    code: "no-such-negotiator",
    problem: `Can't locate negotiator ${wanted ?? "in this pool"}`,
    cure: names ? `name one of: ${names}` : "add NEGOTIATOR to DAEMON_LIST, or start it with condor_on -negotiator",
  });
}

export function negotiatorOf(ad: ClassAd): string {
  return ad.string("NegotiatorName") ?? "";
}

/** A negotiator answers to its name, and to the part before the `@`. */
function isCalled(name: string, wanted: string): boolean {
  return [name, name.split("@")[0]].some((spelling) => spelling?.toLowerCase() === wanted.toLowerCase());
}
