import { UserError } from "../../../base/errors.ts";
import { ClassAd } from "../classad.ts";
import type { Entry } from "../expr.ts";
import { keyOf } from "../names.ts";
import { JsonReader, writeJson } from "./json.ts";
import { LongReader, writeLong } from "./long.ts";
import { NewReader, writeNew } from "./new.ts";
import type { AdReader } from "./reader.ts";
import { writeXml, XML_FOOTER, XML_HEADER, XmlReader } from "./xml.ts";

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

function guessFormat(text: string): AdFormat {
  const start = text.trimStart();
  if (start.startsWith("<")) return "xml";
  if (/^(\[\s*\{|\{\s*"|\[\s*\]\s*$)/.test(start)) return "json";
  return /^([[{]|\/[/*])/.test(start) ? "new" : "long";
}

/** Attributes are written in alphabetical order. */
export function adWriter(format: AdFormat): AdWriter {
  const { write, begin, separator, end } = FORMATS[format];
  let isFirst = true;
  return {
    begin,
    end,
    ad(ad) {
      const text = (isFirst ? "" : separator) + write(ad.entries().sort(([a], [b]) => (keyOf(a) < keyOf(b) ? -1 : 1)));
      isFirst = false;
      return text;
    },
  };
}
