import { type ClassAd, type Environment, type Expr, evaluate, printExpr, type Value } from "../classad/index.ts";
import type { Config } from "../config/index.ts";
import type { MacroScope } from "../macros/index.ts";

/** Unexpanded values by name in lower case. A variable of the environment goes by `$` and its name. */
type Knobs = ReadonlyMap<string, string>;

const MENTION = /(?:\$(\w*)\(\s*|defined\s+|,\s*)([\w.]+)(?=(\$?))/gi;

/** A transform's macros are expanded for each job, but those of one in the form of a ClassAd are the configuration's. */
export function transformTextOf(config: Config, knob: string): string {
  const text = config.settings.find(knob)?.value.trim() ?? "";
  return text.startsWith("[") ? config.string(knob) : text;
}

/** All that a transform may read of the configuration, so that it can be applied away from it. */
export function knobsReadBy(text: string, config: Config): [string, string][] {
  const knobs = new Map<string, string>();
  const texts = [text];
  for (const next of texts) {
    for (const [, call, name = "", isComputed] of next.matchAll(MENTION)) {
      const key = name.toLowerCase();
      // `$(LIMIT_$(MY.Owner))` may read any knob that starts so.
      const candidates = isComputed ? config.names().map((other) => other.toLowerCase()) : [key];
      for (const known of call === "ENV" ? [`$${name}`] : candidates.filter((other) => other.startsWith(key))) {
        const value = call === "ENV" ? config.settings.environment(name) : config.settings.lookup(known);
        if (value === undefined || knobs.has(known)) continue;
        knobs.set(known, value);
        texts.push(value);
      }
    }
  }
  return [...knobs];
}

/** The macros of one application: the transform's own, the ad's attributes as `MY.Name`, and the site's knobs. */
export class TransformScope implements MacroScope {
  readonly own = new Map<string, string>();

  constructor(
    private readonly ad: ClassAd,
    private readonly knobs: Knobs,
    private readonly env: Environment,
  ) {}

  lookup(key: string): string | undefined {
    if (!key.startsWith("my.")) return this.own.get(key) ?? this.knobs.get(key);
    const expr = definedIn(this.ad, key.slice("my.".length));
    return expr && macroTextOf(expr);
  }

  evaluate(expr: Expr): Value {
    return evaluate(expr, this.ad, undefined, this.env);
  }

  environment(name: string): string | undefined {
    return this.knobs.get(`$${name}`);
  }

  random(): number {
    return this.env.random();
  }
}

export function definedIn(ad: ClassAd, name: string): Expr | undefined {
  const expr = ad.get(name);
  return expr?.kind === "literal" && expr.value === undefined ? undefined : expr;
}

/** A string loses its quotes. What a user wrote is never expanded in its turn. */
export function macroTextOf(expr: Expr): string {
  const text = expr.kind === "literal" && typeof expr.value === "string" ? expr.value : printExpr(expr);
  return text.replaceAll("$", "$(DOLLAR)");
}
