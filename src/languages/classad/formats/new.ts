import type { Entry } from "../expr.ts";
import { Lexer } from "../lexer.ts";
import { Parser } from "../parser.ts";
import { printExpr } from "../printer.ts";
import type { AdReader } from "./reader.ts";

/** Ads in square brackets, one after another or as a list in braces. */
export class NewReader implements AdReader {
  private readonly lexer: Lexer;

  constructor(text: string) {
    this.lexer = new Lexer(text, "new");
  }

  get offset(): number {
    return this.lexer.start;
  }

  *ads(): Generator<Entry[]> {
    const parser = new Parser(this.lexer);
    while (!parser.accept("end")) {
      const isList = parser.accept("{");
      if (isList && parser.accept("}")) continue;
      do {
        parser.expect("[");
        yield parser.entries(() => parser.whole());
      } while (parser.accept(","));
      if (isList) parser.expect("}");
    }
  }
}

export function writeNew(entries: readonly Entry[]): string {
  return `${printExpr({ kind: "record", entries }, "new")}\n`;
}
