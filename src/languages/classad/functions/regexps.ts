import { lowerAscii } from "../bytes.ts";
import { spend, spendOnText } from "../limits.ts";
import { compilePattern, type Pattern } from "../patterns/pattern.ts";
import type { Captures } from "../patterns/tree.ts";
import { type Datum, List } from "../runtime.ts";
import { ERROR } from "../scalar.ts";
import { allStrings, type Builtin, type Builtins, eager, errorFirst } from "./builtin.ts";
import { splitList } from "./string-lists.ts";
import { bytesOf, textOf } from "./strings.ts";

export function patternOf(source: Datum, options: Datum = ""): Pattern | undefined {
  if (typeof source !== "string" || typeof options !== "string") return undefined;
  return compilePattern(bytesOf(source), lowerAscii(options));
}

export function matches(pattern: Pattern, text: string): boolean {
  return pattern.search(bytesOf(text)) !== undefined;
}

function regexp([source, subject, options]: Datum[]): Datum {
  const pattern = patternOf(source, options);
  return pattern && typeof subject === "string" ? matches(pattern, subject) : ERROR;
}

function regexpMember([source, list, options]: Datum[]): Datum {
  const pattern = patternOf(source, options);
  if (!pattern || !(list instanceof List)) return ERROR;
  let result: false | undefined = false;
  for (let index = 0; index < list.length; index++) {
    const item = list.at(index);
    if (item === undefined) result = undefined;
    else if (typeof item !== "string") return ERROR;
    else {
      spendOnText(item.length);
      if (matches(pattern, item)) return true;
    }
  }
  return result;
}

function stringListRegexpMember(values: Datum[]): Datum {
  if (!allStrings(values)) return ERROR;
  const [source, list = "", separators, options] = values;
  const pattern = patternOf(source, options);
  if (!pattern) return ERROR;
  const items = splitList(list, separators);
  return items.length === 0 ? undefined : items.some((item) => matches(pattern, item));
}

/** With the option `f`, the text around the matches is kept; with `g`, every match is replaced. */
function substitution(impliedOptions: string): Builtin {
  return errorFirst(3, 4, (values) => {
    if (!allStrings(values)) return ERROR;
    const [source, text = "", replacement = "", given = ""] = values;
    const options = lowerAscii(given + impliedOptions);
    const pattern = patternOf(source, options);
    if (!pattern) return ERROR;
    const subject = bytesOf(text);
    const template = bytesOf(replacement).split(/\\(\d)/);
    const [keepsRest, isGlobal] = [options.includes("f"), options.includes("g")];
    let result = "";
    let copied = 0;
    for (let found = pattern.search(subject); found; ) {
      const [start = 0, end = 0] = found;
      const expanded = expand(template, subject, found);
      // HTCondor cannot step past an empty match at the very end.
      if (expanded === undefined || (isGlobal && start === subject.length)) return ERROR;
      result += keepsRest ? subject.slice(copied, start) + expanded : expanded;
      copied = end;
      found = isGlobal ? pattern.search(subject, end === start ? end + 1 : end) : undefined;
    }
    if (keepsRest) result += subject.slice(copied);
    return textOf(result);
  });
}

/** `template` has text and group numbers in turn. Undefined if it names a group after the last that matched. */
function expand(template: string[], subject: string, found: Captures): string | undefined {
  const lastMatched = found.findLastIndex((position) => position >= 0) >> 1;
  let expanded = "";
  for (const [index, part] of template.entries()) {
    const group = index % 2 === 0 ? undefined : Number(part);
    if (group !== undefined && group > lastMatched) return undefined;
    const piece = group === undefined ? part : subject.slice(found[2 * group], found[2 * group + 1]);
    spend(2 + (piece.length >> 2));
    expanded += piece;
  }
  return expanded;
}

export const REGEXP_FUNCTIONS: Builtins = {
  regexp: errorFirst(2, 3, regexp),
  regexpmember: errorFirst(2, 3, regexpMember),
  stringlist_regexpmember: eager(2, 4, stringListRegexpMember),
  regexps: substitution(""),
  replace: substitution("f"),
  replaceall: substitution("fg"),
};
