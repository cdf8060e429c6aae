import { UserError } from "../../base/errors.ts";
import { excerpt } from "./mistakes.ts";

/** One conversion of C's printf, such as `%-8.3f`. */
interface Conversion {
  readonly flags: string;
  readonly width: number;
  readonly precision: number | undefined;
  readonly letter: string;
}

const MAX_DECIMALS = 100;
const CONVERSION = /%%|%([-+ #0]{0,5})(\d{0,4})(?:\.(\d{0,2}))?(?:ll?|hh?|L)?([a-zA-Z]?)/g;

export function formatInteger(format: string, value: bigint): string {
  return fill(format, "diuxXo", (conversion) => {
    const { letter, flags, precision } = conversion;
    const isSigned = letter === "d" || letter === "i";
    const magnitude = isSigned ? (value < 0n ? -value : value) : BigInt.asUintN(64, value);
    const radix = letter === "o" ? 8 : letter === "x" || letter === "X" ? 16 : 10;
    const digits = magnitude.toString(radix).padStart(precision ?? 0, "0");
    const mark = flags.includes("#") && value !== 0n && radix !== 10 ? (radix === 8 ? "0" : "0x") : "";
    const text = pad(conversion, isSigned ? signOf(value < 0n, flags) : mark, digits, precision === undefined);
    return letter === "X" ? text.toUpperCase() : text;
  });
}

export function formatReal(format: string, value: number): string {
  return fill(format, "feEgG", (conversion) => {
    const { letter, flags, precision = 6 } = conversion;
    const isFinite = Number.isFinite(value);
    const special = Number.isNaN(value) ? "nan" : "inf";
    const digits = isFinite ? realDigits(Math.abs(value), letter.toLowerCase(), precision) : special;
    const text = pad(conversion, signOf(value < 0, flags), digits, isFinite);
    return letter === "E" || letter === "G" ? text.toUpperCase() : text;
  });
}

export function formatString(format: string, value: string): string {
  return fill(format, "s", (conversion) => pad(conversion, "", value.slice(0, conversion.precision), false));
}

function fill(format: string, letters: string, convert: (conversion: Conversion) => string): string {
  const used: string[] = [];
  const text = format.replace(CONVERSION, (whole, flags: string, width: string, precision?: string, letter = "") => {
    if (whole === "%%") return "%";
    if (used.push(letter) > 1 || letter === "") return "";
    return convert({
      flags,
      width: Number(width),
      precision: precision === undefined ? undefined : Number(precision),
      letter,
    });
  });
  const [letter] = used;
  if (used.length === 1 && letter && letters.includes(letter)) return text;
  throw new UserError({
    code: "macro-argument",
    problem: `"${excerpt(format)}" is not a valid format`,
    cure: `use one conversion, such as %${letters[0]}`,
  });
}

function signOf(isNegative: boolean, flags: string): string {
  if (isNegative) return "-";
  return flags.includes("+") ? "+" : flags.includes(" ") ? " " : "";
}

function pad({ flags, width }: Conversion, prefix: string, digits: string, allowsZeros: boolean): string {
  if (flags.includes("-")) return (prefix + digits).padEnd(width);
  if (flags.includes("0") && allowsZeros) return prefix + digits.padStart(width - prefix.length, "0");
  return (prefix + digits).padStart(width);
}

function realDigits(value: number, letter: string, precision: number): string {
  if (letter === "f") return fixed(value, precision);
  if (letter === "e") return value.toExponential(precision).replace(/e([-+])(\d)$/, "e$10$2");
  const decimals = Math.max(precision, 1) - 1;
  const exponent = Number(value.toExponential(decimals).split("e")[1]);
  const digits =
    exponent < -4 || exponent > decimals
      ? realDigits(value, "e", decimals)
      : fixed(value, Math.min(MAX_DECIMALS, decimals - exponent));
  return digits.replace(/(\.\d*?)0*(e|$)/, "$1$2").replace(/\.(e|$)/, "$1");
}

/** Unlike `toFixed`, C writes large numbers in full and rounds an exact half to the even digit. */
function fixed(value: number, precision: number): string {
  if (value >= 1e21) return BigInt(value) + (0).toFixed(precision).slice(1);
  const exact = value.toFixed(MAX_DECIMALS);
  const end = exact.indexOf(".") + 1 + precision;
  const truncated = exact.slice(0, end).replace(/\.$/, "");
  return /^50*$/.test(exact.slice(end)) && /[02468]$/.test(truncated) ? truncated : value.toFixed(precision);
}
