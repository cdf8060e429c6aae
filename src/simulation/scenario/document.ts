import { type Document, isAlias, isMap, isNode, isScalar, isSeq, LineCounter, type Node, parseDocument } from "yaml";
import type { z } from "zod";
import { messageOf, type SourcePosition, UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { plainSpaces } from "../../languages/text.ts";
import type { Passage } from "./scenario.ts";

export type Path = readonly PropertyKey[];

const SYNTAX_CURES: Readonly<Record<string, string>> = {
  TAB_AS_INDENT: "indent with spaces",
  DUPLICATE_KEY: "keep one of the two, or put a dash before each entry of a list",
  MULTIPLE_DOCS: "keep one scenario in a file",
};
const GENERAL_CURE = "indent the keys of one entry alike, and put quotes round a value that has a colon or a #";

/** A YAML file that knows the line of each of its values. */
export class ScenarioDocument {
  private readonly lines = new LineCounter();
  private readonly document: Document.Parsed;

  constructor(
    text: string,
    readonly file: string,
  ) {
    this.document = parseDocument(plainSpaces(text), { lineCounter: this.lines, merge: true, prettyErrors: false });
    const [mistake] = [...this.document.errors, ...this.document.warnings];
    if (!mistake) return;
    throw new UserError({
      code: "bad-scenario",
      problem: `this is not valid YAML: ${mistake.message}`,
      cure: SYNTAX_CURES[mistake.code] ?? GENERAL_CURE,
      at: this.positionAt(mistake.pos[0]),
    });
  }

  /** A misspelt key comes first, since it also explains the key that is missing. */
  validated<Data>(schema: z.ZodType<Data>): Data {
    const result = schema.safeParse(this.contents());
    if (result.success) return result.data;
    const { issues } = result.error;
    const unknown = issues.find((issue) => issue.code === "unrecognized_keys");
    if (!unknown) throw this.badValue(issues[0]?.path ?? [], issues[0]?.message);
    const [key = ""] = unknown.keys;
    const nearest = nearestName(key, unknown.message.split(", "));
    const cure = nearest ? `did you mean ${nearest}?` : `use one of ${unknown.message}`;
    throw this.mistake([...unknown.path, key], `there is no key called ${key} here`, cure);
  }

  mistake(path: Path, problem: string, cure?: string): UserError {
    return new UserError({ code: "bad-scenario", problem, cure, at: this.positionOf(path) });
  }

  positionOf(path: Path): SourcePosition {
    return this.positionAt(this.find(path).offset);
  }

  passage(path: Path, text = ""): Passage {
    const { node, offset } = this.find(path);
    const { file, line = 1 } = this.positionAt(node?.range?.[0] ?? offset);
    if (isScalar(node) && node.type !== "BLOCK_LITERAL" && this.positionAt(node.range?.[1] ?? 0).line !== line) {
      throw this.mistake(path, "YAML would join these lines into one", `begin them with "${String(path.at(-1))}: |"`);
    }
    return { text, at: { file, line: isScalar(node) && node.type === "BLOCK_LITERAL" ? line + 1 : line } };
  }

  private contents(): unknown {
    try {
      return this.document.toJS({ maxAliasCount: 10_000 });
    } catch (error) {
      throw this.mistake([], `this is not valid YAML: ${messageOf(error)}`, "check each *alias and its &anchor");
    }
  }

  private badValue(path: Path, cure: string | undefined): UserError {
    const { node } = this.find(path);
    const key = path.findLast((step) => typeof step === "string") ?? "a scenario";
    if (!node || (isScalar(node) && node.value === null)) return this.mistake(path, `${key} is missing`, cure);
    const value = isScalar(node) ? JSON.stringify(node.source?.slice(0, 60)) : isSeq(node) ? "this list" : "this";
    return this.mistake(path, `${key} cannot be ${value}`, cure);
  }

  /** The offset is that of the last key or entry on the path that is there. */
  private find(path: Path): { node: Node | undefined; offset: number } {
    let node: unknown = this.document.contents;
    let offset = this.document.contents?.range[0] ?? 0;
    for (const step of path) {
      const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step) : undefined;
      node = isSeq(node) ? node.items[Number(step)] : pair?.value;
      const place = pair?.key ?? node;
      if (isNode(place)) offset = place.range?.[0] ?? offset;
      if (isAlias(node)) node = node.resolve(this.document);
    }
    return { node: isNode(node) ? node : undefined, offset };
  }

  private positionAt(offset: number): SourcePosition {
    return { file: this.file, line: Math.max(1, this.lines.linePos(offset).line) };
  }
}
