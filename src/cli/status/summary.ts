import { getOrAdd } from "../../base/collections.ts";
import { type ClassAd, SYSTEM_ENVIRONMENT } from "../../languages/classad/index.ts";
import type { AdColumn } from "../listing/columns.ts";
import { type Column, Table } from "../listing/table.ts";
import { duration } from "../listing/text.ts";
import { compareNaturally } from "./order.ts";

export interface Measure {
  readonly heading: string;
  of(ads: readonly ClassAd[]): number | string;
}

/** The table of totals below a listing. */
export interface Summary {
  /** The attributes that it reads. */
  readonly projection: readonly string[];
  /** Names the line that an ad is counted in. Without it, there is only the line for all. */
  readonly lineOf?: (ad: ClassAd) => string | undefined;
  readonly measures: readonly Measure[];
}

type Line = readonly [name: string, ads: readonly ClassAd[]];

const NAME_WIDTH = 14;

export function sumOf(ads: readonly ClassAd[], attribute: string): number {
  return ads.reduce((sum, ad) => sum + (ad.number(attribute) ?? 0), 0);
}

export function sumMeasure(heading: string, attribute = heading.trim()): Measure {
  return { heading, of: (ads) => sumOf(ads, attribute) };
}

export function summaryText({ lineOf, measures }: Summary, ads: readonly ClassAd[]): string {
  if (ads.length === 0) return "";
  const groups = new Map<string, ClassAd[]>();
  if (lineOf) for (const ad of ads) getOrAdd(groups, lineOf(ad) ?? "undefined", () => []).push(ad);
  const columns: Column<Line>[] = [
    { heading: "", width: NAME_WIDTH, align: "right", cell: ([name]) => name },
    ...measures.map(
      (measure): Column<Line> => ({
        heading: measure.heading,
        align: "right",
        cell: ([, members]) => String(measure.of(members)),
      }),
    ),
  ];
  const table = new Table(columns);
  const lines = table.lines([...[...groups].sort(([a], [b]) => compareNaturally(a, b)), ["Total", ads]]);
  const total = lines.pop();
  return `\n${table.heading()}\n${lines.join("")}\n${total}`;
}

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
