import type { Page } from "../protocol/http/index.ts";
import type { Page as Rows } from "../protocol/requests.ts";

/** A page is cut short by these alone. */
const MOST_SEARCH_MS = 2000;
const MOST_CHARACTERS = 4_000_000;

/** Fills one page from the manager's own, each of which ends with a slice of its time, and may be empty. */
export async function fillPage<Row, Item>(
  { limit, after: first }: { readonly limit: number; readonly after?: string },
  fetch: (paging: { limit: number; after?: string }) => Promise<Rows<Row>>,
  present: (row: Row) => Item,
): Promise<Page<Item>> {
  const endMs = performance.now() + MOST_SEARCH_MS;
  const items: Item[] = [];
  let [after, characters] = [first, 0];
  do {
    const { rows, next } = await fetch({ limit: Math.min(250, limit - items.length), after });
    const more = rows.map(present);
    items.push(...more);
    characters += JSON.stringify(more).length;
    after = next;
  } while (after !== undefined && items.length < limit && characters < MOST_CHARACTERS && performance.now() < endMs);
  return { items, next: after ?? null };
}
