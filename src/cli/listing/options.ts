import { fstatSync } from "node:fs";
import { type Arguments, type GivenOption, usageError } from "../../client/arguments.ts";
import type { Option } from "../../client/command.ts";
import { adFormatOf } from "./ad-files.ts";
import { automaticColumns, chosenFieldsListing } from "./chosen-fields.ts";
import type { AdColumn } from "./columns.ts";
import type { Evaluation } from "./fields.ts";
import type { Listing } from "./listing.ts";
import { type WholeAdFormat, wholeAdsListing } from "./whole-ads.ts";

const NULL_DEVICE = 0x103;

/** The forms of output that `condor_q`, `condor_status` and `condor_history` share. */
export const LISTING_OPTIONS = {
  autoformat: {
    help: "Print these attributes or expressions, one line per ad",
    rest: "EXPR",
    modifiers: "jlhVrTY,tng",
    shortest: 5,
    aliases: { af: 2 },
  },
  aaf: { help: "Add these attributes or expressions to the table", rest: "EXPR", modifiers: "VrTY" },
  format: { help: "Print EXPR by a printf format; may be repeated", values: ["FORMAT", "EXPR"], shortest: 1 },
  long: { help: "Print whole ads; FORM is long, new, json or xml", modifiers: "FORM", shortest: 1 },
  json: { help: "Print whole ads as a JSON list", shortest: 2 },
  jsonl: { help: "Print whole ads as JSON, one per line" },
  xml: { help: "Print whole ads as XML", shortest: 1 },
  attributes: { help: "Keep only these attributes in whole ads", values: ["NAME,..."], shortest: 2 },
  wide: { help: "Do not cut text to fit the terminal, or fit it to WIDTH", modifiers: "WIDTH", shortest: 1 },
  "print-format": { help: "choose columns with -af:h, -aaf or -format", shortest: 2, unsupported: true },
} as const satisfies Record<string, Option>;

export const LISTING_DETAILS = `The modifiers of -autoformat: j starts each line with the job's id, l labels each value, h prints headings,
V quotes strings, r prints expressions unevaluated, T prints seconds as a duration and Y as a date.
Values are separated by a space; "," adds a comma, t makes it a tab, n adds a line break, and g drops the
space and leaves a blank line before each ad.

-format takes one conversion of printf, or %v (any value), %V (strings quoted), %r (unevaluated), %T or %Y.`;

/** Where HTCondor's commands differ from each other. */
interface Habits {
  /** `-json` of no ads prints an empty list, and not nothing. */
  readonly printsEmptyList?: boolean;
  /** The ads are not jobs, so `-af:j` adds no id. */
  readonly ignoresJobIds?: boolean;
}

/** The form that the user chose in place of the command's table, if any. */
export function scriptListingOf(
  args: Arguments,
  evaluation: Evaluation,
  { printsEmptyList = false, ignoresJobIds = false }: Habits = {},
): Listing | undefined {
  const fieldOptions = args.given
    .filter(({ name }) => name === "autoformat" || name === "format")
    .map((option) => (ignoresJobIds ? { ...option, modifiers: option.modifiers.replaceAll("j", "") } : option));
  const fields = fieldOptions.length > 0 ? chosenFieldsListing(fieldOptions, evaluation) : undefined;
  const format = wholeAdFormatOf(args.given);
  if (!format) return fields;
  const named = args.all("attributes").flatMap(({ values }) => values.join().match(/[^\s,]+/g) ?? []);
  return wholeAdsListing(format, named.length > 0 ? named : fields?.projection, printsEmptyList);
}

/** The columns that `-aaf` adds to a table. */
export function addedColumnsOf(args: Arguments, evaluation: Evaluation): AdColumn[] {
  return args.all("aaf").flatMap((option) => automaticColumns(option, evaluation));
}

/** How long a table's lines may be. Only a terminal or `-wide:WIDTH` sets a limit. */
export function screenWidthOf(args: Arguments): number | undefined {
  const width = args.all("wide").at(-1)?.modifiers;
  if (width === undefined) return terminalWidth();
  if (!/^\d*$/.test(width)) throw usageError(`-wide takes a number of columns after the colon, not "${width}"`);
  return Number(width) > 0 ? Number(width) - 1 : undefined;
}

function terminalWidth(): number | undefined {
  // To touch process.stdout loads Node's streams, which a pipe or /dev/null has no need of.
  const output = fstatSync(1);
  const columns = output.isCharacterDevice() && output.rdev !== NULL_DEVICE ? process.stdout.columns : 0;
  return columns > 0 ? columns - 1 : undefined;
}

/** A plain `-long` does not undo `-json`, whichever comes first. */
function wholeAdFormatOf(given: readonly GivenOption[]): WholeAdFormat | undefined {
  let chosen: WholeAdFormat | undefined;
  for (const option of given) {
    if (option.name === "json" || option.name === "jsonl" || option.name === "xml") chosen = option.name;
    if (option.name !== "long") continue;
    const format = adFormatOf(option);
    chosen = format === "auto" ? (chosen ?? "long") : format;
  }
  return chosen;
}
