import { levenshtein } from "./libraries.ts";

/** The candidate that `name` most likely misspells, ignoring letter case; none if all are too far off. */
export function nearestName(name: string, candidates: Iterable<string>): string | undefined {
  const wanted = name.toLowerCase();
  let nearest: string | undefined;
  let shortest = (wanted.length < 5 ? 1 : wanted.length < 16 ? 2 : 3) + 1;
  for (const candidate of candidates) {
    const edits = levenshtein().distance(wanted, candidate.toLowerCase());
    if (edits < shortest) [nearest, shortest] = [candidate, edits];
  }
  return nearest;
}
