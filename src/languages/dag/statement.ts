import { type SourcePosition, UserError } from "../../base/errors.ts";
import { excerpt } from "../macros/index.ts";
import { hasCurlyQuotes, plainSpaces } from "../text.ts";
import type { InlineText } from "./dag.ts";

const NODES = "NODE|ALL_NODES";
const NODE_OPTIONS = "[DIR FOLDER] [NOOP] [DONE]";

/** The commands that Kuntur acts on, and what follows each. */
export const USAGES = {
  JOB: `NAME SUBMIT_FILE ${NODE_OPTIONS}`,
  FINAL: "NAME SUBMIT_FILE [DIR FOLDER] [NOOP]",
  SUBDAG: `EXTERNAL NAME DAG_FILE ${NODE_OPTIONS}`,
  SPLICE: "NAME DAG_FILE [DIR FOLDER]",
  INCLUDE: "FILE",
  "SUBMIT-DESCRIPTION": "NAME {, the submit commands, and } on a line of its own",
  PARENT: "NODE... CHILD NODE...",
  SCRIPT: `[DEFER STATUS SECONDS] [DEBUG FILE STDOUT|STDERR|ALL] PRE|POST|HOLD ${NODES} PROGRAM [ARGUMENT]...`,
  VARS: `${NODES} [PREPEND|APPEND] NAME="VALUE"...`,
  RETRY: `${NODES} COUNT [UNLESS-EXIT VALUE]`,
  "ABORT-DAG-ON": `${NODES} VALUE [RETURN STATUS]`,
  PRE_SKIP: `${NODES} STATUS`,
  PRIORITY: `${NODES} NUMBER`,
  CATEGORY: `${NODES} CATEGORY`,
  DONE: "NODE",
  MAXJOBS: "CATEGORY COUNT",
  CONFIG: "FILE",
  DOT: "FILE [UPDATE|DONT-UPDATE] [OVERWRITE|DONT-OVERWRITE] [INCLUDE FILE]",
  NODE_STATUS_FILE: "FILE [SECONDS] [ALWAYS-UPDATE]",
  SET_JOB_ATTR: "NAME = EXPRESSION",
  ENV: "GET NAME... or ENV SET NAME=VALUE;NAME=VALUE",
} as const;

export type Keyword = keyof typeof USAGES;

const WORD = /\s*(?:"([^"]*)"(?!\S)|(\S+))/y;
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

  /** Double quotes keep a name with spaces together. */
  word(what: string): string {
    WORD.lastIndex = this.#offset;
    const found = WORD.exec(this.text);
    const word = plainSpaces(found?.[1] ?? found?.[2] ?? "");
    if (word === "") throw this.mistake(`${this.keyword} lacks ${what}`);
    this.#offset = WORD.lastIndex;
    return word;
  }

  words(): string[] {
    const words: string[] = [];
    while (!this.isAtEnd) words.push(this.word("a name between its quotes"));
    return words;
  }

  /** Takes the next word if it is one of these, in any letter case. */
  option<const Choice extends string>(...choices: Choice[]): Choice | undefined {
    WORD.lastIndex = this.#offset;
    const word = WORD.exec(this.text)?.[2]?.toUpperCase();
    const choice = choices.find((candidate) => candidate === word);
    if (choice) this.#offset = WORD.lastIndex;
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

  mistake(problem: string, cure = `write ${this.keyword} ${USAGES[this.keyword]}`): UserError {
    return new UserError({ code: "bad-dag", problem, cure, at: this.at });
  }
}
