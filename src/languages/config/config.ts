import { type ErrorInfo, type SourcePosition, UserError } from "../../base/errors.ts";
import { type Expr, evaluate, parseExpr, toNumber } from "../classad/index.ts";
import { type Assignment, Expander, excerpt, located, type MacroScope } from "../macros/index.ts";
import type { ConfigHost, Facts, KnobReader } from "./host.ts";
import { defaultOf, namesWithDefaults } from "./knobs/table.ts";

/** Whether a fault in this knob is passed over, so that the knob has its default. */
export type Tolerance = (config: Config, name: string) => boolean;

/** A configuration as one subsystem sees it. It never changes: a reconfig reads a new one. */
export class Config {
  readonly #texts = new Map<string, string | undefined>();
  readonly #expressions = new Map<string, Expr>();

  constructor(
    /** The definitions behind the values, for tools that explain them. */
    readonly settings: Settings,
    /** The files read, includes aside. */
    readonly files: readonly string[],
    /** It has no root file, and so has at most the user's own. */
    readonly isPersonal: boolean,
    /** What `warning :` lines said. */
    readonly warnings: readonly ErrorInfo[],
    /** The same files as another daemon would read them. */
    readonly forSubsystem: (subsystem: string, localName?: string) => Config,
    private readonly tolerates?: Tolerance,
  ) {}

  /** The same definitions, in which every fault is an error. */
  strict(): Config {
    return new Config(this.settings, this.files, this.isPersonal, this.warnings, this.forSubsystem);
  }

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
    return this.typed(name, fallback, numberOf);
  }

  positive(name: string): number {
    return this.typed(name, undefined, positiveOf);
  }

  /** In lower case. The first of the words is the default. */
  oneOf<Word extends string>(name: string, words: readonly [Word, ...Word[]]): Word {
    return this.typed(name, words[0], (_name, text) => {
      const word = words.find((known) => known === text.trim().toLowerCase());
      if (word) return word;
      throw badValue(name, text, `one of ${words.join(", ")}`, "write one of those");
    });
  }

  boolean(name: string, fallback?: boolean): boolean {
    return this.typed(name, fallback, booleanOf);
  }

  list(name: string): string[] {
    return listOf(this.string(name));
  }

  expr(name: string): Expr | undefined {
    const expr = this.#expressions.get(name) ?? this.#read(name, expressionOf);
    if (expr) this.#expressions.set(name, expr);
    return expr;
  }

  /** What `convert` makes of the value. One that the site has emptied goes back to its default. */
  typed<T>(name: string, fallback: T | undefined, convert: (name: string, text: string) => T): T {
    const value = this.#read(name, convert) ?? fallback ?? this.#standard(name, convert);
    if (value !== undefined) return value;
    const problem = `${name} has no value`;
    throw new UserError({ code: "bad-knob", problem, cure: "set it in the configuration", at: this.originOf(name) });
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

  #read<T>(name: string, convert: (name: string, text: string) => T): T | undefined {
    try {
      const text = this.get(name);
      return text?.trim() ? convert(name, text) : undefined;
    } catch (error) {
      if (error instanceof UserError && this.tolerates?.(this, name)) return this.#standard(name, convert);
      throw located(error, this.originOf(name));
    }
  }

  #standard<T>(name: string, convert: (name: string, text: string) => T): T | undefined {
    const standard = defaultOf(name.toLowerCase());
    return standard && convert(name, this.settings.macros.expand(standard.value));
  }
}

export const MOVE_COMMENT = "move the comment to a line of its own: after a value, # is part of it";

const POSIX_CLASSES = new Map(
  Object.entries({ digit: "0-9", lower: "a-z", upper: "A-Z", alpha: "A-Za-z", alnum: "A-Za-z0-9", space: "\\s" }),
);

export function listOf(text: string): string[] {
  return text.split(/[,\s]+/).filter(Boolean);
}

function expressionOf(name: string, text: string): Expr {
  try {
    return parseExpr(text);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const { problem, cure } = error.complaint;
    throw new UserError({ code: "bad-knob", problem: `${name} is not a valid expression: ${problem}`, cure });
  }
}

/** A number may be given as arithmetic, such as `8 * 1024`. */
function numberOf(name: string, text: string): number {
  if (/^\s*-?\d{1,15}\s*$/.test(text)) return Number(text);
  const number = constantOf(text);
  if (number !== undefined && Number.isFinite(number)) return number;
  throw badValue(name, text, "a number", "give a number without units, or arithmetic on numbers");
}

function positiveOf(name: string, text: string): number {
  const number = numberOf(name, text);
  if (number > 0) return number;
  throw badValue(name, text, "above 0", "give a number above 0");
}

export function booleanOf(name: string, text: string): boolean {
  if (/^\s*(true|yes|t)\s*$/i.test(text)) return true;
  if (/^\s*(false|no|f)\s*$/i.test(text)) return false;
  const number = constantOf(text);
  if (number !== undefined) return number !== 0;
  throw badValue(name, text, "true or false", "write true or false");
}

/** A regular expression, with the bits of PCRE that are usual in one for names. */
export function patternOf(text: string): RegExp {
  const source = text
    .replace(/^\(\?i\)/, "")
    .replace(/\[:(\w+):\]/g, (whole, name: string) => POSIX_CLASSES.get(name) ?? whole);
  try {
    return new RegExp(source, text.startsWith("(?i)") ? "i" : "");
  } catch {
    const problem = `"${excerpt(text)}" is not a valid regular expression`;
    throw new UserError({ code: "bad-pattern", problem, cure: "check its brackets, and write .* for any text" });
  }
}

function constantOf(text: string): number | undefined {
  try {
    return toNumber(evaluate(parseExpr(text)));
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

function badValue(name: string, text: string, wanted: string, cure: string): UserError {
  return new UserError({
    code: "bad-knob",
    problem: `${name} must be ${wanted}, not "${excerpt(text)}"`,
    cure: text.includes("#") ? MOVE_COMMENT : cure,
  });
}

/** `FULL_HOSTNAME` and `HOSTNAME`, from the system's own idea of its name and the knobs that override it. */
export function hostNameFacts(systemName: () => string): Facts {
  function fullName(knob: KnobReader): string {
    const domain = knob("DEFAULT_DOMAIN_NAME")?.replace(/^\./, "");
    const isFromAddress = domain && /^(true|1)$/i.test(knob("NO_DNS") ?? "");
    const name = knob("NETWORK_HOSTNAME") ?? (isFromAddress && knob("IP_ADDRESS")?.replace(/[.:]/g, "-"));
    const chosen = name || systemName();
    return domain && !chosen.includes(".") ? `${chosen}.${domain}` : chosen;
  }
  return { FULL_HOSTNAME: fullName, HOSTNAME: (knob) => fullName(knob).split(".")[0] };
}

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

interface Helper {
  /** The subsystem that does its work. */
  readonly reader: string;
  /** The knobs that it reads in HTCondor. Others, such as `STARTER.LOG`, must not change the reader. */
  readonly knobs: RegExp;
}

/** The processes that HTCondor starts for each job, by their prefixes in lower case. */
const HELPERS: Readonly<Record<string, Helper>> = {
  starter: {
    reader: "STARTD",
    knobs:
      /^(USER_JOB_WRAPPER$|MOUNT_|CGROUP_|BASE_CGROUP$|DISABLE_SWAP_|SINGULARITY|DOCKER|STARTER_|ENABLE_URL_TRANSFERS$|FILETRANSFER_PLUGINS$|MAX_FILE_TRANSFER_|\w*SLOT[\d_]*_USER$|\w*DEFAULT_CONTAINER|JOB_RENICE_|USE_PID_NAMESPACES$|\w+_CPU_AFFINITY$|ENABLE_PEEK_JOB$|NO_JOB_NETWORKING$|\w+_HOOK_)/i,
  },
  shadow: { reader: "SCHEDD", knobs: /^(MAX_TRANSFER_|LIMIT_DIRECTORY_ACCESS$|ALLOW_TRANSFER_REMAP_TO_MKDIR$)/i },
};

/** The prefix, in lower case and with its dot, that comes before the subsystem's own for these knobs. */
function helperOf(subsystem: string): { prefix: string; knobs: RegExp } | undefined {
  const [name, helper] = Object.entries(HELPERS).find(([, { reader }]) => reader === subsystem.toUpperCase()) ?? [];
  return helper && { prefix: `${name}.`, knobs: helper.knobs };
}

/** Whether a name such as `STARTER.USER_JOB_WRAPPER` is read. */
export function isReadForHelper(fullName: string): boolean {
  const [prefix = "", name = ""] = fullName.toLowerCase().split(".");
  return Object.hasOwn(HELPERS, prefix) && HELPERS[prefix]?.knobs.test(name) === true;
}
