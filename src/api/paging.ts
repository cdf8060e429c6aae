import { type Clock, TimeBudget } from "../base/clock.ts";
import type { Page } from "../protocol/http/index.ts";
import type { Page as Rows } from "../protocol/requests.ts";

/** A page is cut short by these alone. */
const MAX_SEARCH_MS = 2000;
const MAX_CHARACTERS = 4_000_000;
const ROWS_PER_FETCH = 250;

/** Fills one page from the manager's own, each of which ends when its time budget is spent, and may be empty. */
export async function fillPage<Row, Item>(
  clock: Clock,
  { limit, after: first }: { readonly limit: number; readonly after?: string },
  fetch: (paging: { limit: number; after?: string }) => Rows<Row> | Promise<Rows<Row>>,
  present: (row: Row) => Item,
): Promise<Page<Item>> {
  const endMs = performance.now() + MAX_SEARCH_MS;
  const budget = new TimeBudget(clock);
  const items: Item[] = [];
  let [after, characters, maxRows] = [first, 0, ROWS_PER_FETCH];
  for (;;) {
    const { rows, next } = await fetch({ limit: Math.min(maxRows, limit - items.length), after });
    const more = await presentAll(rows, present, budget);
    if (more) {
      items.push(...more.items);
      characters += more.characters;
      after = next;
      if (after === undefined || items.length >= limit || characters >= MAX_CHARACTERS || performance.now() >= endMs)
        return { items, next: after ?? null };
    } else maxRows = 1;
    if (budget.isOver) await budget.next();
  }
}

/** Users' expressions can make rows slow or huge. Then it gives up, since a page can end only where a fetch does. */
async function presentAll<Row, Item>(
  rows: readonly Row[],
  present: (row: Row) => Item,
  budget: TimeBudget,
): Promise<{ items: Item[]; characters: number } | undefined> {
  const endMs = performance.now() + MAX_SEARCH_MS;
  const items: Item[] = [];
  let characters = 0;
  for (const row of rows) {
    if (items.length > 0 && (characters > 2 * MAX_CHARACTERS || performance.now() > endMs)) return undefined;
    if (budget.isOver) await budget.next();
    const item = present(row);
    items.push(item);
    characters += JSON.stringify(item).length;
  }
  return { items, characters };
}
