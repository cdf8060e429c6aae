import { type ErrorInfo, type SourcePosition, UserError } from "../../base/errors.ts";
import { excerpt } from "../macros/index.ts";
import { hasCurlyQuotes, plainSpaces } from "../text.ts";
import type { InlineText } from "./dag.ts";

const NODES = "NODE|ALL_NODES";
const NODE_OPTIONS = "[DIR FOLDER] [NOOP] [DONE]";

/** The commands that Kuntur acts on, and what follows each. */
export const USAGES = {
  JOB: `NAME SUBMIT_FILE ${NODE_OPTIONS}`,
  FINAL: "NAME SUBMIT_FILE [DIR FOLDER] [NOOP]",
  PROVISIONER: "NAME SUBMIT_FILE [DIR FOLDER] [NOOP]",
  SERVICE: "NAME SUBMIT_FILE [DIR FOLDER] [NOOP]",
  SUBDAG: `EXTERNAL NAME DAG_FILE ${NODE_OPTIONS}`,
  SPLICE: "NAME DAG_FILE [DIR FOLDER]",
  INCLUDE: "FILE",
  "SUBMIT-DESCRIPTION": "NAME {, the submit commands, and } on a line of its own",
  PARENT: "NODE... CHILD NODE...",
  WEAK: "PARENT NODE... CHILD NODE...",
  CONNECT: "SPLICE SPLICE",
  PIN_IN: "NODE NUMBER",
  PIN_OUT: "NODE NUMBER",
  SCRIPT: `[DEFER STATUS SECONDS] [DEBUG FILE STDOUT|STDERR|ALL] PRE|POST|HOLD ${NODES} PROGRAM [ARGUMENT]...`,
  VARS: `${NODES} [PREPEND|APPEND] NAME="VALUE"...`,
  RETRY: `${NODES} COUNT [UNLESS-EXIT VALUE]`,
  "ABORT-DAG-ON": `${NODES} VALUE [RETURN STATUS]`,
  PRE_SKIP: `${NODES} STATUS`,
  PRIORITY: `${NODES} NUMBER`,
  CATEGORY: `${NODES} CATEGORY`,
  TOLERANCE: `${NODES} COUNT[%] [FAIL-FAST|WAIT]`,
  DONE: "NODE",
  SAVE_POINT_FILE: "NODE [FILE]",
  MAXJOBS: "CATEGORY COUNT",
  CONFIG: "FILE",
  DOT: "FILE [UPDATE|DONT-UPDATE] [OVERWRITE|DONT-OVERWRITE] [INCLUDE FILE]",
  NODE_STATUS_FILE: "FILE [SECONDS] [ALWAYS-UPDATE]",
  JOBSTATE_LOG: "FILE",
  REJECT: "with nothing after it",
  SET_JOB_ATTR: "NAME = EXPRESSION",
  ENV: "GET NAME... or ENV SET NAME=VALUE;NAME=VALUE",
} as const;

export type Keyword = keyof typeof USAGES;

/** A mistake that `condor_dag_checker -json` gives in HTCondor's words, since programs compare them. */
export class DagMistake extends UserError {
  constructor(
    complaint: ErrorInfo,
    readonly command?: Keyword,
    readonly reason?: string,
  ) {
    super(complaint);
  }
}

const BARE_WORD = /\s*(\S+)/y;
/** A single quote opens only a word or a part of a path, so that a name may have an apostrophe. */
const QUOTED = /"[^"\\]*(?:\\.[^"\\]*)*"|(?<![^\s/])'[^'\\]*(?:\\.[^'\\]*)*'/g;
const WORD = new RegExp(String.raw`\s*((?:${QUOTED.source}|[^\s"']+|\S)+)`, "y");

/** Takes the quotes off, and the backslash before a quote or a backslash. */
export function unquoted(text: string): string {
  return text.slice(1, -1).replace(text.startsWith('"') ? /\\(["\\])/g : /\\(['\\])/g, "$1");
}

const LARGEST_NUMBER = 2 ** 31 - 1;

/** One command of a DAG file, whose words are taken one after another. */
export class Statement {
  #offset = 0;

  constructor(
    readonly keyword: Keyword,
    /** What follows the keyword, without any inline text. */
    private readonly text: string,
    readonly at: SourcePosition,
    readonly inline?: InlineText,
  ) {}

  get isAtEnd(): boolean {
    return this.#offset >= this.text.length;
  }

  /** Quotes keep a name with spaces together. */
  word(what: string, reason?: string): string {
    BARE_WORD.lastIndex = this.#offset;
    let [pattern, word] = [BARE_WORD, BARE_WORD.exec(this.text)?.[1] ?? ""];
    if (/["']/.test(word)) {
      WORD.lastIndex = this.#offset;
      [pattern, word] = [WORD, WORD.exec(this.text)?.[1]?.replace(QUOTED, unquoted) ?? ""];
    }
    if (word === "") throw this.mistake(`${this.keyword} lacks ${what}`, undefined, reason);
    this.#offset = pattern.lastIndex;
    return plainSpaces(word);
  }

  node(): string {
    return this.word("a node", "No node name specified");
  }

  words(): string[] {
    const words: string[] = [];
    while (!this.isAtEnd) words.push(this.word("a name between its quotes"));
    return words;
  }

  /** Takes the next word if it is one of these, in any letter case. */
  option<const Choice extends string>(...choices: Choice[]): Choice | undefined {
    BARE_WORD.lastIndex = this.#offset;
    const word = BARE_WORD.exec(this.text)?.[1]?.toUpperCase();
    const choice = choices.find((candidate) => candidate === word);
    if (choice) this.#offset = BARE_WORD.lastIndex;
    return choice;
  }

  choice<const Choice extends string>(...choices: Choice[]): Choice {
    const choice = this.option(...choices);
    if (choice) return choice;
    const wanted = choices.join(" or ");
    throw this.mistake(`${this.keyword} needs ${wanted} where it has "${excerpt(this.word(wanted))}"`);
  }

  integer(what: string, least = -LARGEST_NUMBER, most = LARGEST_NUMBER): number {
    const word = this.word(what);
    const number = /^[-+]?\d+$/.test(word) ? Number(word) : Number.NaN;
    if (number >= least && number <= most) return number;
    const range = Number.isNaN(number) ? "" : ` from ${least} to ${most}`;
    throw this.mistake(`${what} must be a whole number${range}, not "${excerpt(word)}"`);
  }

  /** All that is left, as written. */
  rest(): string {
    const rest = this.text.slice(this.#offset).trim();
    this.#offset = this.text.length;
    return rest;
  }

  end(): void {
    if (!this.isAtEnd) throw this.unexpected(this.rest());
  }

  unexpected(text: string): UserError {
    const problem = `${this.keyword} does not take "${excerpt(text)}"`;
    if (text.startsWith("#")) return this.mistake(problem, "put the comment on a line of its own");
    return this.mistake(problem, hasCurlyQuotes(text) ? 'use straight quotes: "' : undefined);
  }

  mistake(problem: string, cure = `write ${this.keyword} ${USAGES[this.keyword]}`, reason?: string): DagMistake {
    return new DagMistake({ code: "bad-dag", problem, cure, at: this.at }, this.keyword, reason);
  }
}
