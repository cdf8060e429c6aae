import type { Report } from "../../simulation/scenario/report.ts";
import { type Column, Table } from "../listing/table.ts";
import { printable } from "../listing/text.ts";
import { describeRun, detailSheets, poolSheet, type Sheet } from "./sheets.ts";

export function reportText(report: Report): string {
  const heading = `${printable(report.title)}\n${describeRun(report)}\n`;
  return [heading, ...[poolSheet(report), ...detailSheets(report)].map(sheetText)].join("\n");
}

/** The headings go in as a row, so that they are aligned as their figures are. */
function sheetText({ headings, nameColumns, rows }: Sheet): string {
  const columns = headings.map(
    (_, index): Column<readonly string[]> => ({
      heading: "",
      align: index < nameColumns ? undefined : "right",
      cell: (row) => `${index > 0 ? " " : ""}${row[index]}`,
    }),
  );
  return new Table(columns).lines([headings, ...rows]).join("");
}
