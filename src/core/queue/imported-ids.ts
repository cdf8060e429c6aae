// Each of HTCondor's schedds counts clusters by itself, while a pool's ids are unique. An imported cluster keeps its id
// unless the pool has used that. Those that cannot are all raised by one round number, so their last digits stay.
import { UserError } from "../../base/errors.ts";
import { MAX_CLUSTER } from "./cluster-ids.ts";

/** HTCondor's ids from `first` to `last`, and what is added to each. Lists of these are in order. */
export type IdSpan = [first: number, last: number, offset: number];

export function spansOf(ids: Iterable<number>, offsetOf: (id: number) => number = () => 0): IdSpan[] {
  const spans: IdSpan[] = [];
  for (const id of Uint32Array.from(ids).sort()) {
    const [open, offset] = [spans.at(-1), offsetOf(id)];
    if (open && id <= open[1] + 1 && offset === open[2]) open[1] = id;
    else spans.push([id, id, offset]);
  }
  return spans;
}

/** HTCondor's ids, without the offsets. */
export function* idsIn(spans: readonly IdSpan[]): Generator<number> {
  for (const [first, last] of spans) for (let id = first; id <= last; id++) yield id;
}

/** The id in the pool, if a span has this one of HTCondor's. */
export function newIdOf(spans: readonly IdSpan[], id: number): number | undefined {
  for (let [low, high] = [0, spans.length]; low < high; ) {
    const middle = (low + high) >> 1;
    const [first = 0, last = 0, offset = 0] = spans[middle] ?? [];
    if (id < first) high = middle;
    else if (id > last) low = middle + 1;
    else return id + offset;
  }
  return undefined;
}

interface Placing {
  /** What an earlier import of the same schedd has settled. It stays. */
  readonly earlier: readonly IdSpan[];
  readonly wanted: readonly IdSpan[];
  /** The last id that the schedd, and that the pool, have handed out. */
  readonly lastOfSchedd: number;
  readonly lastOfPool: number;
  readonly taken: ReadonlySet<number>;
}

/** Gives every cluster an id, and says which is then the pool's last. */
export function placeIds({ earlier, wanted, lastOfSchedd, lastOfPool, taken }: Placing): {
  ids: IdSpan[];
  last: number;
} {
  const highest = Math.max(lastOfSchedd, wanted.at(-1)?.[1] ?? 0);
  const unit = 10 ** String(highest).length;
  const offset = unit * Math.max(1, Math.ceil(lastOfPool / unit));
  const ids = spansOf(
    [...idsIn(earlier), ...idsIn(wanted)],
    (id) => (newIdOf(earlier, id) ?? (taken.has(id) ? id + offset : id)) - id,
  );
  const last = ids.reduce((most, span) => Math.max(most, span[1] + span[2]), Math.max(highest, lastOfPool));
  if (last < MAX_CLUSTER) return { ids, last };
  throw new UserError({
    code: "no-ids-left",
    problem: `the imported clusters would need ids up to ${last}, but the highest is ${MAX_CLUSTER}`,
    cure: "give this access point a pool of its own",
  });
}
