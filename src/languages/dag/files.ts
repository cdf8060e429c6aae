import { posix } from "node:path";
import { type SourcePosition, UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { excerpt, type IncludeHost, type Line, LineReader, located } from "../macros/index.ts";
import { decodeUserText, MAX_TEXT_BYTES } from "../text.ts";
import { DagMistake, type Keyword, Statement, USAGES } from "./statement.ts";

export type DagHost = Pick<IncludeHost, "read">;

const MAX_DEPTH = 100;
/** Each splice counts anew, since a few small files that splice each other twice can stand for any number of nodes. */
const MAX_FILES = 200_000;
const MAX_STATEMENTS = 5_000_000;

export function pathWithin(folder: string, name: string): string {
  return name.startsWith("/") || folder === "." ? name : posix.join(folder, name);
}

/** The INCLUDE or SPLICE that names a file. */
export interface Inclusion {
  readonly statement: Statement;
  readonly name: string;
  readonly splice?: string;
}

/** Reads the files that make up one DAG, within limits that hold for all of them together. */
export class DagFiles {
  /** Those being read, outermost first. */
  readonly #open: string[] = [];
  readonly #texts = new Map<string, string>();
  readonly #spent = { files: 0, statements: 0, characters: 0 };

  /** By path, each file's name as its INCLUDE or SPLICE has it. */
  readonly writtenNames = new Map<string, string>();

  /** With `onMistake`, reading goes on after a mistake. */
  constructor(
    private readonly host: DagHost,
    private readonly onMistake?: (mistake: UserError) => void,
  ) {}

  /** Passes on each command of the file, and of those that it includes from `folder`. */
  read(file: string, folder: string, from: Inclusion | undefined, take: (statement: Statement) => void): void {
    const lines = new LineReader({ file, text: this.#enter(file, from) });
    for (const line of commandsOf(lines)) {
      if (++this.#spent.statements > MAX_STATEMENTS) throw tooLarge(`${MAX_STATEMENTS} commands`, line.at);
      this.attempt(() => {
        const statement = statementOf(line, lines);
        if (statement.keyword !== "INCLUDE") return take(statement);
        const name = statement.word("a file");
        statement.end();
        this.read(pathWithin(folder, name), folder, { statement, name }, take);
      });
    }
    this.#open.pop();
  }

  /** Past a limit there is no going on. */
  attempt(work: () => void): void {
    try {
      work();
    } catch (error) {
      this.report(error);
    }
  }

  report(error: unknown): void {
    if (!(error instanceof UserError) || !this.onMistake || error.code === "dag-too-large") throw error;
    this.onMistake(error);
  }

  #enter(file: string, from: Inclusion | undefined): string {
    const at = from?.statement.at;
    const path = posix.normalize(file);
    if (this.#open.includes(path)) {
      const problem = `${file} includes itself: ${[...this.#open.slice(this.#open.indexOf(path)), path].join(" -> ")}`;
      throw new DagMistake(
        { code: "dag-cycle", problem, cure: "take one of those INCLUDE or SPLICE lines out", at },
        from?.statement.keyword,
        `Recursive ${from?.splice ? "splicing" : "file inclusion"} detected`,
      );
    }
    if (this.#open.length === MAX_DEPTH) throw tooLarge(`${MAX_DEPTH} files within each other`, at);
    if (++this.#spent.files > MAX_FILES) throw tooLarge(`${MAX_FILES} splices and includes`, at);
    const text = this.#texts.get(path) ?? this.#load(file, from);
    this.#texts.set(path, text);
    this.#spent.characters += text.length;
    if (this.#spent.characters > MAX_TEXT_BYTES) throw tooLarge(`${MAX_TEXT_BYTES / 2 ** 20} MiB`, at);
    if (from) this.writtenNames.set(file, from.name);
    this.#open.push(path);
    return text;
  }

  #load(file: string, from: Inclusion | undefined): string {
    const at = from?.statement.at;
    try {
      const bytes = this.host.read(file);
      if (bytes) return decodeUserText(bytes, file);
    } catch (error) {
      throw located(error, at);
    }
    const cure = "check its name, and the folder that you are in";
    const what = from?.splice
      ? `read splice ${from.splice}`
      : from
        ? "read include file"
        : `open DAG ${posix.basename(file)}`;
    throw new DagMistake(
      { code: "no-dag-file", problem: `the DAG file ${file} does not exist`, cure, at },
      from?.statement.keyword,
      `Failed to ${what}: Provided file path does not exist`,
    );
  }
}

export function tooLarge(limit: string, at: SourcePosition | undefined): UserError {
  const problem = `the DAG is past the limit of ${limit}`;
  return new UserError({ code: "dag-too-large", problem, cure: "run parts of it as SUBDAG EXTERNAL nodes", at });
}

const TAKES_INLINE_TEXT = new Set(["JOB", "FINAL", "PROVISIONER", "SERVICE", "SUBMIT-DESCRIPTION"]);
const OPENING = /(?:\{|\s@=(\S+))(?:\s+(?:#|\/\/).*)?$/;
const COMMENT = /^(#|\/\/)/;
/** In a keyword, `-` and `_` are the same. */
const KEYWORDS = new Map<string, Keyword>([
  ["NODE", "JOB"],
  ...(Object.keys(USAGES) as Keyword[]).map((keyword) => [keyword.replaceAll("-", "_"), keyword] as const),
]);

function keywordOf(word: string): Keyword | undefined {
  return KEYWORDS.get(word.toUpperCase().replaceAll("-", "_"));
}

/**
 * Unlike in a submit file, a space stands between the parts of a continued line, and it goes on past blank lines.
 * A command that follows those stands alone, since a stray backslash would turn it into a script's arguments.
 */
function* commandsOf(lines: LineReader): Generator<Line> {
  let command: Line | undefined;
  let followsBlank = false;
  for (let line = lines.nextPhysical(); line; line = lines.nextPhysical()) {
    const text = line.text.trim();
    followsBlank ||= text === "";
    if (text === "" || COMMENT.test(text)) continue;
    if (command && followsBlank && keywordOf(/^(\S+)\s/.exec(text)?.[1] ?? "")) {
      yield command;
      command = undefined;
    }
    followsBlank = false;
    const isContinued = text.endsWith("\\");
    const part = isContinued ? text.slice(0, -1) : text;
    command = command ? { text: `${command.text} ${part}`, at: command.at } : { text: part, at: line.at };
    if (isContinued) continue;
    yield command;
    command = undefined;
  }
  if (command) yield command;
}

function statementOf({ text: whole, at }: Line, lines: LineReader): Statement {
  const [lead = "", first = ""] = /^\s*(\S*)/.exec(whole) ?? [];
  const keyword = keywordOf(first);
  if (!keyword) throw refusal(first, at);
  const text = whole.slice(lead.length).trim();
  return TAKES_INLINE_TEXT.has(keyword)
    ? withInlineText(keyword, { text, at }, lines)
    : new Statement(keyword, text, at);
}

/** The text stands between `{` and `}`, or between `@=TAG` and `@TAG`. Options may follow its end. */
function withInlineText(keyword: Keyword, { text, at }: Line, lines: LineReader): Statement {
  const opening = OPENING.exec(text);
  if (!opening) return new Statement(keyword, text, at);
  const closing = opening[1] === undefined ? "}" : `@${opening[1]}`;
  let body = "";
  for (let line = lines.nextPhysical(); line; line = lines.nextPhysical()) {
    const trimmed = line.text.trim();
    if (trimmed.split(/\s/, 1)[0] === closing) {
      const words = `${text.slice(0, opening.index)} ${trimmed.slice(closing.length)}`;
      return new Statement(keyword, words.trim(), at, { text: body, at });
    }
    body += trimmed.startsWith("//") ? "#\n" : `${line.text}\n`;
  }
  const cure = `end it with ${closing} on a line of its own`;
  throw new Statement(keyword, text, at).mistake("this submit description is never closed", cure);
}

function refusal(word: string, at: SourcePosition): UserError {
  const nearest = nearestName(word.toUpperCase(), Object.keys(USAGES));
  const cure = nearest
    ? `did you mean ${nearest}?`
    : "start it with one, such as JOB or PARENT, or with # for a comment";
  const complaint = { code: "bad-dag", problem: `"${excerpt(word)}" is not a DAG command`, cure, at };
  return new DagMistake(complaint, undefined, `'${excerpt(word)}' is not a valid DAG command`);
}
