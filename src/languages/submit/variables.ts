import type { SourcePosition } from "../../base/errors.ts";
import { Expander } from "../macros/index.ts";
import type { Setting, Submitter } from "./job.ts";

export interface Definition {
  /** As spelled, except that `+Name` is `MY.Name`. */
  readonly name: string;
  /** Unexpanded. */
  readonly value: string;
  readonly at: SourcePosition;
}

/** Which job is being described. */
export interface JobPlace {
  readonly proc: number;
  readonly step: number;
  readonly row: number;
  /** One for each variable of the queue statement. */
  readonly values: readonly string[];
}

const CONFIG_VARIABLES = new Set(["arch", "opsys", "opsysver", "opsysandver", "opsysmajorver", "spool"]);

/** The macros of a description at one queue statement, with those that the statement sets for each job. */
export class Variables {
  readonly macros: Expander;
  /** The lower-case names that anything has asked for, whether or not they were defined. */
  readonly asked: Set<string>;
  /** Counts lookups whose answer may differ for the next job. */
  variedCount = 0;
  cluster = 1;
  place: JobPlace = { proc: 0, step: 0, row: 0, values: [] };
  readonly #definitions = new Map<string, Definition>();
  #items = new Map<string, Definition & { readonly index: number }>();

  constructor(
    private readonly submitter: Submitter,
    private readonly submitFile: string | undefined,
    asked: Iterable<string> = [],
  ) {
    this.asked = new Set(asked);
    this.macros = new Expander({
      lookup: (key) => this.#lookup(key),
      environment: (name) => (Object.hasOwn(submitter.environment, name) ? submitter.environment[name] : undefined),
      random: () => this.#varying(submitter.random()),
      workingDirectory: submitter.folder,
    });
  }

  define(definition: Definition): void {
    this.#definitions.set(definition.name.toLowerCase(), definition);
  }

  /** Hides the definitions of these names behind `place.values`, until the next call. */
  bindItems(names: readonly string[], at: SourcePosition): void {
    this.#items = new Map(names.map((name, index) => [name.toLowerCase(), { name, value: "", at, index }]));
  }

  definitionOf(name: string): Definition | undefined {
    const key = name.toLowerCase();
    return this.#items.get(key) ?? this.#definitions.get(key);
  }

  names(): string[] {
    return Array.from(new Map([...this.#definitions, ...this.#items]).values(), ({ name }) => name);
  }

  setting(name: string): Setting | undefined {
    const key = name.toLowerCase();
    const definition = this.#items.get(key) ?? this.#definitions.get(key);
    if (!definition) {
      this.asked.add(key);
      return undefined;
    }
    const text = this.macros.macro(key, definition.at)?.trim();
    return text ? { name: definition.name, text, at: definition.at } : undefined;
  }

  #lookup(key: string): string | undefined {
    this.asked.add(key);
    const item = this.#items.get(key);
    if (item) return this.#varying(this.place.values[item.index] ?? "");
    if (key === "process" || key === "procid") return this.#varying(`${this.place.proc}`);
    if (key === "cluster" || key === "clusterid") return `${this.cluster}`;
    return this.#definitions.get(key)?.value ?? this.#automatic(key);
  }

  #automatic(key: string): string | undefined {
    switch (key) {
      case "step":
        return this.#varying(`${this.place.step}`);
      case "row":
      case "itemindex":
        return this.#varying(`${this.place.row}`);
      case "jobid":
        return "$(ClusterId).$(ProcId)";
      case "joblistid":
        return "$(ClusterId)";
      case "node":
        return /^parallel$/i.test(this.setting("universe")?.text ?? "") ? "#pArAlLeLnOdE#" : undefined;
      case "submit_file":
        return this.submitFile;
      case "islinux":
        return "1";
      case "iswindows":
        return "0";
      default:
        return CONFIG_VARIABLES.has(key)
          ? this.submitter.config.get(key)
          : timeVariable(key, this.submitter.nowSeconds);
    }
  }

  #varying<Answer>(answer: Answer): Answer {
    this.variedCount++;
    return answer;
  }
}

function timeVariable(key: string, nowSeconds: number): string | undefined {
  if (key === "submit_time") return `${nowSeconds}`;
  const now = new Date(nowSeconds * 1000);
  if (key === "year") return `${now.getFullYear()}`;
  if (key === "month") return `${now.getMonth() + 1}`.padStart(2, "0");
  return key === "day" ? `${now.getDate()}`.padStart(2, "0") : undefined;
}
