import { type ErrorInfo, type SourcePosition, UserError, unlessMistaken } from "../../base/errors.ts";
import { type Expr, evaluate, type Field, parseExpr, referencesOf, toField, toNumber } from "../classad/index.ts";
import type { Config } from "../config/index.ts";
import { excerpt } from "../macros/index.ts";
import { plainExpression } from "../text.ts";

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
  readonly uid?: number;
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
  /** `interactive_executable` and `interactive_args` then replace what the job would run. */
  readonly isInteractive?: boolean;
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
  warn(info: ErrorInfo): void;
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

export const KIB = 1024;
export const MIB = 1024 * KIB;

const SIZE = /^([-+]?(?:\d+|(?=\.\d)))(?:(\.\d{0,3})\d*)?\s*(?:([KMGT])B?)?$/i;

export function badValue({ name, text, at }: Setting, problem: string, cure: string): UserError {
  return new UserError({ code: "bad-submit-value", problem: `${name} = ${excerpt(text)}: ${problem}`, cure, at });
}

export function expressionOf(setting: Setting, cure?: string): Field {
  try {
    return parseField(setting.text);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const advice = commentAdvice(setting) ?? cure ?? error.complaint.cure ?? "write a ClassAd expression";
    throw badValue(setting, `Parse error in expression: ${error.complaint.problem}`, advice);
  }
}

export function booleanOf(setting: Setting): boolean {
  const number = constantNumber(setting.text);
  if (number !== undefined) return number !== 0;
  throw badValue(setting, "this must be a boolean", commentAdvice(setting) ?? "write true or false");
}

export function integerOf(setting: Setting): number {
  const number = constantNumber(setting.text);
  if (number !== undefined && Number.isSafeInteger(Math.trunc(number))) return Math.trunc(number);
  throw badValue(setting, "this must be an integer", commentAdvice(setting) ?? "write a whole number");
}

/** The value of arithmetic that needs no ad, such as `2 * 8`. A boolean counts as 0 or 1. */
export function constantNumber(text: string): number | undefined {
  // An expression may not have leading zeros.
  if (/^\d+$/.test(text)) return Number(text);
  return unlessMistaken(() => toNumber(evaluate(parseUserExpr(text))));
}

export function choiceOf<Choice>(setting: Setting, choices: Readonly<Record<string, Choice>>): Choice {
  const chosen = Object.entries(choices).find(([word]) => word.toLowerCase() === setting.text.toLowerCase());
  if (chosen) return chosen[1];
  const cure = commentAdvice(setting) ?? `write one of ${Object.keys(choices).join(", ")}`;
  throw badValue(setting, "no such choice", cure);
}

/** Reads `1.5 GB` as a number of units, rounded up. As in HTCondor, only three decimals count. */
export function parseSize(text: string, unitBytes: number): number | undefined {
  const [, whole, fraction = "", suffix] = SIZE.exec(text) ?? [];
  if (whole === undefined) return undefined;
  const factor = suffix ? KIB ** ("KMGT".indexOf(suffix.toUpperCase()) + 1) : unitBytes;
  const amount = Number(`${whole}${fraction}`) || 0;
  const units = Math.trunc((amount * factor + unitBytes - 1) / unitBytes);
  return Number.isSafeInteger(units) ? units : undefined;
}

/** A size with or without a unit, or else an expression. */
export function sizeOf(setting: Setting, unitBytes: number): Field {
  const cure = "write a number and one of KB, MB, GB or TB (powers of 1024), or an expression without units";
  return parseSize(setting.text, unitBytes) ?? expressionOf(setting, cure);
}

export function unquoted(text: string): string {
  return /^"(.*)"$/s.exec(text)?.[1] ?? text;
}

export function commaList(text: string): string[] {
  return text
    .split(/[,\n]/)
    .map((item) => item.trim())
    .filter((item) => item !== "");
}

export function wordList(text: string): string[] {
  return text.match(/[^\s,]+/g) ?? [];
}

export function commentAdvice({ text }: Pick<Setting, "text">): string | undefined {
  return /\s#/.test(text) ? "put the comment on a line of its own: a # after a value is part of it" : undefined;
}

/** Keeps the first warning of each kind for each line, however many jobs give rise to it. */
export class Warnings {
  readonly #byCause = new Map<string, ErrorInfo>();

  add(info: ErrorInfo | undefined): void {
    if (!info) return;
    const cause = `${info.code} ${info.at?.file}:${info.at?.line}`;
    if (!this.#byCause.has(cause)) this.#byCause.set(cause, info);
  }

  list(): ErrorInfo[] {
    return [...this.#byCause.values()];
  }
}

type Scope = "my" | "target" | "bare";

/** Curly quotes and odd spaces mean nothing in an expression, so they can safely be replaced. */
function parseUserExpr(text: string): Expr {
  return parseExpr(plainExpression(text));
}

export function parseField(text: string): Field {
  return toField(parseUserExpr(text));
}

/** The attributes that an expression names, in lower case. */
export function namesIn(text: string, scopes: readonly Scope[] = ["my", "target", "bare"]): Set<string> {
  const references = referencesOf(parseUserExpr(text));
  return new Set(scopes.flatMap((scope) => references[scope]));
}

/** The expression, in parentheses if it binds more loosely than the operator that it will stand beside. */
export function operand(text: string, beside: "&&" | "||"): string {
  const expr = parseUserExpr(text);
  const isLooser =
    expr.kind === "conditional" ||
    (expr.kind === "binary" && expr.operator === "?:") ||
    (expr.kind === "logical" && expr.operator === "||" && beside === "&&");
  return isLooser ? `(${text})` : text;
}
