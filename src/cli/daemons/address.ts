import type { Session } from "../../client/connection.ts";
import { gather } from "../listing/listing.ts";

/** `HOST:PORT` of an address such as `<HOST:PORT?alias=NAME>`. */
export function endpointOf(address: string): string {
  return address.replace(/^<|[?>].*/g, "");
}

/** The name in the first ad of this type that has the address. Machines behind NAT may differ only in their aliases. */
export async function nameAt(address: string, type: string, session: Session): Promise<string | undefined> {
  const aliasOf = (sinful: string): string | undefined => /[?&]alias=([^&>]*)/.exec(sinful)?.[1];
  const ads = await gather(session.poolAds({ type, projection: ["Name", "MyAddress"] }));
  const there = ads.filter((ad) => endpointOf(ad.string("MyAddress") ?? "") === endpointOf(address));
  return (there.find((ad) => aliasOf(ad.string("MyAddress") ?? "") === aliasOf(address)) ?? there[0])?.string("Name");
}
