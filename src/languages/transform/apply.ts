import { type ClassAd, type Environment, type Expr, isTrue, literal, parseExpr, TextCache } from "../classad/index.ts";
import { Conditionals, Expander, located } from "../macros/index.ts";
import { definedIn, macroTextOf, TransformScope } from "./macros.ts";
import { NamePattern } from "./name-pattern.ts";
import { type Command, requireName, type Transform } from "./parse.ts";

interface Surroundings {
  readonly env: Environment;
  readonly knobs?: ReadonlyMap<string, string>;
  /** Commands pass over these attributes. */
  isFixed(name: string): boolean;
  /** Is told of each command, with its macros expanded. */
  readonly trace?: (line: string) => void;
}

/** The jobs of a cluster mostly expand to the same text, and then share one compiled expression. */
const expressions = new TextCache((text) => parseExpr(text), 1 << 20);

/** Writes the changes into `ad`, whose parents stay as they are. A deleted attribute of theirs becomes `undefined`. */
export function applyTransform(transform: Transform, ad: ClassAd, surroundings: Surroundings): void {
  const application = new Application(ad, surroundings);
  const { requirements, statements } = transform;
  let at = requirements?.at;
  try {
    if (requirements && !application.holds(requirements.text)) return;
    const branches = new Conditionals(application);
    for (const statement of statements) {
      at = statement.at;
      if ("text" in statement) branches.take(statement.text, at);
      else if (branches.isSkipping) continue;
      else if (statement.kind === "macro") application.define(statement.name, statement.value);
      else application.perform(statement);
    }
  } catch (error) {
    throw located(error, at);
  }
}

class Application {
  readonly macros: Expander;
  private readonly scope: TransformScope;

  constructor(
    private readonly ad: ClassAd,
    private readonly surroundings: Surroundings,
  ) {
    this.scope = new TransformScope(ad, surroundings.knobs ?? new Map(), surroundings.env);
    this.macros = new Expander(this.scope);
  }

  holds(text: string): boolean {
    return isTrue(this.scope.evaluate(expressions.get(this.macros.expand(text))));
  }

  define(name: string, value: string): void {
    const key = name.toLowerCase();
    const resolved = this.macros.resolveSelf(value, (mentioned) => mentioned === key);
    this.scope.own.set(key, resolved);
  }

  perform(command: Command): void {
    const { kind } = command;
    const [subject, operand] = [this.macros.expand(command.subject), this.macros.expand(command.operand).trim()];
    this.surroundings.trace?.(`${kind} ${subject}${operand && ` to ${operand}`}`);
    switch (kind) {
      case "SET":
        return this.set(subject, expressions.get(operand));
      case "DEFAULT":
        return definedIn(this.ad, subject) ? undefined : this.set(subject, expressions.get(operand));
      case "EVALSET":
        return this.set(subject, this.valueOf(operand));
      case "EVALMACRO":
        return void this.scope.own.set(subject.toLowerCase(), macroTextOf(this.valueOf(operand)));
      case "COPY":
      case "RENAME":
      case "DELETE":
        return this.move(kind, subject, operand);
    }
  }

  private valueOf(text: string): Expr {
    return literal(this.scope.evaluate(expressions.get(text)));
  }

  /** All are read before any is written, since a new name may be one of the old ones. */
  private move(kind: "COPY" | "RENAME" | "DELETE", subject: string, operand: string): void {
    const pairs: [string, string][] = subject.startsWith("/")
      ? new NamePattern(subject).select(this.ad.names(), operand)
      : [[subject, operand]];
    const moves = pairs.flatMap(([from, to]) => {
      const expr = definedIn(this.ad, from);
      return expr ? { from, to, expr } : [];
    });
    if (kind !== "COPY") for (const { from } of moves) this.remove(from);
    if (kind !== "DELETE") for (const { to, expr } of moves) this.set(to, expr);
  }

  private remove(name: string): void {
    if (this.surroundings.isFixed(name)) return;
    this.ad.delete(name);
    if (this.ad.has(name)) this.ad.set(name, literal(undefined));
  }

  private set(name: string, expr: Expr): void {
    if (!this.surroundings.isFixed(name)) this.ad.set(this.ad.has(name) ? name : requireName(name), expr);
  }
}
