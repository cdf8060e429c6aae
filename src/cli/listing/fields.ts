import { usageError } from "../../client/command.ts";
import {
  type ClassAd,
  type Environment,
  type Expr,
  evaluate,
  printExpr,
  printValue,
  toNumber,
  type Value,
} from "../../languages/classad/index.ts";
import { formatInteger, formatReal } from "../../languages/macros/index.ts";
import { type Projection, parseGiven, projectionOf } from "./expressions.ts";
import { duration, shortDate } from "./text.ts";

export interface Evaluation {
  readonly environment: Environment;
  readonly target?: ClassAd;
}

/** An attribute or expression that the user asked to see. */
export class Field {
  private readonly expr: Expr;
  readonly projection: Projection;

  constructor(
    text: string,
    private readonly evaluation: Evaluation,
  ) {
    this.expr = parseGiven(text, "an expression to print");
    this.projection = projectionOf(this.expr);
  }

  value(ad: ClassAd): Value {
    return evaluate(this.expr, ad, this.evaluation.target, this.evaluation.environment);
  }

  /** What the ad holds, unevaluated, if the field is one of its attributes. */
  definition(ad: ClassAd): Expr | undefined {
    return this.attribute === undefined ? undefined : ad.get(this.attribute);
  }

  raw(ad: ClassAd): string {
    const written = this.attribute === undefined ? this.expr : this.definition(ad);
    return written ? printExpr(written) : "undefined";
  }

  private get attribute(): string | undefined {
    return this.expr.kind === "attribute" && this.expr.scope === "bare" ? this.expr.name : undefined;
  }
}

export type Render = (ad: ClassAd) => string;

/** What a conversion reads. */
export type Printed = Pick<Field, "value" | "definition" | "raw">;

/** Gives undefined where the value does not suit the conversion. */
type Convert = (field: Printed, ad: ClassAd) => string | undefined;

const CONVERSION = /%%|%([-+ #0]{0,5})(\d{0,4})(?:\.(\d{0,2}))?(?:ll?|hh?|L)?([a-zA-Z]?)/g;
const ESCAPE = /\\(?:([0-7]{1,3})|x([\da-fA-F]{1,2})|(.))/gs;
const ESCAPED: Readonly<Record<string, string>> = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** The conversions that give text, to which a width and a precision apply as for `%s`. */
const TEXT_CONVERSIONS: Readonly<Record<string, Convert>> = {
  s(field, ad) {
    const value = field.value(ad);
    if (typeof value === "string") return value;
    return field.definition(ad) && field.raw(ad);
  },
  v(field, ad) {
    const value = field.value(ad);
    return typeof value === "string" ? value : printValue(value);
  },
  V: (field, ad) => printValue(field.value(ad)),
  r: (field, ad) => field.raw(ad),
  R: (field, ad) => field.raw(ad),
  c: numeric((code) => String.fromCharCode(code & 0x7f)),
  T: numeric(duration),
  Y: numeric(shortDate),
};

/**
 * Prints a field by a format of `-format`. Where the value does not suit the conversion, as when the attribute is
 * missing, the text around the conversion is left out too, and only its width remains.
 */
export function formatter(format: string, field: Field): Render {
  const convert = converter(format, field);
  const blank = " ".repeat(Number(conversionsIn(unescaped(format))[0]?.[2] ?? 0));
  return (ad) => convert(ad) ?? blank;
}

function conversionsIn(text: string): RegExpExecArray[] {
  return [...text.matchAll(CONVERSION)].filter(([whole]) => whole !== "%%");
}

/** The same, but it gives undefined where the value does not suit the conversion. */
export function converter(format: string, field: Printed): (ad: ClassAd) => string | undefined {
  const text = unescaped(format);
  const [conversion, another] = conversionsIn(text);
  const convert = conversion && converterFor(conversion);
  if (!convert) return () => text;
  if (another) throw usageError(`the format "${format}" has two conversions`, "give a -format for each value");
  const before = text.slice(0, conversion.index).replaceAll("%%", "%");
  const after = text.slice(conversion.index + conversion[0].length).replaceAll("%%", "%");
  return (ad) => {
    const converted = convert(field, ad);
    return converted === undefined ? undefined : before + converted + after;
  };
}

function converterFor([whole, flags = "", width, precision, letter = ""]: RegExpMatchArray): Convert | undefined {
  if (/[diuxXo]/.test(letter)) {
    return (field, ad) => {
      const integer = integerOf(field.value(ad));
      return integer === undefined ? undefined : formatInteger(whole, integer);
    };
  }
  if (/[feEgG]/.test(letter)) return numeric((real) => formatReal(whole, real));
  const convert = TEXT_CONVERSIONS[letter];
  if (!convert) return undefined;
  return (field, ad) => {
    const text = convert(field, ad)?.slice(0, precision === undefined ? undefined : Number(precision));
    return flags.includes("-") ? text?.padEnd(Number(width)) : text?.padStart(Number(width));
  };
}

function numeric(show: (number: number) => string): Convert {
  return (field, ad) => {
    const number = toNumber(field.value(ad));
    return number === undefined ? undefined : show(number);
  };
}

function integerOf(value: Value): bigint | undefined {
  if (typeof value === "bigint") return value;
  const number = toNumber(value);
  return number !== undefined && Number.isFinite(number) ? BigInt(Math.trunc(number)) : undefined;
}

export function unescaped(format: string): string {
  return format.replace(ESCAPE, (_whole, octal?: string, hex?: string, letter: string = "") => {
    if (letter !== "") return ESCAPED[letter] ?? letter;
    return String.fromCharCode(octal ? Number.parseInt(octal, 8) : Number.parseInt(hex ?? "", 16));
  });
}
