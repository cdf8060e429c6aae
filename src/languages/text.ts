import { isUtf8 } from "node:buffer";
import { type ErrorInfo, UserError } from "../base/errors.ts";
import { decodeBytes, systemPath } from "./classad/bytes.ts";

/** The most that one configuration, submit, item or DAG file may hold. */
export const MAX_TEXT_BYTES = 256 * 1024 * 1024;

const ODD_SPACES = /[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]/g;
const INVISIBLES = /[\u200b\u2060\ufeff]/g;
const CURLY_DOUBLE_QUOTES = /[\u201c-\u201f]/g;
const CURLY_SINGLE_QUOTES = /[\u2018-\u201b]/g;
const UTF16_MARKS = new Map([
  ["fffe", "utf-16le"],
  ["feff", "utf-16be"],
]);

/** Reads a file as people save it: UTF-8, or UTF-16 with a byte order mark, with any line ending. */
export function decodeUserText(bytes: Uint8Array, file: string): string {
  const text = decodeKeepingBytes(bytes, file);
  const warning = encodingWarning(text, file);
  if (!warning) return text;
  const problem = "this line is not valid UTF-8; the file may be in an older encoding such as Latin-1 or Windows-1252";
  throw new UserError({ ...warning, problem, cure: conversionOf(file) });
}

/** The same, for text that names files: a byte that is not UTF-8 stays that byte. */
export function decodeKeepingBytes(bytes: Uint8Array, file: string): string {
  if (bytes.length > MAX_TEXT_BYTES) throw tooLarge(file);
  const text = decode(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length));
  if (text.includes("\0")) {
    throw new UserError({
      code: "not-text",
      problem: "this is not a text file: it holds NUL bytes",
      cure: `check the file's name; if it is UTF-16 without a byte order mark, ${conversionOf(file, "UTF-16LE")}`,
      at: { file },
    });
  }
  // Marks also turn up in the middle, where files were joined with cat.
  return text.replace(/\r\r?\n|\r/g, "\n").replace(/^\ufeff+/gm, "");
}

export function tooLarge(file: string): UserError {
  return new UserError({
    code: "file-too-large",
    problem: `the file is larger than the limit of ${MAX_TEXT_BYTES / 2 ** 20} MiB`,
    cure: "check the file's name, or split it",
    at: { file },
  });
}

/** Turns non-breaking and other typographic spaces into plain ones, and drops those of no width. */
export function plainSpaces(text: string): string {
  return text.replace(ODD_SPACES, " ").replace(INVISIBLES, "");
}

/** Turns a word processor's curly quotes into the straight ones that were typed. */
export function straightQuotes(text: string): string {
  return text.replace(CURLY_DOUBLE_QUOTES, '"').replace(CURLY_SINGLE_QUOTES, "'");
}

export function hasCurlyQuotes(text: string): boolean {
  return straightQuotes(text) !== text;
}

/** Normalizes the spaces and quotes of an expression, but leaves alone what stands between straight double quotes. */
export function plainExpression(text: string): string {
  if (!/[\u00a0-\uffff]/.test(text)) return text;
  const pieces = text.split(/(?<!\\)"/);
  const isQuoted = (index: number): boolean => index % 2 === 1 && index < pieces.length - 1;
  return pieces.map((piece, index) => (isQuoted(index) ? piece : straightQuotes(plainSpaces(piece)))).join('"');
}

/** Only a byte order mark selects UTF-16. Without one, its NUL bytes get the file refused. */
function decode(bytes: Buffer): string {
  const utf16 = UTF16_MARKS.get(bytes.toString("hex", 0, 2));
  if (utf16) return new TextDecoder(utf16).decode(bytes);
  return isUtf8(bytes) ? bytes.toString() : decodeBytes(bytes);
}

/** Bytes that are not UTF-8 do no harm in a comment. Anywhere else, to name their encoding would be a guess. */
export function encodingWarning(text: string, file: string): ErrorInfo | undefined {
  if (systemPath(text) === text) return undefined;
  const index = text.split("\n").findIndex((line) => systemPath(line) !== line && !/^\s*#/.test(line));
  if (index < 0) return undefined;
  return {
    code: "not-utf8",
    problem: "this line is not valid UTF-8, and the jobs get its bytes as they are",
    cure: `that is right for a file's name; if it is text in an older encoding, ${conversionOf(file)}`,
    at: { file, line: index + 1 },
  };
}

function conversionOf(file: string, encoding = "WINDOWS-1252"): string {
  return `save it as UTF-8, for example with: iconv -f ${encoding} -t UTF-8 ${file}`;
}
