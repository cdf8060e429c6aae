import { type ClassAd, printValue } from "../../languages/classad/index.ts";
import { type Projection, unionOf } from "./expressions.ts";
import type { Listing } from "./listing.ts";
import { type Column, Table } from "./table.ts";
import { shortDate } from "./text.ts";

export interface AdColumn extends Column<ClassAd> {
  /** The attributes that its cells read. */
  readonly projection: Projection;
}

type Layout = Pick<AdColumn, "width" | "align" | "yields">;

/** Any value, with strings unquoted. */
export function valueColumn(heading: string, attribute: string, layout?: Layout): AdColumn {
  const cell = (ad: ClassAd): string => {
    const value = ad.evaluate(attribute);
    return typeof value === "string" ? value : printValue(value);
  };
  return { heading, projection: [attribute], cell, ...layout };
}

/** Aligned to the right, and blank where the attribute is not a number. */
export function numberColumn(
  heading: string,
  attribute: string,
  show: (number: number) => string = (number) => String(Math.trunc(number)),
): AdColumn {
  const cell = (ad: ClassAd): string => {
    const number = ad.number(attribute);
    return number === undefined ? "" : show(number);
  };
  return { heading, projection: [attribute], align: "right", cell };
}

export function dateColumn(heading: string, attribute: string): AdColumn {
  return { ...numberColumn(heading, attribute, (seconds) => (seconds > 0 ? shortDate(seconds) : "")), width: 11 };
}

export interface TableStyle {
  readonly screenWidth: number | undefined;
  /** `condor_status` leaves a line below the heading, and prints no heading over an empty table. */
  readonly heading: "always" | "spaced";
}

export function tableListing(columns: readonly AdColumn[], style: TableStyle): Listing {
  const table = new Table(columns, style.screenWidth);
  let hasBegun = false;
  return {
    projection: unionOf(columns.map((column) => column.projection)),
    page(ads) {
      const lines = table.lines(ads).join("");
      if (hasBegun || ads.length === 0) return lines;
      hasBegun = true;
      return table.heading() + (style.heading === "spaced" ? "\n" : "") + lines;
    },
    end: () => (hasBegun || style.heading === "spaced" ? "" : table.heading()),
  };
}
