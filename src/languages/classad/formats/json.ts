import { type Entry, type Expr, formatShortReal, isInteger, literal, Real, recordOf } from "../expr.ts";
import { parseInteger, parseNested, printExpr } from "../syntax.ts";
import { type AdReader, Scanner } from "./reader.ts";

const BLANKS = /\s*/y;
const STRING_PIECE = /[^"\\]+|\\(?:u([\da-fA-F]{4})|([^u]))/y;
const NUMBER = /-?\d+(\.\d+)?([eE][-+]?\d+)?/y;
const WORD = /true|false|null/iy;
const MARKED_EXPRESSION = /^\/Expr\((.*)\)\/$/s;
const ESCAPES: Readonly<Record<string, string>> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" };

/** `JSON.parse` would not do: it loses the difference between 1 and 1.0, and the low digits of large integers. */
export class JsonReader extends Scanner implements AdReader {
  constructor(private readonly json: string) {
    super(json, "JSON objects");
  }

  *ads(): Generator<Entry[]> {
    while (this.peek() !== undefined) {
      const isList = this.accept("[");
      if (isList && this.accept("]")) continue;
      do {
        this.expect("{");
        yield this.members(1);
      } while (this.accept(","));
      if (isList) this.expect("]");
    }
  }

  private peek(): string | undefined {
    this.take(BLANKS);
    return this.json[this.offset];
  }

  private accept(character: string): boolean {
    if (this.peek() !== character) return false;
    this.offset++;
    return true;
  }

  private expect(character: string): void {
    if (!this.accept(character)) this.expected(`'${character}'`);
  }

  private sequence<Item>(closer: string, item: () => Item): Item[] {
    const items: Item[] = [];
    if (this.accept(closer)) return items;
    do items.push(item());
    while (this.accept(","));
    this.expect(closer);
    return items;
  }

  private members(nesting: number): Entry[] {
    return this.sequence("}", () => {
      const name = this.string();
      this.expect(":");
      return [name, this.value(nesting)];
    });
  }

  private value(nesting: number): Expr {
    this.checkNesting(nesting);
    if (this.accept("{")) return recordOf(this.members(nesting + 1));
    if (this.accept("[")) return { kind: "list", items: this.sequence("]", () => this.value(nesting + 1)) };
    if (this.peek() === '"') {
      // Only the needless escape tells an expression from a string that looks like one.
      const isMarked = this.json.startsWith('"\\/', this.offset);
      const text = this.string();
      const marked = isMarked ? MARKED_EXPRESSION.exec(text)?.[1] : undefined;
      return marked === undefined ? literal(text) : parseNested(marked, "new", nesting - 1);
    }
    const number = this.take(NUMBER);
    if (number) return literal((number[1] ?? number[2]) ? new Real(Number(number[0])) : parseInteger(number[0]));
    const word = this.take(WORD)?.[0].toLowerCase() ?? this.expected("a value");
    return literal(word === "null" ? undefined : word === "true");
  }

  private string(): string {
    this.expect('"');
    let text = "";
    for (let piece = this.take(STRING_PIECE); piece; piece = this.take(STRING_PIECE)) {
      const [plain, code, letter] = piece;
      text += code ? String.fromCharCode(Number.parseInt(code, 16)) : letter ? (ESCAPES[letter] ?? letter) : plain;
    }
    this.expect('"');
    return text;
  }
}

export function writeJson(entries: readonly Entry[]): string {
  return `${toJson({ kind: "record", entries }, "\n")}\n`;
}

function toJson(expr: Expr, lineStart: string): string {
  const inner = `${lineStart}  `;
  if (expr.kind === "list") return `[${expr.items.map((item) => inner + toJson(item, inner)).join(",")}${lineStart}]`;
  if (expr.kind === "record") {
    const members = expr.entries.map(([name, value]) => `${inner}${JSON.stringify(name)}: ${toJson(value, inner)}`);
    return `{${members.join(",")}${lineStart}}`;
  }
  if (expr.kind === "literal") {
    const { value } = expr;
    if (value === undefined) return "null";
    if (typeof value === "string") return JSON.stringify(value);
    if (typeof value === "boolean" || isInteger(value)) return String(value);
    if (value instanceof Real && Number.isFinite(value.value)) return formatShortReal(value.value);
  }
  return `"\\/Expr(${JSON.stringify(printExpr(expr, "new")).slice(1, -1)})\\/"`;
}
