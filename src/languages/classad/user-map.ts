import { UserError } from "../../base/errors.ts";
import { fromBytes, lowerAscii, toBytes } from "./bytes.ts";
import { compilePattern, type Pattern } from "./patterns/pattern.ts";
import { withBudget } from "./runtime.ts";

const RULE = /^(\S+)\s+(?:\/((?:\\.|[^\\/])*)\/(\w*)|"((?:\\.|[^\\"])*)"|(\S+))\s+(?:"((?:\\.|[^\\"])*)"|(\S+))/;

interface Rule {
  readonly line: number;
  readonly output: string;
}

interface Subset {
  readonly literals: Map<string, Rule>;
  readonly patterns: (Rule & { readonly pattern: Pattern })[];
}

/** The table behind `userMap()`: lines of `SUBSET KEY OUTPUT`, of which the first that fits counts. */
export class UserMap {
  private readonly subsets = new Map<string, Subset>();

  constructor(text: string, file: string) {
    for (const [index, raw] of text.split("\n").entries()) {
      const line = raw.trim();
      if (line === "" || line.startsWith("#") || this.add(line, index)) continue;
      throw new UserError({
        code: "bad-user-map",
        problem: `cannot read the rule: ${line.slice(0, 80)}`,
        cure: 'write * NAME OUTPUT, * "NAME" OUTPUT or * /PATTERN/ OUTPUT',
        at: { file, line: index + 1 },
      });
    }
  }

  /** In a pattern's output, `\1` stands for what its first group matched. */
  lookUp(subsetName: string, input: string): string | undefined {
    const subset = this.subsets.get(lowerAscii(subsetName));
    const exact = subset?.literals.get(input);
    const bytes = toBytes(input);
    for (const { line, pattern, output } of subset?.patterns ?? []) {
      if (exact && exact.line < line) break;
      const found = pattern.search(bytes);
      if (!found) continue;
      const textOf = (group: number): string => fromBytes(bytes.slice(found[2 * group], found[2 * group + 1]));
      return output.replace(/\\(\d)/g, (whole, digit) =>
        Number(digit) > pattern.groupCount ? whole : textOf(Number(digit)),
      );
    }
    return exact?.output;
  }

  private add(text: string, line: number): boolean {
    const [, subsetName, source, flags = "", quotedKey, bareKey = "", quotedOutput, bareOutput = ""] =
      RULE.exec(text) ?? [];
    if (subsetName === undefined) return false;
    const subset: Subset = this.subsets.get(lowerAscii(subsetName)) ?? { literals: new Map(), patterns: [] };
    this.subsets.set(lowerAscii(subsetName), subset);
    const output = quotedOutput?.replaceAll('\\"', '"') ?? bareOutput;
    if (source === undefined) {
      const key = quotedKey?.replaceAll('\\"', '"') ?? bareKey;
      if (!subset.literals.has(key)) subset.literals.set(key, { line, output });
      return true;
    }
    const pattern = withBudget(() => compilePattern(toBytes(source), flags), undefined);
    if (pattern) subset.patterns.push({ line, output, pattern });
    return pattern !== undefined;
  }
}

export interface UserMapSource {
  readonly name: string;
  readonly text: string;
  readonly file: string;
}

/** Answers `userMap()`, whose first argument is `NAME` or `NAME.SUBSET`. */
export function userMapper(sources: readonly UserMapSource[]): (mapName: string, input: string) => string | undefined {
  const maps = new Map(sources.map(({ name, text, file }) => [name.toLowerCase(), new UserMap(text, file)]));
  return (mapName, input) => {
    const [name = "", subset = "*"] = mapName.split(".", 2);
    return maps.get(name.toLowerCase())?.lookUp(subset, input);
  };
}
