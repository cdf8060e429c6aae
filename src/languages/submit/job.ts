import type { Complaint, SourcePosition } from "../../base/errors.ts";
import type { Field } from "../classad/index.ts";
import type { Config } from "../config/index.ts";

/** The submitter's files. Paths are absolute, and one may be asked about for every job, so answers should be cached. */
export interface SubmitFiles {
  kindOf(path: string): "file" | "folder" | undefined;
  allows(path: string, use: "read" | "write" | "run"): boolean;
  /** Of a file, or of all that a folder holds; 0 if there is neither. */
  sizeKiB(path: string): number;
  /** The first few hundred bytes, one character each; empty if they cannot be read. */
  head(path: string): string;
  /** The names in a folder; none if it cannot be read. */
  list(folder: string): string[];
}

/** Who submits, from where and when. */
export interface Submitter {
  readonly account: string;
  readonly folder: string;
  readonly environment: Readonly<Record<string, string | undefined>>;
  readonly nowSeconds: number;
  readonly config: Config;
  readonly files: SubmitFiles;
  /** From 0 up to 1. */
  random(): number;
}

export interface SubmitOptions {
  /** A preview is what HTCondor would queue. Jobs to run must also be within Kuntur's means. */
  readonly purpose: "preview" | "run";
  /** What a missing input or an unwritable output leads to; by default a warning. */
  readonly fileChecks?: "skip" | "warn" | "refuse";
  readonly allowCrlfScript?: boolean;
}

/** A submit command as the user spelled it, with its macros expanded. The text is never empty. */
export interface Setting {
  readonly name: string;
  readonly text: string;
  readonly at: SourcePosition;
}

/** One job on its way from submit commands to attributes. */
export interface Job {
  readonly submitter: Submitter;
  readonly options: SubmitOptions;
  /** The first of a command's spellings that has a value. */
  command(...names: readonly string[]): Setting | undefined;
  /** Where a command is defined, else where the job is queued. */
  positionOf(...names: readonly string[]): SourcePosition;
  get(attribute: string): Field | undefined;
  /** Does nothing if the field is undefined, or if the user gave the attribute directly, as `+Name`. */
  set(attribute: string, field: Field | undefined): void;
  /** Sets an attribute that the user gave directly. */
  force(attribute: string, field: Field): void;
  warn(complaint: Complaint): void;
}

/**
 * Translates a few commands. A step runs again for a later job only if a command or attribute that it read has changed,
 * so it must depend on nothing else that varies. Each attribute has one step that sets it, ahead of all that read it.
 */
export type Step = (job: Job) => void;

export function textOf(job: Job, attribute: string): string | undefined {
  const field = job.get(attribute);
  return typeof field === "string" ? field : undefined;
}

/** A knob that stands in for a command. */
export function siteSetting(job: Job, name: string): Setting | undefined {
  const { config } = job.submitter;
  const text = config.get(name);
  return text === undefined ? undefined : { name, text, at: config.originOf(name) ?? job.positionOf() };
}
