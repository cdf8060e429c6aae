import { UserError } from "../../base/errors.ts";
import { compilePattern, type Pattern } from "../classad/patterns/pattern.ts";
import { withBudget } from "../classad/runtime.ts";
import { excerpt } from "../macros/index.ts";

/** `/PATTERN/`, which picks attributes by their names. Like those, it ignores case. */
export class NamePattern {
  private readonly pattern: Pattern;

  constructor(private readonly text: string) {
    const [, source, flags] = /^\/(.+)\/(\w*)$/s.exec(text) ?? [];
    const pattern = source && withBudget(() => compilePattern(source, `i${flags}`), undefined);
    if (!pattern) throw this.mistake("is not a valid regular expression");
    this.pattern = pattern;
  }

  /** Each name that matches, with what `replacement` makes of it. There `\0` is the match, and `\1` its first group. */
  select(names: readonly string[], replacement: string): [name: string, replaced: string][] {
    const selectOne = (name: string): [string, string][] => {
      const found = this.pattern.search(name);
      if (!found) return [];
      const group = (index: number): string => name.slice(found[2 * index] ?? 0, found[2 * index + 1] ?? 0);
      return [[name, replacement.replace(/\\(\d)/g, (_, digit) => group(Number(digit)))]];
    };
    const selected = withBudget(() => names.flatMap(selectOne), undefined);
    if (!selected) throw this.mistake("takes too long to match");
    return selected;
  }

  private mistake(problem: string): UserError {
    return new UserError({ code: "bad-transform", problem: `${excerpt(this.text)} ${problem}` });
  }
}
