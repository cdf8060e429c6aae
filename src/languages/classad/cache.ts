import { lowerAscii } from "./bytes.ts";

/**
 * Remembers what `make` returned for a text, up to a total weight. Entries that were not asked for while half of that
 * weight went by are dropped, so those in steady use keep their identity.
 */
export class TextCache<Item> {
  private recent = new Map<string, Item>();
  private older = new Map<string, Item>();
  private weight = 0;

  constructor(
    private readonly make: (text: string) => Item,
    private readonly maxWeight: number,
    private readonly weigh: (text: string, item: Item) => number = (text) => text.length + 32,
  ) {}

  get(text: string): Item {
    return this.recent.get(text) ?? this.admit(text);
  }

  private admit(given: string): Item {
    const text = intern(given);
    const item = this.older.get(text) ?? this.make(text);
    if (this.weight > this.maxWeight / 2) {
      this.older = this.recent;
      this.recent = new Map();
      this.weight = 0;
    }
    this.weight += this.weigh(text, item);
    this.recent.set(text, item);
    return item;
  }
}

/** The engine's own copy of a string: it compares by address, and is no slice that keeps a whole file alive. */
export function intern(text: string): string {
  const holder: Record<string, true> = Object.create(null);
  holder[text] = true;
  return Object.keys(holder)[0] ?? text;
}

const keys = new TextCache((name) => intern(lowerAscii(name)), 1 << 20);

/** What all spellings of an attribute's name have in common. */
export function keyOf(name: string): string {
  return keys.get(name);
}
