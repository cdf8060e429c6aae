import { UserError } from "../../../base/errors.ts";
import type { Entry } from "../expr.ts";
import { MAX_NESTING } from "../runtime.ts";

export interface AdReader {
  /** How far reading has come, to say on which line it failed. */
  readonly offset: number;
  ads(): Iterable<readonly Entry[]>;
}

/** What the readers of JSON and XML share. */
export class Scanner {
  offset = 0;

  constructor(
    private readonly text: string,
    private readonly formatName: string,
  ) {}

  /** `pattern` must be sticky. */
  protected take(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = this.offset;
    const found = pattern.exec(this.text);
    if (found) this.offset = pattern.lastIndex;
    return found;
  }

  protected checkNesting(nesting: number): void {
    if (nesting > MAX_NESTING) this.expected(`at most ${MAX_NESTING} levels of nesting`);
  }

  protected expected(what: string): never {
    const found = this.text
      .slice(this.offset, this.offset + 30)
      .replace(/\s+/g, " ")
      .trim();
    throw new UserError({
      code: "classad-syntax",
      problem: `expected ${what} but found ${found ? `'${found}'` : "the end"}`,
      cure: `check that the file is whole, and holds ads as ${this.formatName}`,
    });
  }
}
