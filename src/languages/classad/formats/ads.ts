import { UserError } from "../../../base/errors.ts";
import { keyOf, TextCache } from "../cache.ts";
import { ClassAd } from "../classad.ts";
import type { Entry } from "../expr.ts";
import { Lexer, Parser, parseExpr, printExpr, printLine } from "../syntax.ts";
import { JsonReader, writeJson } from "./json.ts";
import type { AdReader } from "./reader.ts";
import { writeXml, XML_FOOTER, XML_HEADER, XmlReader } from "./xml.ts";

const ASSIGNMENT = /^([^\s=]+)\s*=(.*)$/s;

/** One `Name = value` on each line. A blank line ends an ad, and so does the banner of a history file. */
class LongReader implements AdReader {
  offset = 0;

  constructor(private readonly text: string) {}

  *ads(): Generator<Entry[]> {
    const values = new TextCache(parseExpr, 1 << 20);
    let entries: Entry[] = [];
    for (const raw of this.text.split("\n")) {
      const line = raw.trim();
      if (line === "" || line.startsWith("***") || line.startsWith("--")) {
        if (entries.length > 0) yield entries;
        entries = [];
      } else if (!line.startsWith("#")) {
        const [, name, value] = ASSIGNMENT.exec(line) ?? [];
        if (name === undefined || value === undefined) throw notAnAssignment(line);
        entries.push([name, values.get(value)]);
      }
      this.offset += raw.length + 1;
    }
    if (entries.length > 0) yield entries;
  }
}

function notAnAssignment(line: string): UserError {
  return new UserError({
    code: "classad-syntax",
    problem: `expected an attribute but found: ${line.slice(0, 80)}`,
    cure: "write Name = value on each line, and a blank line between ads",
  });
}

function writeLong(entries: readonly Entry[]): string {
  return `${entries.map(([name, expr]) => printLine(name, expr)).join("")}\n`;
}

/** Ads in square brackets, one after another or as a list in braces. */
class NewReader implements AdReader {
  private readonly lexer: Lexer;

  constructor(text: string) {
    this.lexer = new Lexer(text, "new");
  }

  get offset(): number {
    return this.lexer.start;
  }

  *ads(): Generator<Entry[]> {
    const parser = new Parser(this.lexer);
    while (!parser.accept("end")) {
      const isList = parser.accept("{");
      if (isList && parser.accept("}")) continue;
      do {
        parser.expect("[");
        yield parser.entries(() => parser.whole());
      } while (parser.accept(","));
      if (isList) parser.expect("}");
    }
  }
}

function writeNew(entries: readonly Entry[]): string {
  return `${printExpr({ kind: "record", entries }, "new")}\n`;
}

export type AdFormat = "long" | "new" | "json" | "xml";

/** Print `begin`, each `ad`, then `end`. */
export interface AdWriter {
  readonly begin: string;
  /** With any separator from the ad before. */
  ad(ad: ClassAd): string;
  readonly end: string;
}

interface Format {
  readonly Reader: new (text: string) => AdReader;
  readonly write: (entries: readonly Entry[]) => string;
  readonly begin: string;
  readonly separator: string;
  readonly end: string;
}

const FORMATS: Readonly<Record<AdFormat, Format>> = {
  long: { Reader: LongReader, write: writeLong, begin: "", separator: "", end: "" },
  new: { Reader: NewReader, write: writeNew, begin: "{\n", separator: ",\n", end: "}\n" },
  json: { Reader: JsonReader, write: writeJson, begin: "[\n", separator: ",\n", end: "]\n" },
  xml: { Reader: XmlReader, write: writeXml, begin: XML_HEADER, separator: "", end: XML_FOOTER },
};

/** A mistake is a `UserError` that names `file` and the line. */
export function parseAds(text: string, format: AdFormat | "auto", file = "<input>"): ClassAd[] {
  const reader = new FORMATS[format === "auto" ? guessFormat(text) : format].Reader(text);
  try {
    return Array.from(reader.ads(), (entries) => {
      const ad = new ClassAd();
      for (const [name, expr] of entries) ad.set(name, expr);
      return ad;
    });
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    throw new UserError({ ...error.complaint, at: { file, line: text.slice(0, reader.offset).split("\n").length } });
  }
}

export function guessFormat(text: string): AdFormat {
  const start = text.trimStart();
  if (start.startsWith("<")) return "xml";
  if (/^(\[\s*\{|\{\s*"|\[\s*\]\s*$)/.test(start)) return "json";
  return /^([[{]|\/[/*])/.test(start) ? "new" : "long";
}

/** Attributes are written in alphabetical order, or else in the ad's own. */
export function adWriter(format: AdFormat, sorts = true): AdWriter {
  const { write, begin, separator, end } = FORMATS[format];
  let isFirst = true;
  return {
    begin,
    end,
    ad(ad) {
      const entries = ad.entries();
      if (sorts) entries.sort(([a], [b]) => (keyOf(a) < keyOf(b) ? -1 : 1));
      const text = (isFirst ? "" : separator) + write(entries);
      isFirst = false;
      return text;
    },
  };
}
