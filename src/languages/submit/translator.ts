import type { Complaint, SourcePosition } from "../../base/errors.ts";
import type { Field } from "../classad/index.ts";
import { located } from "../macros/index.ts";
import type { Job, Setting, Step, SubmitOptions, Submitter } from "./job.ts";
import type { Variables } from "./variables.ts";
import type { Warnings } from "./warnings.ts";

export interface Attribute {
  readonly name: string;
  /** Undefined where a job lacks an attribute that the first one has. */
  readonly field: Field | undefined;
}

/** By lower-case name. */
export type Attributes = Map<string, Attribute>;

export interface Translation {
  readonly submitter: Submitter;
  readonly options: SubmitOptions;
  readonly variables: Variables;
  readonly warnings: Warnings;
  readonly initial: Attributes;
}

export function sameField(a: Field | undefined, b: Field | undefined): boolean {
  return a === b || (typeof a === "object" && typeof b === "object" && a.expr === b.expr);
}

/**
 * Translates the jobs of one queue statement. The first job takes every step, which shows what each one reads. A later
 * job takes only the steps that read a per-job variable, and those that read an attribute which has thereby changed.
 */
export class Translator implements Job {
  readonly submitter: Submitter;
  readonly options: SubmitOptions;
  /** The first job's attributes. */
  readonly first: Attributes;
  /** Where `set` writes: `first`, or how the present job differs from it. */
  #target: Attributes;
  readonly #forced = new Set<string>();
  readonly #readers = new Map<string, number[]>();
  /** For each step, what it set for the first job. */
  readonly #written: string[][] = [];
  /** For each step, 1 if it must run for every job. */
  readonly #varying: Uint8Array;
  /** For each step, 1 if it must run for the present job. */
  readonly #due: Uint8Array;
  #running = 0;
  #touched: string[] = [];
  #latest: Setting | undefined;

  constructor(
    private readonly translation: Translation,
    private readonly steps: readonly Step[],
    private readonly queuedAt: SourcePosition,
  ) {
    const { variables } = translation;
    this.submitter = translation.submitter;
    this.options = translation.options;
    this.first = this.#target = new Map(translation.initial);
    this.#varying = new Uint8Array(steps.length);
    this.#due = new Uint8Array(steps.length);
    for (let index = 0; index < steps.length; index++) {
      const { variedCount } = variables;
      this.#touched = [];
      this.#run(index);
      this.#written.push(this.#touched);
      this.#varying[index] = Number(variables.variedCount !== variedCount);
    }
  }

  /** How the job that the variables now describe differs from the first. */
  differences(): Attributes {
    const changes: Attributes = new Map();
    this.#target = changes;
    this.#due.set(this.#varying);
    for (let index = this.#due.indexOf(1); index >= 0; index = this.#due.indexOf(1, index + 1)) {
      this.#touched = [];
      for (const key of this.#written[index] ?? []) this.#write(key, this.translation.initial.get(key)?.field);
      this.#run(index);
      for (const key of this.#touched) {
        if (sameField(changes.get(key)?.field, this.first.get(key)?.field)) continue;
        for (const reader of this.#readers.get(key) ?? []) this.#due[reader] = 1;
      }
    }
    return changes;
  }

  command(...names: readonly string[]): Setting | undefined {
    for (const name of names) {
      const setting = this.translation.variables.setting(name);
      if (!setting) continue;
      this.#latest = setting;
      return setting;
    }
    return undefined;
  }

  positionOf(...names: readonly string[]): SourcePosition {
    return names.map((name) => this.translation.variables.definitionOf(name)).find(Boolean)?.at ?? this.queuedAt;
  }

  get(attribute: string): Field | undefined {
    const key = attribute.toLowerCase();
    if (this.#target !== this.first) return (this.#target.get(key) ?? this.first.get(key))?.field;
    const readers = this.#readers.get(key);
    if (!readers) this.#readers.set(key, [this.#running]);
    else if (readers.at(-1) !== this.#running) readers.push(this.#running);
    return this.first.get(key)?.field;
  }

  set(attribute: string, field: Field | undefined): void {
    const key = attribute.toLowerCase();
    if (field !== undefined && !this.#forced.has(key)) this.#write(key, field, attribute);
  }

  force(attribute: string, field: Field): void {
    const key = attribute.toLowerCase();
    this.#forced.add(key);
    this.#write(key, field, attribute);
  }

  warn(complaint: Complaint): void {
    this.translation.warnings.add(complaint);
  }

  #write(key: string, field: Field | undefined, name = key): void {
    this.#target.set(key, { name: this.first.get(key)?.name ?? name, field });
    if (!this.#touched.includes(key)) this.#touched.push(key);
  }

  /** A mistake that names no line is put down to the command that was read last. */
  #run(index: number): void {
    this.#running = index;
    this.#latest = undefined;
    try {
      this.steps[index]?.(this);
    } catch (error) {
      throw located(error, this.#blamed());
    }
  }

  #blamed(): SourcePosition {
    return this.#latest?.at ?? this.queuedAt;
  }
}
