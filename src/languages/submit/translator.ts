import type { Complaint, SourcePosition } from "../../base/errors.ts";
import type { Field } from "../classad/index.ts";
import { keyOf } from "../classad/names.ts";
import { located } from "../macros/index.ts";
import type { Batch } from "./description.ts";
import type { Job, Setting, Step, SubmitOptions, Submitter } from "./job.ts";
import { PER_JOB_VARIABLES, type Variables } from "./variables.ts";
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
 * Translates a run of similar jobs. The first job takes every step, which shows what each one reads. A later job takes
 * only the steps that read a variable which varies, and those that read an attribute which has thereby changed.
 */
export class Translator implements Job {
  readonly submitter: Submitter;
  readonly options: SubmitOptions;
  /** The first job's attributes. */
  readonly first: Attributes;
  /** Where `set` writes: `first`, or how the present job differs from it. */
  #target: Attributes;
  readonly #forced = new Set<string>();
  readonly #variableReaders = new Map<string, number[]>();
  readonly #attributeReaders = new Map<string, number[]>();
  /** For each step, the attributes that it set for the first job, as they were before it. */
  readonly #undo: [string, Attribute][][] = [];
  /** The steps that run for every job, in order. */
  #varying: readonly number[] = [];
  #queuedAt: SourcePosition;
  #running = 0;
  #touched: string[] = [];
  #latest: Setting | undefined;

  constructor(
    private readonly translation: Translation,
    private readonly steps: readonly Step[],
    batch: Batch,
  ) {
    const { variables, initial } = translation;
    this.submitter = translation.submitter;
    this.options = translation.options;
    this.first = this.#target = new Map(initial);
    this.#queuedAt = batch.at;
    variables.onRead = (key) => this.#noteReader(this.#variableReaders, key);
    for (let index = 0; index < steps.length; index++) {
      this.#run(index);
      const before = (key: string): Attribute => initial.get(key) ?? { name: this.#spelling(key), field: undefined };
      this.#undo.push(this.#touched.map((key) => [key, before(key)]));
    }
    variables.onRead = undefined;
    this.#letVary([...PER_JOB_VARIABLES, ...batch.variables]);
  }

  /** Goes on to the jobs of a later queue statement. */
  moveOn(batch: Batch): void {
    this.#queuedAt = batch.at;
    this.#letVary(batch.definitions.map(({ name }) => name));
  }

  /** How the job that the variables now describe differs from the first. */
  differences(): Attributes {
    const changes: Attributes = new Map();
    this.#target = changes;
    let due = this.#varying;
    for (let position = 0; position < due.length; position++) {
      const index = due[position] ?? 0;
      const undo = this.#undo[index] ?? [];
      for (const entry of undo) changes.set(entry[0], entry[1]);
      this.#run(index);
      for (const entry of undo) this.#touch(entry[0]);
      for (const key of this.#touched) {
        const readers = this.#attributeReaders.get(key);
        if (readers && !sameField(changes.get(key)?.field, this.first.get(key)?.field))
          due = merged(due, readers, index);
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
    return names.map((name) => this.translation.variables.definitionOf(name)).find(Boolean)?.at ?? this.#queuedAt;
  }

  get(attribute: string): Field | undefined {
    const key = keyOf(attribute);
    if (this.#target === this.first) this.#noteReader(this.#attributeReaders, key);
    return (this.#target.get(key) ?? this.first.get(key))?.field;
  }

  set(attribute: string, field: Field | undefined): void {
    if (field !== undefined && !this.#forced.has(keyOf(attribute))) this.#write(attribute, field);
  }

  force(attribute: string, field: Field): void {
    this.#forced.add(keyOf(attribute));
    this.#write(attribute, field);
  }

  warn(complaint: Complaint): void {
    this.translation.warnings.add(complaint);
  }

  #write(attribute: string, field: Field): void {
    const key = keyOf(attribute);
    this.#target.set(key, { name: this.#spelling(key, attribute), field });
    this.#touch(key);
  }

  #spelling(key: string, fallback = key): string {
    return this.first.get(key)?.name ?? fallback;
  }

  #touch(key: string): void {
    if (!this.#touched.includes(key)) this.#touched.push(key);
  }

  #noteReader(readers: Map<string, number[]>, key: string): void {
    const steps = readers.get(key);
    if (!steps) readers.set(key, [this.#running]);
    else if (steps.at(-1) !== this.#running) steps.push(this.#running);
  }

  #letVary(names: readonly string[]): void {
    for (const name of names) this.#varying = merged(this.#varying, this.#variableReaders.get(keyOf(name)) ?? [], -1);
  }

  /** A mistake that names no line is put down to the command that was read last. */
  #run(index: number): void {
    this.#running = index;
    this.#touched = [];
    this.#latest = undefined;
    try {
      this.steps[index]?.(this);
    } catch (error) {
      throw located(error, this.#blamed());
    }
  }

  #blamed(): SourcePosition {
    return this.#latest?.at ?? this.#queuedAt;
  }
}

/** Adds to sorted steps those of `more` that come after `done`. */
function merged(steps: readonly number[], more: readonly number[], done: number): readonly number[] {
  let all = steps;
  for (const step of more) {
    if (step <= done || all.includes(step)) continue;
    const later = all.findIndex((other) => other > step);
    all = all.toSpliced(later < 0 ? all.length : later, 0, step);
  }
  return all;
}
