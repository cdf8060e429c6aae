import { levenshtein } from "./libraries.ts";

/** Whether the text is the pattern, in which each `*` stands for any text. It never backtracks. */
export function fitsPattern(pattern: string, text: string): boolean {
  const [first = "", ...rest] = pattern.split("*");
  const last = rest.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let from = first.length;
  for (const part of rest) {
    const at = text.indexOf(part, from);
    if (at < 0) return false;
    from = at + part.length;
  }
  return text.length - last.length >= from && text.endsWith(last);
}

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

/** The word as a POSIX shell must be given it. */
export function shellWord(word: string): string {
  return /^[\w.@:/-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
