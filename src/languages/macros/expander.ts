import { type SourcePosition, UserError } from "../../base/errors.ts";
import type { Expr, Value } from "../classad/index.ts";
import { callFunction } from "./functions.ts";
import { checkLength, MACRO_LIMITS, pastLimit } from "./limits.ts";
import { located } from "./mistakes.ts";
import { type Part, parseTemplate, printTemplate, type Reference, type Template } from "./template.ts";

/** Where macros get their values. */
export interface MacroScope {
  /** The unexpanded value of a macro; `key` is its name in lower case. Asked afresh at every expansion. */
  lookup(key: string): string | undefined;
  environment(name: string): string | undefined;
  /** From 0 up to 1, for `$RANDOM_CHOICE` and `$RANDOM_INTEGER`. */
  random(): number;
  /** Where there is an ad, as in a transform, `$INT(MY.Name)` and its kin evaluate in it. */
  evaluate?(expr: Expr): Value;
  /** What `$Ff()` puts before a relative path. */
  readonly workingDirectory?: string;
}

const CACHED_TEMPLATES = 4096;

/** Expands macros. Each text is parsed once, so to expand it again, say for the next job, costs only the lookups. */
export class Expander {
  readonly #templates = new Map<string, Template>();
  /** The macros being expanded, outermost first. */
  readonly #chain: string[] = [];
  #steps = 0;
  #nesting = 0;

  constructor(readonly scope: MacroScope) {}

  /** A mistake in `text`, or in a macro that it names, is reported at `at`. */
  expand(text: string, at?: SourcePosition): string {
    if (!text.includes("$")) return text;
    if (this.#nesting++ === 0) this.#steps = 0;
    try {
      if (this.#nesting > MACRO_LIMITS.expansionDepth) {
        throw pastLimit(`macros refer to macros more than ${MACRO_LIMITS.expansionDepth} deep`, "shorten the chain");
      }
      return this.#expandTemplate(this.#templateOf(text));
    } catch (error) {
      throw located(error, at);
    } finally {
      this.#nesting--;
    }
  }

  /** The expanded value of a macro, if it has one. */
  macro(name: string, at?: SourcePosition): string | undefined {
    const key = name.toLowerCase();
    const text = this.scope.lookup(key);
    if (!text?.includes("$")) return text;
    try {
      this.#enter(key);
    } catch (error) {
      throw located(error, at);
    }
    try {
      return this.expand(text, at);
    } finally {
      this.#chain.pop();
    }
  }

  /**
   * What to store for `NAME = text`. Mentions of NAME itself, which `isSelf` recognises by their lower-case name, are
   * replaced now by the unexpanded value that they have so far. Every other macro waits.
   */
  resolveSelf(text: string, isSelf: (key: string) => boolean): string {
    if (!text.includes("$")) return text;
    const resolve = (template: Template): Template => template.flatMap(resolvePart);
    const resolvePart = (part: Part): Template => {
      if (typeof part === "string") return [part];
      if (part.kind === "reference") {
        const fallback = part.fallback && resolve(part.fallback);
        if (!isSelf(part.key)) return [fallback ? { ...part, fallback } : part];
        const previous = this.scope.lookup(part.key);
        if (previous) grow(previous);
        return previous ? [previous] : (fallback ?? []);
      }
      const [operand = ""] = printTemplate(part.inside).split(",", 1);
      const readsSelf = part.kind === "call" && part.name !== "ENV" && isSelf(operand.trim().toLowerCase());
      return [readsSelf ? this.expand(printTemplate([part])) : { ...part, inside: resolve(part.inside) }];
    };
    let grown = "";
    const grow = (more: string): void => {
      grown = checkLength(grown + more);
    };
    return checkLength(printTemplate(resolve(parseTemplate(text))));
  }

  #enter(key: string): void {
    const start = this.#chain.indexOf(key);
    if (start >= 0) {
      const circle = [...this.#chain.slice(start), key].map((name) => `$(${name.toUpperCase()})`).join(" -> ");
      throw new UserError({
        code: "macro-cycle",
        problem: `macros refer to each other in a circle: ${circle}`,
        cure: "give one of them a value that does not depend on the others",
      });
    }
    this.#chain.push(key);
  }

  #templateOf(text: string): Template {
    let template = this.#templates.get(text);
    if (!template) {
      if (this.#templates.size >= CACHED_TEMPLATES) this.#templates.clear();
      template = parseTemplate(text);
      this.#templates.set(text, template);
    }
    return template;
  }

  #expandTemplate(template: Template): string {
    let text = "";
    for (const part of template) text = checkLength(text + (typeof part === "string" ? part : this.#expandMacro(part)));
    return text;
  }

  #expandMacro(part: Exclude<Part, string>): string {
    if (++this.#steps > MACRO_LIMITS.expansionSteps) {
      throw pastLimit(
        `one value takes more than ${MACRO_LIMITS.expansionSteps} steps to expand`,
        "look for macros that repeat each other",
      );
    }
    if (part.kind === "reference") return this.#expandReference(part);
    const inside = this.#expandTemplate(part.inside);
    if (part.kind === "call") return callFunction(part.name, inside, this);
    const [computed, ...rest] = this.#templateOf(`$(${inside})`);
    const isReference = typeof computed === "object" && computed.kind === "reference" && rest.length === 0;
    return isReference ? this.#expandReference(computed) : `$(${inside})`;
  }

  #expandReference({ key, fallback }: Reference): string {
    if (key === "dollar") return "$";
    if (fallback && !this.scope.lookup(key)) return this.#expandTemplate(fallback);
    return this.macro(key) ?? "";
  }
}
