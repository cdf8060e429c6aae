import { type GivenOption, usageError } from "../../client/arguments.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { AdColumn } from "./columns.ts";
import { unionOf } from "./expressions.ts";
import { type Evaluation, Field, formatter } from "./fields.ts";
import { alignedJobIdOf, JOB_ID_ATTRIBUTES, jobIdOf } from "./job-id.ts";
import type { Listing } from "./listing.ts";

const MODIFIERS = "jlhVroTY,tng";
const CONVERSION_OF_MODIFIER: Readonly<Record<string, string>> = { r: "%r", o: "%r", V: "%V", T: "%T", Y: "%Y" };

interface Punctuation {
  readonly beforeRow: string;
  readonly betweenFields: string;
  readonly afterRow: string;
}

/** What `-format` and `-autoformat` ask for, in the order given. The text is the user's own, and is not made safe. */
export function chosenFieldsListing(options: readonly GivenOption[], evaluation: Evaluation): Listing {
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
export function automaticColumns({ name, modifiers, values }: GivenOption, evaluation: Evaluation): AdColumn[] {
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

function widen(widths: number[], rows: readonly (readonly string[])[]): void {
  for (const cells of rows) {
    cells.forEach((cell, index) => {
      widths[index] = Math.max(widths[index] ?? 0, cell.length);
    });
  }
}
