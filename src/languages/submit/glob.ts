import type { SubmitFiles } from "./job.ts";
import { fullPath } from "./paths.ts";

/** Stands for `*`; any other token is a test of one character. */
const ANY_RUN = "any run";
type Token = typeof ANY_RUN | ((character: string) => boolean);

const TOKEN = /\\.|\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|./gsu;
const CLASSES = new Map([
  ["digit", "0-9"],
  ["lower", "a-z"],
  ["upper", "A-Z"],
  ["alpha", "a-zA-Z"],
  ["alnum", "a-zA-Z0-9"],
  ["xdigit", "a-fA-F0-9"],
]);

/** The paths that a shell pattern matches, sorted, with a slash after each folder. */
export function matchingPaths(
  pattern: string,
  folder: string,
  files: SubmitFiles,
  noteUnreadable: (folder: string) => void,
): string[] {
  let paths = [pattern.startsWith("/") ? "/" : ""];
  const parts = pattern.split("/").filter((part) => part !== "");
  for (const [index, part] of parts.entries()) {
    const mustBeFolder = index < parts.length - 1 || pattern.endsWith("/");
    const matches = /[*?[\\]/.test(part) ? wildcardMatcher(part) : undefined;
    const namesIn = (parent: string): string[] => {
      if (!matches) return [part];
      const names = files.list(parent);
      if (names.length === 0 && !files.allows(parent, "read")) noteUnreadable(parent);
      return names.filter((name) => (!name.startsWith(".") || part.startsWith(".")) && matches(name));
    };
    paths = paths.flatMap((parent) =>
      namesIn(fullPath(folder, parent)).flatMap((name) => {
        const kind = files.kindOf(fullPath(folder, parent + name));
        if (kind === "folder") return [`${parent}${name}/`];
        // As in a shell, a wildcard also matches a link that leads nowhere.
        return (kind === "file" || matches) && !mustBeFolder ? [parent + name] : [];
      }),
    );
  }
  return paths.sort();
}

/** Matches `*`, `?` and `[a-z]`. It backs up only to the latest star, so no pattern takes exponential time. */
function wildcardMatcher(pattern: string): (name: string) => boolean {
  const tokens = (pattern.match(TOKEN) ?? []).map(tokenOf);
  return (name) => {
    const characters = Array.from(name);
    let [next, star, resume] = [0, -1, 0];
    for (let at = 0; at < characters.length; ) {
      const token = tokens[next];
      if (token === ANY_RUN) [star, resume] = [next++, at];
      else if (token?.(characters[at] ?? "")) [next, at] = [next + 1, at + 1];
      else if (star < 0) return false;
      else [next, at] = [star + 1, ++resume];
    }
    return tokens.slice(next).every((token) => token === ANY_RUN);
  };
}

function tokenOf(text: string): Token {
  if (text === "*") return ANY_RUN;
  if (text === "?") return () => true;
  if (text.length > 2 && text.startsWith("[")) return setToken(text.slice(1, -1));
  const literal = text.replace(/^\\(?=.)/s, "");
  return (character) => character === literal;
}

function setToken(body: string): Token {
  const negated = /^[!^]/.test(body);
  const members = body.slice(Number(negated)).replace(/\[:(\w+):\]/g, (_, name: string) => CLASSES.get(name) ?? "");
  const ranges = Array.from(members.matchAll(/(.)(?:-(.))?/gsu), ([, low = "", high = low]) => ({ low, high }));
  return (character) => ranges.some(({ low, high }) => low <= character && character <= high) !== negated;
}
