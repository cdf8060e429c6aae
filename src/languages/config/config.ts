import { type Complaint, type SourcePosition, UserError } from "../../base/errors.ts";
import type { Expr } from "../classad/index.ts";
import { located } from "../macros/index.ts";
import { defaultOf } from "./knobs/table.ts";
import type { Definition, Settings } from "./settings.ts";
import { booleanOf, expressionOf, listOf, numberOf } from "./values.ts";

/** A configuration as one subsystem sees it. It never changes: a reconfig reads a new one. */
export class Config {
  readonly #texts = new Map<string, string | undefined>();
  readonly #expressions = new Map<string, Expr>();

  constructor(
    /** The definitions behind the values, for tools that explain them. */
    readonly settings: Settings,
    /** The files read, includes aside. Empty only in a personal pool. */
    readonly files: readonly string[],
    /** What `warning :` lines said. */
    readonly warnings: readonly Complaint[],
    /** The same files as another daemon would read them. */
    readonly forSubsystem: (subsystem: string, localName?: string) => Config,
  ) {}

  /** The expanded value. An empty one is undefined. */
  get(name: string): string | undefined {
    if (!this.#texts.has(name)) this.#texts.set(name, this.settings.get(name));
    return this.#texts.get(name);
  }

  string(name: string): string {
    return this.get(name) ?? "";
  }

  integer(name: string, fallback?: number): number {
    return Math.trunc(this.number(name, fallback));
  }

  number(name: string, fallback?: number): number {
    return this.#typed(name, fallback, numberOf);
  }

  boolean(name: string, fallback?: boolean): boolean {
    return this.#typed(name, fallback, booleanOf);
  }

  list(name: string): string[] {
    return listOf(this.string(name));
  }

  expr(name: string): Expr | undefined {
    if (this.string(name).trim() === "") return undefined;
    const expr = this.#expressions.get(name) ?? this.#typed(name, undefined, expressionOf);
    this.#expressions.set(name, expr);
    return expr;
  }

  /** Whether the site gives the knob a value, in a file or in the environment. */
  isSet(name: string): boolean {
    return this.#siteDefinition(name) !== undefined && this.get(name) !== undefined;
  }

  /** The names that the site defines, as spelled, less any prefix that applies to this subsystem. */
  names(): string[] {
    const names = new Map<string, string>();
    for (const definition of this.settings.definitions()) {
      const bare = definition.name.slice(definition.name.lastIndexOf(".") + 1);
      const name = this.settings.find(bare) === definition ? bare : definition.name;
      names.set(name.toLowerCase(), name);
    }
    return [...names.values()];
  }

  originOf(name: string): SourcePosition | undefined {
    return this.#siteDefinition(name)?.at;
  }

  #siteDefinition(name: string): Definition | undefined {
    const definition = this.settings.find(name);
    return definition?.at ? definition : undefined;
  }

  /** A number or a boolean that the site has emptied goes back to its default. */
  #typed<T>(name: string, fallback: T | undefined, convert: (name: string, text: string) => T): T {
    try {
      const text = this.get(name);
      if (text?.trim()) return convert(name, text);
      if (fallback !== undefined) return fallback;
      const standard = defaultOf(name.toLowerCase());
      if (standard) return convert(name, this.settings.macros.expand(standard.value));
      throw new UserError({ code: "bad-knob", problem: `${name} has no value`, cure: "set it in the configuration" });
    } catch (error) {
      throw located(error, this.originOf(name));
    }
  }
}
