import { type AdFormat, adWriter, ClassAd } from "../../languages/classad/index.ts";
import type { Projection } from "./expressions.ts";
import type { Listing } from "./listing.ts";

export type WholeAdFormat = AdFormat | "jsonl";

export function wholeAdsListing(format: WholeAdFormat, attributes: Projection, printsEmptyList: boolean): Listing {
  // The pool also sends the attributes that the chosen ones refer to.
  const trimmed = (ad: ClassAd): ClassAd => (attributes ? ClassAd.fromRecord(ad.toRecord(attributes)) : ad);
  if (format === "jsonl") {
    return { projection: attributes, page: (ads) => ads.map((ad) => jsonLine(trimmed(ad))).join(""), end: () => "" };
  }
  const writer = adWriter(format);
  let hasBegun = false;
  return {
    projection: attributes,
    page(ads) {
      const opening = hasBegun || ads.length === 0 ? "" : writer.begin;
      hasBegun ||= ads.length > 0;
      return opening + ads.map((ad) => writer.ad(trimmed(ad))).join("");
    },
    end() {
      if (hasBegun) return writer.end;
      return format === "xml" || printsEmptyList ? writer.begin + writer.end : "";
    },
  };
}

/** JSON escapes the line breaks within strings, so all the others are layout. */
function jsonLine(ad: ClassAd): string {
  const indented = adWriter("json").ad(ad);
  return `${indented.replace(/\n */g, "")}\n`;
}
