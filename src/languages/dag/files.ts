import { posix } from "node:path";
import { type ErrorInfo, type SourcePosition, UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { excerpt, type IncludeHost, type Line, LineReader, located, type Source } from "../macros/index.ts";
import { decodeUserText, MAX_TEXT_BYTES, plainSpaces } from "../text.ts";
import { type Keyword, Statement, USAGES } from "./statement.ts";

export type DagHost = Pick<IncludeHost, "read">;

const MAX_DEPTH = 100;
/** Each splice counts anew, since a few small files that splice each other twice can stand for any number of nodes. */
const MAX_FILES = 200_000;
const MAX_STATEMENTS = 5_000_000;

export function pathWithin(folder: string, name: string): string {
  return name.startsWith("/") || folder === "." ? name : posix.join(folder, name);
}

/** Reads the files that make up one DAG, within limits that hold for all of them together. */
export class DagFiles {
  /** Those being read, outermost first. */
  readonly #open: string[] = [];
  readonly #texts = new Map<string, string>();
  readonly #spent = { files: 0, statements: 0, characters: 0 };

  constructor(
    private readonly host: DagHost,
    private readonly warn: (info: ErrorInfo) => void,
  ) {}

  /** Passes on each command of the file, and of those that it includes from `folder`. */
  read(file: string, folder: string, from: SourcePosition | undefined, take: (statement: Statement) => void): void {
    const text = this.#enter(file, from);
    for (const statement of statementsOf({ file, text }, this.warn)) {
      if (++this.#spent.statements > MAX_STATEMENTS) throw tooLarge(`${MAX_STATEMENTS} commands`, statement.at);
      if (statement.keyword === "INCLUDE") {
        const included = pathWithin(folder, statement.word("a file"));
        statement.end();
        this.read(included, folder, statement.at, take);
      } else {
        take(statement);
      }
    }
    this.#open.pop();
  }

  #enter(file: string, at: SourcePosition | undefined): string {
    const path = posix.normalize(file);
    if (this.#open.includes(path)) {
      const problem = `${file} includes itself: ${[...this.#open.slice(this.#open.indexOf(path)), path].join(" -> ")}`;
      throw new UserError({ code: "dag-cycle", problem, cure: "take one of those INCLUDE or SPLICE lines out", at });
    }
    if (this.#open.push(path) > MAX_DEPTH) throw tooLarge(`${MAX_DEPTH} files within each other`, at);
    if (++this.#spent.files > MAX_FILES) throw tooLarge(`${MAX_FILES} splices and includes`, at);
    const text = this.#texts.get(path) ?? this.#load(file, at);
    this.#texts.set(path, text);
    this.#spent.characters += text.length;
    if (this.#spent.characters > MAX_TEXT_BYTES) throw tooLarge(`${MAX_TEXT_BYTES / 2 ** 20} MiB`, at);
    return text;
  }

  #load(file: string, at: SourcePosition | undefined): string {
    try {
      const bytes = this.host.read(file);
      if (bytes) return decodeUserText(bytes, file);
      const cure = "check its name, and the folder that you are in";
      throw new UserError({ code: "no-dag-file", problem: `the DAG file ${file} does not exist`, cure });
    } catch (error) {
      throw located(error, at);
    }
  }
}

export function tooLarge(limit: string, at: SourcePosition | undefined): UserError {
  const problem = `the DAG is past the limit of ${limit}`;
  return new UserError({ code: "dag-too-large", problem, cure: "run parts of it as SUBDAG EXTERNAL nodes", at });
}

const PINS = "name the splices' nodes in PARENT and CHILD, as in SPLICE+NODE";

/** HTCondor's commands without which the DAG would do something else, and what to do instead. */
const REFUSED = new Map([
  ["PROVISIONER", "make it a JOB that is the parent of the others"],
  ["SERVICE", "submit the service apart from the DAG, and remove it in a FINAL node"],
  ["WEAK", "give the parent a POST script that always succeeds"],
  ["TOLERANCE", "make each job a node, with a POST script that judges it"],
  ["CONNECT", PINS],
  ["PIN_IN", PINS],
  ["PIN_OUT", PINS],
]);

/** Those that only ask for a file. */
const IGNORED = new Map([
  ["JOBSTATE_LOG", "read the DAG's .nodes.log or .dagman.out"],
  ["SAVE_POINT_FILE", "to run a part again, mark the other nodes DONE"],
]);

const TAKES_INLINE_TEXT = new Set(["JOB", "FINAL", "SUBMIT-DESCRIPTION"]);
const OPENING = /(?:\{|\s@=(\w+))$/;

/** The commands of one file. Its includes are among them, unread. */
function* statementsOf(source: Source, warn: (info: ErrorInfo) => void): Generator<Statement> {
  const lines = new LineReader(source);
  for (let line = lines.next(); line; line = lines.next()) {
    const { at } = line;
    const [first = ""] = /^\S*/.exec(line.text) ?? [];
    const word = plainSpaces(first).toUpperCase();
    const keyword = word === "NODE" ? "JOB" : word;
    const text = line.text.slice(first.length).trim();
    if (isKeyword(keyword)) {
      yield TAKES_INLINE_TEXT.has(keyword)
        ? withInlineText(keyword, { text, at }, lines)
        : new Statement(keyword, text, at);
    } else if (IGNORED.has(keyword)) {
      warn({ code: "ignored-dag-command", problem: `Kuntur writes no ${keyword}`, cure: IGNORED.get(keyword), at });
    } else if (keyword !== "") {
      throw refusal(keyword, at);
    }
  }
}

function isKeyword(word: string): word is Keyword {
  return Object.hasOwn(USAGES, word);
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
    body += `${line.text}\n`;
  }
  const cure = `end it with ${closing} on a line of its own`;
  throw new UserError({ code: "bad-dag", problem: "this submit description is never closed", cure, at });
}

function refusal(word: string, at: SourcePosition): UserError {
  if (word === "REJECT")
    return new UserError({
      code: "bad-dag",
      problem: "REJECT forbids running this file",
      cure: "take the line out",
      at,
    });
  if (REFUSED.has(word)) {
    const problem = `Kuntur does not support ${word}`;
    return new UserError({ code: "unsupported-dag-command", problem, cure: REFUSED.get(word), at });
  }
  const nearest = nearestName(word, Object.keys(USAGES));
  const cure = nearest
    ? `did you mean ${nearest}?`
    : "start it with one, such as JOB or PARENT, or with # for a comment";
  return new UserError({ code: "bad-dag", problem: `"${excerpt(word)}" is not a DAG command`, cure, at });
}
