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
