interface Keyed<Key, Value> {
  get(key: Key): Value | undefined;
  set(key: Key, value: Value): unknown;
}

export function getOrAdd<Key, Value>(map: Keyed<Key, Value>, key: Key, create: () => NoInfer<Value>): Value {
  let value = map.get(key);
  if (value === undefined) {
    value = create();
    map.set(key, value);
  }
  return value;
}

export interface HeapItem {
  /** Where the item stands in its heap, or -1. An item is in one heap at most. */
  heapIndex: number;
}

/** A priority queue whose items know their place, so that any of them can leave or move in logarithmic time. */
export class Heap<Item extends HeapItem> {
  private readonly items: Item[] = [];

  constructor(private readonly precedes: (a: Item, b: Item) => boolean) {}

  get first(): Item | undefined {
    return this.items[0];
  }

  /** In no order. */
  get all(): readonly Item[] {
    return this.items;
  }

  /** Adds the item, or moves it after its key has changed. */
  place(item: Item): void {
    if (item.heapIndex < 0) item.heapIndex = this.items.push(item) - 1;
    this.raise(item);
    this.sink(item);
  }

  remove(item: Item): void {
    if (item.heapIndex < 0) return;
    const last = this.items.pop() ?? item;
    if (last !== item) {
      last.heapIndex = item.heapIndex;
      this.items[last.heapIndex] = last;
      this.place(last);
    }
    item.heapIndex = -1;
  }

  private raise(item: Item): void {
    while (item.heapIndex > 0) {
      const parent = this.items[(item.heapIndex - 1) >> 1];
      if (!parent || !this.precedes(item, parent)) return;
      this.swap(item, parent);
    }
  }

  private sink(item: Item): void {
    for (;;) {
      const left = this.items[2 * item.heapIndex + 1];
      const right = this.items[2 * item.heapIndex + 2];
      const child = left && right && this.precedes(right, left) ? right : left;
      if (!child || !this.precedes(child, item)) return;
      this.swap(item, child);
    }
  }

  private swap(a: Item, b: Item): void {
    const index = a.heapIndex;
    a.heapIndex = b.heapIndex;
    b.heapIndex = index;
    this.items[a.heapIndex] = a;
    this.items[b.heapIndex] = b;
  }
}

/** Lets only a few tasks of each key run at once, so that whoever asks for much waits behind their own. */
export class Turns {
  private readonly lines = new Map<string, { running: number; waiting: (() => void)[] }>();

  constructor(private readonly maxAtOnce: number) {}

  async take<Result>(key: string, task: () => Promise<Result>): Promise<Result> {
    const line = getOrAdd(this.lines, key, () => ({ running: 0, waiting: [] }));
    if (line.running < this.maxAtOnce) line.running++;
    else await new Promise<void>((resolve) => line.waiting.push(resolve));
    try {
      return await task();
    } finally {
      const next = line.waiting.shift();
      if (next) next();
      else if (--line.running === 0) this.lines.delete(key);
    }
  }
}

/** Searches a changing map's values in a circle, each time from the last one that was found. */
export class Rota<Item> {
  private cursor: Iterator<[string, Item], undefined>;
  private last: [string, Item] | undefined;

  constructor(private readonly items: ReadonlyMap<string, Item>) {
    this.cursor = items.entries();
  }

  some(test: (item: Item) => boolean): boolean {
    const { items, last } = this;
    if (last && items.get(last[0]) === last[1] && test(last[1])) return true;
    for (let left = items.size; left > 0; ) {
      this.last = this.cursor.next().value;
      if (!this.last) this.cursor = items.entries();
      else if (test(this.last[1])) return true;
      else left--;
    }
    return false;
  }
}
