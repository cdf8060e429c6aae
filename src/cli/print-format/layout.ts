import { type ClassAd, toNumber, type Value } from "../../languages/classad/index.ts";
import type { AdColumn } from "../listing/columns.ts";
import { type Projection, unionOf } from "../listing/expressions.ts";
import { converter, type Evaluation, Field, type Printed } from "../listing/fields.ts";
import type { Listing } from "../listing/listing.ts";
import { printable } from "../listing/text.ts";
import { compareKeys, naturalKeyOf } from "../status/order.ts";
import type { FormatColumn, PrintFormat } from "./parse.ts";

export interface Page {
  readonly evaluation: Evaluation;
  /** Undefined where lines may be of any length. */
  readonly screenWidth: number | undefined;
  /** Those of `-aaf`. */
  readonly addedColumns?: readonly AdColumn[];
}

interface Cell {
  /** Undefined where the value is missing. */
  readonly text: string | undefined;
  readonly isNumber: boolean;
}

const NUMERIC_CONVERSION = /%[-+ #\d.]*[lhL]*[diuxXofeEgGTY]/;

/** Prints the format's columns. Widths may grow from one page to the next, unless the ads have to be sorted first. */
export function formatListing(format: PrintFormat, { evaluation, screenWidth, addedColumns = [] }: Page): Listing {
  const { RECORDPREFIX, RECORDSUFFIX, FIELDPREFIX, FIELDSUFFIX } = format.separators;
  const columns = [
    ...format.columns.map((column) => new LaidOutColumn(column, sourceOf(column, evaluation), format)),
    ...addedColumns.map((added) => {
      const { heading, projection } = added;
      const column = { expression: heading, heading, hasPrefix: true, hasSuffix: true };
      return new LaidOutColumn(
        column,
        { projection, cell: (ad) => ({ text: printable(added.cell(ad)), isNumber: false }) },
        format,
      );
    }),
  ];
  const line = (texts: readonly string[]): string => {
    const fields = columns.map(({ column: { hasPrefix, hasSuffix } }, at) => {
      const [prefix, suffix] = [hasPrefix && at > 0, hasSuffix && at < columns.length - 1];
      return (prefix ? FIELDPREFIX : "") + texts[at] + (suffix ? FIELDSUFFIX : "");
    });
    const record = RECORDPREFIX + fields.join("");
    if (screenWidth === undefined) return record + RECORDSUFFIX;
    return record.replace(/.+/g, (part) => part.slice(0, screenWidth)) + RECORDSUFFIX;
  };
  let owesHeadings = format.hasHeadings && format.labelSeparator === undefined;
  const text = (ads: readonly ClassAd[]): string => {
    if (columns.length === 0) return "";
    const cells = columns.map((column) => column.texts(ads));
    const headings = owesHeadings ? line(columns.map((column) => column.heading)) : "";
    owesHeadings = false;
    return headings + ads.map((_ad, row) => line(cells.map((texts) => texts[row] ?? ""))).join("");
  };

  const keys = format.sortKeys.map(({ expression, descends }) => ({
    field: new Field(expression, evaluation),
    descends,
  }));
  const unsorted: (readonly ClassAd[])[] = [];
  return {
    projection: unionOf([
      ...columns.map(({ source }) => source.projection),
      ...keys.map(({ field }) => field.projection),
    ]),
    page(ads) {
      if (keys.length > 0) unsorted.push(ads);
      return keys.length > 0 || ads.length === 0 ? "" : text(ads);
    },
    end: () => text(sorted(unsorted.flat(), keys)),
  };
}

function sorted(ads: readonly ClassAd[], keys: readonly { field: Field; descends: boolean }[]): ClassAd[] {
  const keyOf = (value: Value): string | number | undefined =>
    typeof value === "string" ? naturalKeyOf(value) : toNumber(value);
  return ads
    .map((ad) => ({ ad, values: keys.map(({ field }) => keyOf(field.value(ad))) }))
    .sort((a, b) =>
      keys.reduce(
        (order, { descends }, at) => order || (descends ? -1 : 1) * compareKeys(a.values[at], b.values[at]),
        0,
      ),
    )
    .map(({ ad }) => ad);
}

interface Source {
  readonly projection: Projection;
  cell(ad: ClassAd): Cell;
}

function sourceOf({ expression, printAs, printf, filler, width }: FormatColumn, evaluation: Evaluation): Source {
  const field = new Field(expression, evaluation);
  // Each ad's value is worked out once, and the conversion reads it from here.
  let value: Value;
  const printed: Printed = {
    value: () => value,
    definition: (ad) => (printAs ? undefined : field.definition(ad)),
    raw: (ad) => printable(field.raw(ad)),
  };
  const wanted = printf ?? printAs?.printf ?? "%v";
  const [convert, convertText] = [converter(wanted, printed), converter("%v", printed)];
  const isNumeric = NUMERIC_CONVERSION.test(wanted);
  return {
    projection: unionOf([field.projection, printAs?.reads ?? []]),
    cell(ad) {
      value = printAs ? printAs.render(field.value(ad), ad, width) : field.value(ad);
      if (typeof value === "string") value = printable(value);
      if (value === undefined && (printAs || filler)) return { text: undefined, isNumber: false };
      // A function that gives text has done the conversion's work.
      const text = printAs && isNumeric && typeof value === "string" ? convertText(ad) : convert(ad);
      return { text, isNumber: toNumber(value) !== undefined };
    },
  };
}

class LaidOutColumn {
  private width: number;
  private readonly widens: boolean;
  private readonly label: string;

  constructor(
    readonly column: FormatColumn,
    readonly source: Source,
    { labelSeparator }: PrintFormat,
  ) {
    const { width, heading, excess } = column;
    const isLabelled = labelSeparator !== undefined;
    this.label = isLabelled ? heading + labelSeparator : "";
    this.width = Math.abs(width ?? (isLabelled ? 0 : heading.length));
    this.widens = !isLabelled && (excess === "widens" || width === undefined);
  }

  /** Ask for this after `texts`, so that it fits them. */
  get heading(): string {
    return this.column.heading.padEnd(this.width);
  }

  texts(ads: readonly ClassAd[]): string[] {
    const cells = ads.map((ad) => this.source.cell(ad));
    if (this.widens) for (const { text = "" } of cells) this.width = Math.max(this.width, text.length);
    return cells.map((cell) => this.label + this.fitted(cell));
  }

  private fitted({ text, isNumber }: Cell): string {
    const { width: given = -1, excess, align, printf, printAs } = this.column;
    const whole = text ?? this.filling();
    // A number without its last digits would be another number.
    const isCut = this.width > 0 && (excess === "is cut" || (excess === undefined && !isNumber));
    const shown = isCut ? whole.slice(0, this.width) : whole;
    const isFigure = isNumber && NUMERIC_CONVERSION.test(printf ?? printAs?.printf ?? "");
    const isRight = align ? align === "RIGHT" : given > 0 || isFigure;
    return isRight ? shown.padStart(this.width) : shown.padEnd(this.width);
  }

  private filling(): string {
    const { filler = "" } = this.column;
    const mark = filler.charAt(0);
    if (filler.length < 2 || this.width < 3) return mark;
    return mark === "?" ? `[${mark.repeat(this.width - 2)}]` : mark.repeat(this.width);
  }
}
