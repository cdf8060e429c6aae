import { type ErrorInfo, type SourcePosition, UserError } from "../../base/errors.ts";
import { located, readStatements, type Source, type Statement } from "../macros/index.ts";
import { decodeUserText, plainExpression } from "../text.ts";
import { booleanOf, Config, listOf, patternOf, Settings, type Tolerance } from "./config.ts";
import type { ConfigHost } from "./host.ts";
import { indexFileOf, type Overrides, overrideKeyOf, persistentOverrides } from "./overrides.ts";
import { hasTemplate, templateSources } from "./templates/table.ts";

/** Who reads the configuration, and so which prefixed knobs apply. */
export interface Identity {
  /** `TOOL` by default. */
  readonly subsystem?: string;
  readonly localName?: string;
}

export interface ReadOptions extends Identity {
  /** Read in this order, before the local files that they name. A name that ends in `|` is a command. */
  readonly files: readonly string[];
  /** If given, it is told of each mistake, and reading goes on. */
  readonly onMistake?: (info: ErrorInfo) => void;
  /** The runtime values, for a daemon. Only then are the persistent ones read too. */
  readonly overrides?: Overrides;
  readonly tolerates?: Tolerance;
  /** Names in lower case whose definitions are left out. */
  readonly omitted?: ReadonlySet<string>;
}

/** Stands for the root file when only the environment is to be read. */
const ONLY_ENVIRONMENT = "ONLY_ENV";
const MAX_LOCAL_FILES = 1000;

export function readConfig(host: ConfigHost, options: ReadOptions): Config {
  return new ConfigReader(remembering(host), options).read();
}

/** So that every subsystem's view comes from the same bytes, and commands run once. */
export function remembering(host: ConfigHost): ConfigHost {
  const remember = <T>(fetch: (key: string) => T): ((key: string) => T) => {
    const known = new Map<string, { value: T }>();
    return (key) => {
      const entry = known.get(key) ?? { value: fetch(key) };
      known.set(key, entry);
      return entry.value;
    };
  };
  return {
    ...host,
    read: remember((path) => host.read(path)),
    run: remember((command) => host.run(command)),
    filesIn: remember((folder) => host.filesIn(folder)),
  };
}

class ConfigReader {
  readonly #settings: Settings;
  readonly #files: string[] = [];
  readonly #warnings: ErrorInfo[] = [];

  constructor(
    private readonly host: ConfigHost,
    private readonly options: ReadOptions,
  ) {
    this.#settings = new Settings(host, options.subsystem ?? "TOOL", options.localName);
  }

  read(): Config {
    const { files } = this.options;
    if (files[0] === ONLY_ENVIRONMENT) this.#files.push(ONLY_ENVIRONMENT);
    else if (files.length > 0) this.#readFiles(files);
    else this.#readUserFile();
    this.#readEnvironment();
    this.#useAutomaticTemplates();
    if (this.options.overrides) this.#override(this.options.overrides);
    const forSubsystem = (subsystem: string, localName?: string): Config =>
      new ConfigReader(this.host, { ...this.options, subsystem, localName }).read();
    return new Config(
      this.#settings,
      this.#files,
      files.length === 0,
      this.#warnings,
      forSubsystem,
      this.options.tolerates,
    );
  }

  #readFiles(roots: readonly string[]): void {
    for (const file of roots) this.#attempt(undefined, () => this.#readFile(file, "check its name, and CONDOR_CONFIG"));
    const folders = this.#settings.get("LOCAL_CONFIG_DIR");
    this.#readLocalFolders();
    this.#readLocalFiles();
    if (this.#settings.get("LOCAL_CONFIG_DIR") !== folders) this.#readLocalFolders();
    this.#readUserFile();
  }

  #readLocalFolders(): void {
    this.#attempt("LOCAL_CONFIG_DIR", () => {
      for (const folder of listOf(this.#settings.get("LOCAL_CONFIG_DIR") ?? "")) {
        const excluded = this.#excludedNames();
        const names = this.host.filesIn(folder).filter((name) => !excluded?.test(name));
        names.sort((left, right) => Buffer.compare(Buffer.from(left), Buffer.from(right)));
        for (const name of names) this.#readFile(`${folder.replace(/\/$/, "")}/${name}`);
      }
    });
  }

  #excludedNames(): RegExp | undefined {
    const knob = "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP";
    const pattern = this.#settings.get(knob);
    try {
      return pattern ? patternOf(pattern) : undefined;
    } catch (error) {
      throw located(error, this.#settings.find(knob)?.at);
    }
  }

  /** A local file may change the list, and then the rest of the new list is read in place of the old. */
  #readLocalFiles(): void {
    const done = new Set<string>();
    const nextFile = (): string | undefined => {
      const list = this.#settings.get("LOCAL_CONFIG_FILE")?.trim() ?? "";
      return (list.endsWith("|") ? [list] : listOf(list)).find((file) => !done.has(file));
    };
    const cure = "create it, or set REQUIRE_LOCAL_CONFIG_FILE = false";
    for (let file = nextFile(); file !== undefined; file = nextFile()) {
      if (done.add(file).size > MAX_LOCAL_FILES) {
        const problem = `LOCAL_CONFIG_FILE leads to more than ${MAX_LOCAL_FILES} files`;
        throw new UserError({ code: "macro-limit", problem, cure: "put them in a LOCAL_CONFIG_DIR" });
      }
      const knob = "REQUIRE_LOCAL_CONFIG_FILE";
      this.#attempt("LOCAL_CONFIG_FILE", () => {
        this.#readFile(file, booleanOf(knob, this.#settings.get(knob) ?? "true") ? cure : undefined);
      });
    }
  }

  #readUserFile(): void {
    const file = this.#settings.get("USER_CONFIG_FILE");
    const folder = file && this.host.userFolder();
    if (file && folder)
      this.#attempt(undefined, () => this.#readFile(file.startsWith("/") ? file : `${folder}/${file}`));
  }

  #readEnvironment(): void {
    for (const variable of Object.keys(this.host.environment)) {
      const [, name] = /^_condor_([\w.]+)$/i.exec(variable) ?? [];
      if (name === undefined) continue;
      const value = this.host.environment[variable]?.trim() ?? "";
      this.#settings.define({ name, value, at: { file: `environment variable ${variable}` } }, "environment");
    }
  }

  /** `AUTO_USE_ROLE_Submit = true` stands for a last line `use ROLE : Submit`. */
  #useAutomaticTemplates(): void {
    for (const { name, at } of this.#settings.definitions()) {
      const [, category, template] = /^AUTO_USE_([a-z]+)_(\w+)$/i.exec(name) ?? [];
      if (!at || !category || !template || !hasTemplate(category, template)) continue;
      this.#attempt(name, () => {
        if (booleanOf(name, this.#settings.get(name) ?? "false")) this.#use(category, template, at);
      });
    }
  }

  /** These come last, so that no `include` or `use` can depend on them. */
  #override(runtime: Overrides): void {
    const settings = this.#settings;
    const daemon = overrideKeyOf(settings);
    const knob = "ENABLE_PERSISTENT_CONFIG";
    this.#attempt(knob, () => {
      const folder = booleanOf(knob, settings.get(knob) ?? "false") && settings.get("PERSISTENT_CONFIG_DIR");
      const persistent = folder ? persistentOverrides(this.host, indexFileOf(folder, daemon)) : [];
      for (const override of persistent) settings.define(override, "file");
    });
    for (const { knob: name, value } of runtime.filter((override) => override.daemon === daemon))
      settings.define({ name, value, at: { file: "condor_config_val -rset" } }, "runtime");
  }

  /** The file may be absent unless there is a cure for that. */
  #readFile(file: string, cureIfAbsent?: string): void {
    const bytes = file.endsWith("|") ? this.host.run(file.slice(0, -1).trim()) : this.host.read(file);
    if (bytes) {
      this.#files.push(file);
      for (const statement of this.#statementsOf({ file, text: decodeUserText(bytes, file) })) this.#apply(statement);
    } else if (cureIfAbsent) {
      const problem = `the configuration file ${file} does not exist`;
      throw new UserError({ code: "missing-config", problem, cure: cureIfAbsent });
    }
  }

  #statementsOf(source: Source): Iterable<Statement> {
    const { host, options } = this;
    const { macros } = this.#settings;
    return readStatements(source, { dialect: "config", macros, host, hasTemplate, onMistake: options.onMistake });
  }

  #apply(statement: Statement, template?: string): void {
    try {
      if (statement.kind === "assignment") {
        if (this.options.omitted?.has(statement.name.toLowerCase())) return;
        this.#settings.define({ ...statement, value: plainExpression(statement.value) }, "file", template);
      } else if (statement.kind === "use") {
        this.#use(statement.category, statement.templates, statement.at, template);
      } else if (statement.kind === "warning") {
        this.#warnings.push({ code: "warning-statement", problem: statement.message, at: statement.at });
      }
    } catch (error) {
      this.#report(located(error, statement.at));
    }
  }

  /** What a template defines is put down to the `use` line in the site's file. */
  #use(category: string, templates: string, at: SourcePosition, outer?: string): void {
    for (const source of templateSources(category, templates)) {
      for (const statement of this.#statementsOf(source)) this.#apply({ ...statement, at }, outer ?? source.file);
    }
  }

  /** A mistake with no position of its own is put down to the line that sets `knob`. */
  #attempt(knob: string | undefined, step: () => void): void {
    const at = knob === undefined ? undefined : this.#settings.find(knob)?.at;
    try {
      step();
    } catch (error) {
      this.#report(located(error, at));
    }
  }

  #report(error: unknown): void {
    if (!(error instanceof UserError) || !this.options.onMistake || error.code === "macro-limit") throw error;
    this.options.onMistake(error.complaint);
  }
}
