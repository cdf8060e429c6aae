import { printable } from "./text.ts";

export interface Column<Row> {
  /** Starts at the column's left edge, so it brings its own leading spaces. */
  readonly heading: string;
  /** The least width; by default the heading's. A column grows to hold its cells. */
  readonly width?: number;
  readonly align?: "right";
  /** What gives way where the screen is too narrow: the cells' text, or only the column's spare width. */
  readonly yields?: "text" | "padding";
  cell(row: Row): string;
}

/** Lays rows out for people to read. Widths are taken from the rows so far, and may grow from one page to the next. */
export class Table<Row> {
  private readonly widths: number[];

  constructor(
    private readonly columns: readonly Column<Row>[],
    /** Undefined where lines may be of any length. */
    private readonly screenWidth?: number,
  ) {
    this.widths = columns.map(({ heading, width = 0, yields }) =>
      yields === "padding" && screenWidth !== undefined ? heading.length : Math.max(width, heading.length),
    );
  }

  /** Ask for this after `lines`, so that it fits them. */
  heading(titles = this.columns.map(({ heading }) => heading)): string {
    const widths = this.fittedWidths();
    const cells = titles.map((title, index) => printable(title).padEnd(widths[index] ?? 0));
    return `${cells.join(" ").trimEnd()}\n`;
  }

  rule(): string {
    return this.heading(this.fittedWidths().map((width) => "-".repeat(width)));
  }

  lines(rows: readonly Row[]): string[] {
    const cellRows = rows.map((row) => this.columns.map((column) => printable(column.cell(row))));
    widen(this.widths, cellRows);
    const widths = this.fittedWidths();
    return cellRows.map((cells) => this.line(cells, widths));
  }

  private fittedWidths(): number[] {
    const lineWidth = this.widths.reduce((sum, width) => sum + width + 1, -1);
    const excess = Math.max(0, lineWidth - (this.screenWidth ?? lineWidth));
    return this.columns.map(({ heading, yields }, index) => {
      const width = this.widths[index] ?? 0;
      return yields === "text" ? Math.max(heading.length, width - excess) : width;
    });
  }

  private line(cells: readonly string[], widths: readonly number[]): string {
    const last = cells.length - 1;
    const padded = cells.map((cell, index) => {
      const width = widths[index] ?? 0;
      const text = cell.slice(0, width);
      if (this.columns[index]?.align === "right") return text.padStart(width);
      return index === last ? text : text.padEnd(width);
    });
    return `${padded.join(" ").trimEnd()}\n`;
  }
}

/** A whole table at once. */
export function tableText<Row>(columns: readonly Column<Row>[], rows: readonly Row[], screenWidth?: number): string {
  const table = new Table(columns, screenWidth);
  const lines = table.lines(rows);
  return table.heading() + lines.join("");
}

/** Makes each column wide enough for these rows' cells. */
export function widen(widths: number[], rows: readonly (readonly string[])[]): void {
  for (const cells of rows) {
    cells.forEach((cell, index) => {
      widths[index] = Math.max(widths[index] ?? 0, cell.length);
    });
  }
}
