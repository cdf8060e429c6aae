import { lowerAscii } from "./bytes.ts";
import { TextCache } from "./cache.ts";

const keys = new TextCache(lowerAscii, 1 << 20);

/** What all spellings of an attribute's name have in common. */
export function keyOf(name: string): string {
  return keys.get(name);
}
