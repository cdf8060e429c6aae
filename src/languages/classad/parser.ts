import { UserError } from "../../base/errors.ts";
import {
  type BinaryOperator,
  childrenOf,
  type Entry,
  type Expr,
  type LogicalOperator,
  literal,
  PRECEDENCE,
  recordOf,
  type Syntax,
} from "./expr.ts";
import { Lexer } from "./lexer.ts";
import { MAX_EXPRESSION_LENGTH, MAX_HEIGHT, MAX_NESTING, MAX_TOKENS } from "./limits.ts";
import { keyOf } from "./names.ts";
import { parseAbsoluteTime } from "./time.ts";

const INFIX = new Map(Object.entries(PRECEDENCE));
const SIMPLIFY = "split it into several attributes, or use member() with a list";

/** Throws a `UserError` with the code "classad-syntax". */
export function parseExpr(text: string, syntax: Syntax = "old"): Expr {
  return parseNested(text, syntax, 0);
}

/** Parses an expression that stands inside `nesting` lists or ads. */
export function parseNested(text: string, syntax: Syntax, nesting: number): Expr {
  if (text.length > MAX_EXPRESSION_LENGTH) {
    const problem = `an expression has ${text.length} characters, and the limit is ${MAX_EXPRESSION_LENGTH}`;
    throw new UserError({ code: "classad-syntax", problem, cure: "keep bulk data in a file" });
  }
  const lexer = new Lexer(text, syntax);
  const parser = new Parser(lexer, nesting);
  const expr = parser.whole();
  if (lexer.token !== "end") parser.expected("an operator");
  return expr;
}

export class Parser {
  private tokenLimit = MAX_TOKENS;

  constructor(
    private readonly lexer: Lexer,
    private nesting = 0,
  ) {
    lexer.advance();
  }

  /** An expression that is safe to walk by recursion. */
  whole(): Expr {
    const from = this.lexer.count;
    this.tokenLimit = from + MAX_TOKENS;
    const expr = this.expression();
    if (this.lexer.count - from > MAX_HEIGHT && isTallerThan(expr, MAX_HEIGHT)) {
      this.lexer.fail(`more than ${MAX_HEIGHT} operators are chained`, SIMPLIFY);
    }
    return expr;
  }

  /** What follows the `[` of an ad. */
  entries(value: () => Expr): Entry[] {
    const entries: Entry[] = [];
    while (!this.accept("]")) {
      if (this.accept(";")) continue;
      const name = this.name();
      this.expect("=");
      entries.push([name, value()]);
      if (this.lexer.token !== "]") this.expect(";");
    }
    return entries;
  }

  accept(token: string): boolean {
    if (this.lexer.token !== token) return false;
    this.lexer.advance();
    return true;
  }

  expect(token: string): void {
    if (!this.accept(token)) this.expected(`'${token}'`);
  }

  expected(what: string): never {
    const { token, name } = this.lexer;
    this.lexer.fail(`expected ${what} but found ${this.lexer.describeToken()}`, cureFor(token, name, what));
  }

  private expression(): Expr {
    this.descend();
    const expr = this.conditional(this.infix(PRECEDENCE["||"]));
    this.nesting--;
    return expr;
  }

  private descend(): void {
    if (++this.nesting > MAX_NESTING) this.lexer.fail(`nesting is deeper than ${MAX_NESTING} levels`, SIMPLIFY);
  }

  private conditional(condition: Expr): Expr {
    if (!this.accept("?")) return condition;
    // Written with a space, ?: binds as loosely as a conditional.
    if (this.accept(":")) return { kind: "binary", operator: "?:", left: condition, right: this.expression() };
    const ifTrue = this.expression();
    this.expect(":");
    return { kind: "conditional", condition, ifTrue, ifFalse: this.expression() };
  }

  private infix(loosest: number): Expr {
    let left = this.unary();
    for (;;) {
      const precedence = INFIX.get(this.lexer.token);
      if (precedence === undefined || precedence < loosest) return left;
      const operator = this.lexer.token as BinaryOperator | LogicalOperator;
      if (operator === "&&" || operator === "||") {
        const operands = [left];
        while (this.accept(operator)) operands.push(this.infix(precedence + 1));
        left = { kind: "logical", operator, operands };
      } else {
        this.lexer.advance();
        left = { kind: "binary", operator, left, right: this.infix(precedence + 1) };
      }
    }
  }

  private unary(): Expr {
    const operator = this.lexer.token;
    if (operator === "-" || operator === "+" || operator === "!" || operator === "~") {
      this.lexer.advance();
      return { kind: "unary", operator, operand: this.nestedUnary() };
    }
    const left = this.postfix(this.primary());
    return this.accept("?:") ? { kind: "binary", operator: "?:", left, right: this.nestedUnary() } : left;
  }

  private nestedUnary(): Expr {
    this.descend();
    const expr = this.unary();
    this.nesting--;
    return expr;
  }

  private postfix(primary: Expr): Expr {
    for (let base = primary; ; ) {
      if (this.accept(".")) base = selection(base, this.name());
      else if (this.accept("[")) base = { kind: "index", base, index: this.closedBy("]") };
      else return base;
    }
  }

  private primary(): Expr {
    if (this.lexer.count > this.tokenLimit)
      this.lexer.fail(`an expression has more than ${MAX_TOKENS} parts`, SIMPLIFY);
    const { value, name } = this.lexer;
    if (this.accept("literal")) return { kind: "literal", value };
    if (this.accept("name")) {
      return this.accept("(") ? call(name, this.items(")")) : { kind: "attribute", scope: "bare", prefix: "", name };
    }
    if (this.accept("(")) return { kind: "parentheses", inner: this.closedBy(")") };
    if (this.accept("{")) return { kind: "list", items: this.items("}") };
    if (this.accept("[")) return recordOf(this.entries(() => this.expression()));
    if (this.accept(".")) return { kind: "attribute", scope: "root", prefix: ".", name: this.name() };
    this.expected("a value");
  }

  private closedBy(bracket: string): Expr {
    const expr = this.expression();
    this.expect(bracket);
    return expr;
  }

  private items(bracket: string): Expr[] {
    const items: Expr[] = [];
    if (this.accept(bracket)) return items;
    do items.push(this.expression());
    while (this.accept(",") || (bracket === ")" && this.accept(";")));
    this.expect(bracket);
    return items;
  }

  private name(): string {
    const { name } = this.lexer;
    if (!this.accept("name")) this.expected("an attribute name");
    return name;
  }
}

function selection(base: Expr, name: string): Expr {
  if (base.kind === "attribute" && base.scope === "bare") {
    const scope = keyOf(base.name);
    if (scope === "my" || scope === "target") return { kind: "attribute", scope, prefix: `${base.name}.`, name };
  }
  return { kind: "select", base, name };
}

/** A date has no literal of its own: it is written as a call. */
function call(name: string, args: Expr[]): Expr {
  const [only] = args;
  const text = args.length === 1 && only?.kind === "literal" && keyOf(name) === "abstime" ? only.value : undefined;
  const time = typeof text === "string" ? parseAbsoluteTime(text) : undefined;
  return time ? literal(time) : { kind: "call", name, args };
}

function isTallerThan(expr: Expr, height: number): boolean {
  return height === 0 || childrenOf(expr).some((child) => isTallerThan(child, height - 1));
}

function cureFor(token: string, name: string, wanted: string): string {
  if (token === "=") return "compare with == or =?=";
  if (token === "name" && /^(and|or|not)$/i.test(name)) return "write && for and, || for or, and ! for not";
  if (token === "end") return wanted.startsWith("'") ? `add the missing ${wanted}` : "complete the expression";
  if (")]}".includes(token)) return "check that the brackets pair up, and that no operand is missing";
  return "put text in double quotes, and an operator between each two values";
}
