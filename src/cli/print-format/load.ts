import { existsSync } from "node:fs";
import { describeError, UserError } from "../../base/errors.ts";
import { printError } from "../../client/command.ts";
import { readText } from "../listing/ad-files.ts";
import type { Listing } from "../listing/listing.ts";
import { formatListing, type Page } from "./layout.ts";
import { type PrintFormat, parsePrintFormat } from "./parse.ts";

/** It carries its own layout, so that a command loads this folder only when it has a print format. */
export interface LoadedFormat extends PrintFormat {
  listing(page: Page): Listing;
  /** Undefined for the standard summary. */
  summaryListing(page: Page): Listing | undefined;
}

export function loadPrintFormat(file: string): LoadedFormat {
  const format = parsePrintFormat(readText(file), file);
  for (const warning of format.warnings) printError(`WARNING: ${describeError(warning)}\n`);
  const summary = { ...format, columns: format.summaryColumns, sortKeys: [] };
  return {
    ...format,
    listing: (page) => formatListing(format, page),
    summaryListing: (page) =>
      summary.columns.length > 0 ? formatListing(summary, { ...page, addedColumns: [] }) : undefined,
  };
}

/** A site's file must not keep users from their jobs. It may also name one in each user's home, which few have. */
export function loadDefaultFormat(file: string, knob: string): LoadedFormat | undefined {
  try {
    return existsSync(file) ? loadPrintFormat(file) : undefined;
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    printError(`WARNING: ${knob} is ignored: ${error.message}\n`);
    return undefined;
  }
}
