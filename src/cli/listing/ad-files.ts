import { readFileSync } from "node:fs";
import { UserError } from "../../base/errors.ts";
import { type GivenOption, usageError } from "../../client/command.ts";
import { type AdFormat, type ClassAd, parseAds } from "../../languages/classad/index.ts";
import { decodeUserText } from "../../languages/text.ts";
import { includeHost } from "../../os/config.ts";

const AD_FORMATS: readonly AdFormat[] = ["long", "new", "json", "xml"];

/** The format named after an option's colon, as in `-long:json`. */
export function adFormatOf({ name, modifiers }: GivenOption): AdFormat | "auto" {
  if (modifiers === "" || modifiers === "auto") return "auto";
  const format = AD_FORMATS.find((known) => known === modifiers);
  if (format) return format;
  throw usageError(`-${name} has no format "${modifiers}"`, `use one of ${AD_FORMATS.join(", ")}`);
}

/** The ads in the file of an option such as `-ads:json FILE`. */
export function readAdFile(option: GivenOption): ClassAd[] {
  const [file = ""] = option.values;
  return parseAds(readText(file), adFormatOf(option), file);
}

/** `-` is standard input. */
export function readText(file: string): string {
  const bytes = file === "-" ? readFileSync(0) : includeHost.read(file);
  if (bytes) return decodeUserText(bytes, file);
  throw new UserError({ code: "no-such-file", problem: `cannot open ${file}: no such file`, cure: "check its name" });
}
