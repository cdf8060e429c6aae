import { isUtf8 } from "node:buffer";
import { type ErrorInfo, UserError } from "../base/errors.ts";
import { decodeBytes, systemPath } from "./classad/bytes.ts";

/** The most that one configuration, submit, item or DAG file may hold. */
export const MAX_TEXT_BYTES = 256 * 1024 * 1024;

const ODD_SPACES = /[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]/g;
const INVISIBLES = /[\u200b\u2060\ufeff]/g;
const CURLY_DOUBLE_QUOTES = /[\u201c-\u201f]/g;
const CURLY_SINGLE_QUOTES = /[\u2018-\u201b]/g;
const SNIFFED_BYTES = 512;

/** Reads a file as people save it: UTF-8 or UTF-16, with or without a byte order mark, with any line ending. */
export function decodeUserText(bytes: Uint8Array, file: string): string {
  const text = decodeKeepingBytes(bytes, file);
  const doubt = doubtAboutEncoding(text, file);
  if (!doubt) return text;
  const problem = "this line is not valid UTF-8; the file may be in an older encoding such as Latin-1 or Windows-1252";
  throw new UserError({ ...doubt, problem, cure: conversionOf(file) });
}

/** The same, for text that names files: a byte that is not UTF-8 stays that byte. */
export function decodeKeepingBytes(bytes: Uint8Array, file: string): string {
  if (bytes.length > MAX_TEXT_BYTES) throw tooLarge(file);
  const text = decode(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length));
  if (text.includes("\0")) {
    throw new UserError({
      code: "not-text",
      problem: "this is not a text file: it holds NUL bytes",
      cure: "check the file's name, or save it as plain text in UTF-8",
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

/** Mends the spaces and quotes of an expression, but leaves alone what stands between straight double quotes. */
export function plainExpression(text: string): string {
  if (!/[\u00a0-\uffff]/.test(text)) return text;
  const pieces = text.split(/(?<!\\)"/);
  const isQuoted = (index: number): boolean => index % 2 === 1 && index < pieces.length - 1;
  return pieces.map((piece, index) => (isQuoted(index) ? piece : straightQuotes(plainSpaces(piece)))).join('"');
}

function decode(bytes: Buffer): string {
  const order = utf16OrderOf(bytes);
  if (order) {
    const units = Buffer.from(bytes.subarray(0, bytes.length & ~1));
    return (order === "big" ? units.swap16() : units).toString("utf16le");
  }
  return isUtf8(bytes) ? bytes.toString() : decodeBytes(bytes);
}

/** Without a mark, UTF-16 shows in the zero that accompanies each ASCII character. */
function utf16OrderOf(bytes: Buffer): "little" | "big" | undefined {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "little";
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "big";
  const sample = bytes.subarray(0, SNIFFED_BYTES);
  if (!sample.includes(0)) return undefined;
  const mostlyZero = (parity: number): boolean =>
    sample.filter((byte, index) => byte === 0 && index % 2 === parity).length > sample.length / 4;
  if (mostlyZero(0) === mostlyZero(1)) return undefined;
  return mostlyZero(1) ? "little" : "big";
}

/** Bytes that are not UTF-8 do no harm in a comment. Anywhere else, to name their encoding would be a guess. */
export function doubtAboutEncoding(text: string, file: string): ErrorInfo | undefined {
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

function conversionOf(file: string): string {
  return `save it as UTF-8, for example with: iconv -f WINDOWS-1252 -t UTF-8 ${file}`;
}
