import { posix } from "node:path";
import { type ErrorInfo, type SourcePosition, UserError } from "../../base/errors.ts";
import { type IncludeHost, located } from "../macros/index.ts";
import { decodeUserText, MAX_TEXT_BYTES } from "../text.ts";
import { statementsOf } from "./lines.ts";
import type { Statement } from "./statement.ts";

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
