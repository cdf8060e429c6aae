import { fstatSync } from "node:fs";
import { type Arguments, type GivenOption, type Option, usageError } from "../../client/command.ts";
import { type AdFormat, adWriter, ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import type { LoadedFormat } from "../print-format/load.ts";
import { adFormatOf } from "./ad-files.ts";
import type { AdColumn } from "./columns.ts";
import { type Projection, unionOf } from "./expressions.ts";
import { type Evaluation, Field, formatter } from "./fields.ts";
import { alignedJobIdOf, JOB_ID_ATTRIBUTES, jobIdOf } from "./job-id.ts";
import type { Listing } from "./listing.ts";
import { widen } from "./table.ts";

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

/** For the commands that do take print formats. It replaces the row above. */
export const PRINT_FORMAT_OPTION = {
  "print-format": {
    help: "Print the table that FILE describes; ! ignores the site's own",
    values: ["FILE"],
    shortest: 2,
  },
} as const satisfies Record<string, Option>;

const SCRIPT_OPTIONS = ["autoformat", "format", "long", "json", "jsonl", "xml"];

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

/** That of `-print-format`, or else the one that `knob` names, which never changes what a script gets. */
export async function printFormatOf(args: Arguments, config: Config, knob?: string): Promise<LoadedFormat | undefined> {
  const named = args.value("print-format");
  if (named !== undefined)
    return named === "!" ? undefined : (await import("../print-format/load.ts")).loadPrintFormat(named);
  const file = knob && !SCRIPT_OPTIONS.some((name) => args.has(name)) ? config.get(knob) : undefined;
  return knob && file ? (await import("../print-format/load.ts")).loadDefaultFormat(file, knob) : undefined;
}

export function refuseAggregates(format: LoadedFormat | undefined): void {
  if (format?.isUnique || format?.from === "AUTOCLUSTER" || format?.summaryColumns.length)
    throw usageError(
      "only condor_q takes UNIQUE, FROM AUTOCLUSTER and columns below SUMMARY",
      "take them out of the print format",
    );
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

const MODIFIERS = "jlhVroTY,tng";
const CONVERSION_OF_MODIFIER: Readonly<Record<string, string>> = { r: "%r", o: "%r", V: "%V", T: "%T", Y: "%Y" };

interface Punctuation {
  readonly beforeRow: string;
  readonly betweenFields: string;
  readonly afterRow: string;
}

/** What `-format` and `-autoformat` ask for, in the order given. The text is the user's own, and is not made safe. */
function chosenFieldsListing(options: readonly GivenOption[], evaluation: Evaluation): Listing {
  const automatic = options.filter(({ name }) => name !== "format");
  const hasHeadings = automatic.some(({ modifiers }) => modifiers.includes("h"));
  const columns = options.flatMap((option) =>
    option.name === "format" ? [formatColumn(option, evaluation)] : automaticColumns(option, evaluation),
  );
  const { beforeRow, betweenFields, afterRow } = punctuationOf(automatic.at(-1));
  const headings = columns.map(({ heading }) => heading);
  const widths = headings.map((heading) => (hasHeadings ? heading.length : 0));
  const line = (cells: readonly string[]): string =>
    beforeRow + cells.map((cell, index) => cell.padEnd(widths[index] ?? 0)).join(betweenFields) + afterRow;

  let owesHeadings = hasHeadings;
  const takeHeadings = (): string => {
    const text = owesHeadings ? line(headings) : "";
    owesHeadings = false;
    return text;
  };
  return {
    projection: unionOf(columns.map(({ projection }) => projection)),
    page(ads) {
      if (ads.length === 0) return "";
      const rows = ads.map((ad) => columns.map((column) => column.cell(ad)));
      if (hasHeadings) widen(widths, rows);
      return takeHeadings() + rows.map(line).join("");
    },
    end: takeHeadings,
  };
}

/** The columns of one `-autoformat` or `-aaf`. */
function automaticColumns({ name, modifiers, values }: GivenOption, evaluation: Evaluation): AdColumn[] {
  const unknown = modifiers.split("").find((letter) => !MODIFIERS.includes(letter));
  if (unknown) throw usageError(`-${name} has no modifier "${unknown}"`);
  if (values.length === 0) throw usageError(`-${name} requires at least one attribute`);
  const conversion = Object.entries(CONVERSION_OF_MODIFIER).find(([letter]) => modifiers.includes(letter))?.[1];
  const hasHeadings = modifiers.includes("h");
  const label = (text: string): string => (modifiers.includes("l") && !hasHeadings ? `${text} = ` : "");
  const columns = values.map((text): AdColumn => {
    const field = new Field(text, evaluation);
    const render = formatter(conversion ?? "%v", field);
    const prefix = label(text);
    return { heading: text, projection: field.projection, cell: (ad) => prefix + render(ad) };
  });
  if (!modifiers.includes("j")) return columns;
  const cell = hasHeadings ? alignedJobIdOf : (ad: ClassAd): string => label("ID") + jobIdOf(ad);
  return [{ heading: " ID     ", projection: JOB_ID_ATTRIBUTES, cell }, ...columns];
}

function formatColumn({ values: [format = "", text = ""] }: GivenOption, evaluation: Evaluation): AdColumn {
  const field = new Field(text, evaluation);
  return { heading: "", projection: field.projection, cell: formatter(format, field) };
}

/** The last `-autoformat` punctuates every field, and of two modifiers that conflict the later wins. */
function punctuationOf(last: GivenOption | undefined): Punctuation {
  if (!last) return { beforeRow: "", betweenFields: "", afterRow: "" };
  const chosen = (choices: Readonly<Record<string, string>>): string | undefined =>
    last.modifiers.split("").reduce<string | undefined>((choice, letter) => choices[letter] ?? choice, undefined);
  const afterField = chosen({ ",": ",", n: "\n" }) ?? "";
  const beforeField = chosen({ t: "\t", g: "" }) ?? " ";
  return {
    beforeRow: last.modifiers.includes("g") ? "\n" : "",
    betweenFields: afterField + beforeField,
    afterRow: "\n",
  };
}

type WholeAdFormat = AdFormat | "jsonl";

function wholeAdsListing(format: WholeAdFormat, attributes: Projection, printsEmptyList: boolean): Listing {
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
