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
