import type { SourcePosition } from "../../base/errors.ts";
import { keyOf } from "../classad/cache.ts";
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

/** No macro can have this name. It is reported as read when a random number is drawn. */
const RANDOM = "$random";

/** What may differ from job to job, besides the variables of the queue statement. */
export const PER_JOB_VARIABLES = ["process", "procid", "step", "row", "itemindex", RANDOM];

const CONFIG_VARIABLES = new Set(["arch", "opsys", "opsysver", "opsysandver", "opsysmajorver", "spool"]);

/** The macros of a description at one queue statement, with those that the statement sets for each job. */
export class Variables {
  readonly macros: Expander;
  /** The lower-case names that anything has asked for, whether or not they were defined. */
  readonly asked: Set<string>;
  /** Is told of each lower-case name that is asked for. */
  onRead: ((key: string) => void) | undefined;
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
      random: () => {
        this.onRead?.(RANDOM);
        return submitter.random();
      },
      workingDirectory: submitter.folder,
    });
  }

  define(definition: Definition): void {
    this.#definitions.set(keyOf(definition.name), definition);
  }

  /** Hides the definitions of these names behind `place.values`, until the next call. */
  bindItems(names: readonly string[], at: SourcePosition): void {
    this.#items = new Map(names.map((name, index) => [keyOf(name), { name, value: "", at, index }]));
  }

  definitionOf(name: string): Definition | undefined {
    const key = keyOf(name);
    return this.#items.get(key) ?? this.#definitions.get(key);
  }

  names(): string[] {
    return Array.from(new Map([...this.#definitions, ...this.#items]).values(), ({ name }) => name);
  }

  setting(name: string): Setting | undefined {
    const key = keyOf(name);
    const definition = this.#items.get(key) ?? this.#definitions.get(key);
    if (!definition) {
      if (this.onRead) this.#note(key);
      return undefined;
    }
    const text = this.macros.macro(key, definition.at)?.trim();
    return text ? { name: definition.name, text, at: definition.at } : undefined;
  }

  #lookup(key: string): string | undefined {
    this.#note(key);
    const item = this.#items.get(key);
    if (item) return this.place.values[item.index] ?? "";
    if (key === "process" || key === "procid") return `${this.place.proc}`;
    if (key === "cluster" || key === "clusterid") return `${this.cluster}`;
    return this.#definitions.get(key)?.value ?? this.#automatic(key);
  }

  #automatic(key: string): string | undefined {
    switch (key) {
      case "step":
        return `${this.place.step}`;
      case "row":
      case "itemindex":
        return `${this.place.row}`;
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

  #note(key: string): void {
    this.asked.add(key);
    this.onRead?.(key);
  }
}

function timeVariable(key: string, nowSeconds: number): string | undefined {
  if (key === "submit_time") return `${nowSeconds}`;
  const now = new Date(nowSeconds * 1000);
  if (key === "year") return `${now.getFullYear()}`;
  if (key === "month") return `${now.getMonth() + 1}`.padStart(2, "0");
  return key === "day" ? `${now.getDate()}`.padStart(2, "0") : undefined;
}
