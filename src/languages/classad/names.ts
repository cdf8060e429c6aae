import { lowerAscii } from "./bytes.ts";
import { intern, TextCache } from "./cache.ts";

const keys = new TextCache((name) => intern(lowerAscii(name)), 1 << 20);

/** What all spellings of an attribute's name have in common. */
export function keyOf(name: string): string {
  return keys.get(name);
}
