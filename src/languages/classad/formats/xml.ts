import {
  AbsoluteTime,
  type Entry,
  ERROR,
  type Expr,
  literal,
  parseRealPrefix,
  Real,
  RelativeTime,
  recordOf,
  type Scalar,
} from "../expr.ts";
import { escapeText, parseInteger, parseNested, printExpr, unescapeText } from "../syntax.ts";
import { formatAbsoluteTime, formatRelativeTime, parseAbsoluteTime, parseRelativeTime } from "../time.ts";
import { type AdReader, Scanner } from "./reader.ts";

export const XML_HEADER = '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n';
export const XML_FOOTER = "</classads>\n";

const IGNORED = /\s+|<!--[\s\S]*?-->|<[?!][^>]*>|<\/?classads\s*\/?>/y;
const OPENING_TAG = /<(\w+)(?:\s+\w+\s*=\s*(?:"([^"]*)"|'([^']*)'))?\s*(\/)?>/y;
const CLOSING_TAG = /<\/(\w+)\s*>/y;
const CONTENT = /[^<]*/y;
const END = /$/y;
const ENTITY = /&(?:(amp|lt|gt|quot|apos)|#(\d{1,6}|x[\da-fA-F]{1,5}));/g;
const ENTITIES: Readonly<Record<string, string>> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

interface Tag {
  readonly name: string;
  /** No element has more than one attribute. */
  readonly attribute: string;
  readonly isEmpty: boolean;
}

export class XmlReader extends Scanner implements AdReader {
  constructor(text: string) {
    super(text, "XML in HTCondor's form");
  }

  *ads(): Generator<Entry[]> {
    for (this.skipIgnored(); !this.take(END); this.skipIgnored()) yield this.entries(this.open("c"), 1);
  }

  private skipIgnored(): void {
    while (this.take(IGNORED));
  }

  private open(wanted?: string): Tag {
    this.skipIgnored();
    const start = this.offset;
    const [, name, doubleQuoted, singleQuoted, slash] = this.take(OPENING_TAG) ?? [];
    if (name === undefined || name !== (wanted ?? name)) {
      this.offset = start;
      this.expected(wanted ? `<${wanted}>` : "a value");
    }
    return { name, attribute: decodeEntities(doubleQuoted ?? singleQuoted ?? ""), isEmpty: slash !== undefined };
  }

  private closes(tag: Tag): boolean {
    if (tag.isEmpty) return true;
    this.skipIgnored();
    const name = this.take(CLOSING_TAG)?.[1];
    if (name !== undefined && name !== tag.name) this.expected(`</${tag.name}>`);
    return name !== undefined;
  }

  private close(tag: Tag): void {
    if (!this.closes(tag)) this.expected(`</${tag.name}>`);
  }

  private entries(ad: Tag, nesting: number): Entry[] {
    const entries: Entry[] = [];
    while (!this.closes(ad)) {
      const attribute = this.open("a");
      entries.push([attribute.attribute, this.value(nesting)]);
      this.close(attribute);
    }
    return entries;
  }

  private value(nesting: number): Expr {
    this.checkNesting(nesting);
    const tag = this.open();
    if (tag.name === "c") return recordOf(this.entries(tag, nesting + 1));
    if (tag.name === "l") {
      const items: Expr[] = [];
      while (!this.closes(tag)) items.push(this.value(nesting + 1));
      return { kind: "list", items };
    }
    const content = tag.isEmpty ? "" : decodeEntities(this.take(CONTENT)?.[0] ?? "");
    const expr = tag.name === "e" ? parseNested(content, "new", nesting - 1) : literal(this.scalar(tag, content));
    this.close(tag);
    return expr;
  }

  private scalar(tag: Tag, content: string): Scalar {
    switch (tag.name) {
      case "s":
        return unescapeText(content);
      case "i":
        return /^[-+]?\d+$/.test(content.trim()) ? parseInteger(content.trim()) : this.expected("an integer");
      case "r":
        return new Real(parseRealPrefix(content) ?? this.expected("a real"));
      case "b":
        return tag.attribute.startsWith("t");
      case "un":
        return undefined;
      case "er":
        return ERROR;
      case "at":
        return parseAbsoluteTime(content) ?? this.expected("a date");
      case "rt":
        return parseRelativeTime(content) ?? this.expected("a length of time");
      default:
        return this.expected(`a value, not <${tag.name}>,`);
    }
  }
}

function decodeEntities(text: string): string {
  return text.replace(ENTITY, (_, name: string | undefined, code: string) =>
    name ? (ENTITIES[name] ?? "") : String.fromCodePoint(Number(`0${code}`)),
  );
}

function encodeEntities(text: string): string {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

export function writeXml(entries: readonly Entry[]): string {
  return `${toXml({ kind: "record", entries }, "\n")}\n\n`;
}

function toXml(expr: Expr, lineStart: string): string {
  if (expr.kind === "list") return `<l>${expr.items.map((item) => toXml(item, lineStart)).join("")}</l>`;
  if (expr.kind === "record") {
    const inner = `${lineStart}    `;
    const attributes = expr.entries.map(
      ([name, value]) => `${inner}<a n="${encodeEntities(name).replaceAll('"', "&quot;")}">${toXml(value, inner)}</a>`,
    );
    return `<c>${attributes.join("")}${lineStart}</c>`;
  }
  if (expr.kind !== "literal") return `<e>${encodeEntities(printExpr(expr, "new"))}</e>`;
  const { value } = expr;
  if (value === undefined) return "<un/>";
  if (value === ERROR) return "<er/>";
  if (typeof value === "boolean") return `<b v="${value ? "t" : "f"}"/>`;
  if (typeof value === "string") return `<s>${encodeEntities(escapeText(value, ""))}</s>`;
  if (value instanceof AbsoluteTime) return `<at>${formatAbsoluteTime(value)}</at>`;
  if (value instanceof RelativeTime) return `<rt>${formatRelativeTime(value)}</rt>`;
  if (value instanceof Real) return `<r>${printExpr(expr, "new").replace(/^real\("(.*)"\)$/, "$1")}</r>`;
  return `<i>${value}</i>`;
}
