import type { SourcePosition } from "../../base/errors.ts";

export interface Source {
  readonly file: string;
  /** As `decodeUserText` returns it: lines end in "\n". */
  readonly text: string;
}

export interface Line {
  readonly text: string;
  /** Where the line starts. */
  readonly at: SourcePosition;
}

export class LineReader {
  #offset = 0;
  #number = 0;

  constructor(readonly source: Source) {}

  /** The next line that is neither blank nor a comment, trimmed and joined with those that continue it. */
  next(): Line | undefined {
    let text = this.#nextUncommented();
    while (text === "") text = this.#nextUncommented();
    if (text === undefined) return undefined;
    const at = this.#position();
    let joined = "";
    while (text.endsWith("\\")) {
      joined += text.slice(0, -1);
      text = this.#nextUncommented() ?? "";
    }
    return { text: joined + text, at };
  }

  /** The next line exactly as written. */
  nextPhysical(): Line | undefined {
    const text = this.#advance();
    return text === undefined ? undefined : { text, at: this.#position() };
  }

  #position(): SourcePosition {
    return { file: this.source.file, line: this.#number };
  }

  #nextUncommented(): string | undefined {
    let text = this.#advance()?.trim();
    while (text?.startsWith("#")) text = this.#advance()?.trim();
    return text;
  }

  #advance(): string | undefined {
    const { text } = this.source;
    if (this.#offset >= text.length) return undefined;
    const newline = text.indexOf("\n", this.#offset);
    const end = newline < 0 ? text.length : newline;
    const line = text.slice(this.#offset, end);
    this.#offset = end + 1;
    this.#number++;
    return line;
  }
}
