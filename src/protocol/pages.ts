import type { Page } from "./requests.ts";

/** Follows a paged answer to its end, or until `limit` rows have come. */
export async function* pagesOf<Answer extends Page<unknown>>(
  fetch: (paging: { after?: string; limit?: number }) => Promise<Answer>,
  limit?: number,
): AsyncGenerator<Answer> {
  let after: string | undefined;
  let wanted = limit;
  do {
    const page = await fetch({ after, limit: wanted });
    yield page;
    after = page.next;
    if (wanted !== undefined) wanted -= page.rows.length;
  } while (after !== undefined && (wanted === undefined || wanted > 0));
}
