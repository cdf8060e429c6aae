import type { ClassAd } from "../../languages/classad/index.ts";
import type { Projection } from "./expressions.ts";
import { printAdText } from "./text.ts";

/** One way to print ads. It takes them a page at a time, so that a long answer is never held whole. */
export interface Listing {
  readonly projection: Projection;
  page(ads: readonly ClassAd[]): string;
  end(): string;
}

export type AdPages = AsyncIterable<readonly ClassAd[]> | Iterable<readonly ClassAd[]>;

export async function printListing(listing: Listing, pages: AdPages): Promise<void> {
  for await (const ads of pages) printAdText(listing.page(ads));
  printAdText(listing.end());
}

export async function gather(pages: AdPages): Promise<ClassAd[]> {
  const gathered: (readonly ClassAd[])[] = [];
  for await (const ads of pages) gathered.push(ads);
  return gathered.flat();
}
