import type { AdRecord } from "../../languages/classad/index.ts";

/** About how long the record is as JSON. */
export function charactersIn(record: AdRecord): number {
  let characters = 0;
  for (const name in record) {
    const field = record[name];
    characters +=
      name.length + 12 + (typeof field === "object" ? field.expr.length : typeof field === "string" ? field.length : 0);
  }
  return characters;
}
