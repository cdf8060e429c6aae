import type { SourcePosition } from "../../base/errors.ts";
import { type Assignment, Expander, type MacroScope } from "../macros/index.ts";
import type { ConfigHost, Facts } from "./host.ts";
import { defaultOf, namesWithDefaults } from "./knobs/table.ts";
import { helperOf } from "./prefixes.ts";

export interface Definition {
  /** As first spelled, with any prefix. */
  readonly name: string;
  /** Unexpanded, except for mentions of itself. */
  readonly value: string;
  readonly source: "file" | "environment" | "runtime" | "detected" | "default";
  readonly at?: SourcePosition;
  /** The template that made it, such as `ROLE:Execute`. */
  readonly template?: string;
  /** Words between the name and the equals sign, which were dropped. */
  readonly stray?: string;
}

const SUBSYSTEM_FLAGS = [
  "Master",
  "Collector",
  "Negotiator",
  "Schedd",
  "Shadow",
  "Startd",
  "Starter",
  "Submit",
  "Tool",
];

/** The definitions that one subsystem has read, over the host's facts, over the defaults. */
export class Settings implements MacroScope {
  readonly macros = new Expander(this);
  /** Every definition in the order read, also those replaced later. */
  readonly history: Definition[] = [];
  /** The lower-case names that have been looked up, as by `if` and `include` lines. */
  readonly consulted = new Set<string>();
  readonly #definitions = new Map<string, Definition>();
  /** In lower case, the most specific first. */
  readonly #prefixes: readonly string[];
  readonly #helper: ReturnType<typeof helperOf>;
  readonly #fixedFacts: Facts;
  readonly #readForFacts = new Set<string>();

  constructor(
    private readonly host: ConfigHost,
    readonly subsystem: string,
    readonly localName: string | undefined,
  ) {
    const local = localName === undefined ? [] : [`${subsystem}.${localName}.`, `${localName}.`];
    this.#prefixes = [...local, `${subsystem}.`, ""].map((prefix) => prefix.toLowerCase());
    this.#helper = helperOf(subsystem);
    const flags = SUBSYSTEM_FLAGS.map((name) => name.toUpperCase()).map((name) => [
      `IS${name}`,
      () => String(name === subsystem.toUpperCase()),
    ]);
    this.#fixedFacts = {
      ...host.fixedFacts,
      ...Object.fromEntries(flags),
      SUBSYSTEM: () => subsystem,
      LOCALNAME: () => localName ?? subsystem,
    };
  }

  define(assignment: Omit<Assignment, "kind">, source: "file" | "environment" | "runtime", template?: string): void {
    const key = assignment.name.toLowerCase();
    const isSelf = (mentioned: string): boolean =>
      this.#prefixesOf(mentioned).some((prefix) => prefix + mentioned === key);
    const wasConsulted = this.consulted.has(key);
    const value = this.macros.resolveSelf(assignment.value, isSelf);
    if (!wasConsulted) this.consulted.delete(key);
    const name = this.#definitions.get(key)?.name ?? assignment.name;
    const definition: Definition = { name, value, source, at: assignment.at, template, stray: assignment.stray };
    this.history.push(definition);
    if (!this.isFixed(name)) this.#definitions.set(key, definition);
  }

  /** The definition in force for a name, given this subsystem's prefixes. */
  find(name: string): Definition | undefined {
    const key = name.toLowerCase();
    for (const prefix of this.#prefixesOf(key)) {
      const definition = this.#definitions.get(prefix + key);
      if (definition) return definition;
    }
    return this.#detect(name.toUpperCase()) ?? defaultOf(key);
  }

  /** The definitions of files and the environment that were not replaced. */
  definitions(): Definition[] {
    return [...this.#definitions.values()];
  }

  /** Every name that has a value without being defined. */
  builtInNames(): string[] {
    return [...Object.keys(this.#fixedFacts), ...Object.keys(this.host.facts), ...namesWithDefaults()];
  }

  isFixed(name: string): boolean {
    return Object.hasOwn(this.#fixedFacts, name.toUpperCase());
  }

  /** The expanded value; an empty one is undefined. */
  get(name: string): string | undefined {
    const definition = this.find(name);
    if (!definition?.value.includes("$")) return definition?.value || undefined;
    return this.macros.macro(name, definition.at) || undefined;
  }

  lookup(key: string): string | undefined {
    this.consulted.add(key);
    return this.find(key)?.value;
  }

  environment(name: string): string | undefined {
    return Object.hasOwn(this.host.environment, name) ? this.host.environment[name] : undefined;
  }

  random(): number {
    return this.host.random();
  }

  #prefixesOf(key: string): readonly string[] {
    return this.#helper?.knobs.test(key) ? [this.#helper.prefix, ...this.#prefixes] : this.#prefixes;
  }

  #detect(name: string): Definition | undefined {
    const value = (this.#fixedFacts[name] ?? this.host.facts[name])?.((knob) => this.#readForFact(knob));
    return value === undefined ? undefined : { name, value: String(value), source: "detected" };
  }

  /** A fact depends on knobs, which may mention it, as in `NETWORK_HOSTNAME = $(HOSTNAME)-ib`. There they are unset. */
  #readForFact(knob: string): string | undefined {
    if (this.#readForFacts.has(knob)) return undefined;
    this.#readForFacts.add(knob);
    try {
      return new Expander(this).macro(knob) || undefined;
    } finally {
      this.#readForFacts.delete(knob);
    }
  }
}
