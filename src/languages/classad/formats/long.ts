import { UserError } from "../../../base/errors.ts";
import { TextCache } from "../cache.ts";
import type { Entry } from "../expr.ts";
import { parseExpr } from "../parser.ts";
import { printExpr } from "../printer.ts";
import type { AdReader } from "./reader.ts";

const ASSIGNMENT = /^([^\s=]+)\s*=(.*)$/s;

/** One `Name = value` on each line. A blank line ends an ad, and so does the banner of a history file. */
export class LongReader implements AdReader {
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

export function writeLong(entries: readonly Entry[]): string {
  return `${entries.map(([name, expr]) => `${name} = ${printExpr(expr)}\n`).join("")}\n`;
}
