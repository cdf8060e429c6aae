import { UserError } from "../../base/errors.ts";
import { type Expr, evaluate, parseExpr, toNumber } from "../classad/index.ts";
import { excerpt } from "../macros/index.ts";

export const MOVE_COMMENT = "move the comment to a line of its own: after a value, # is part of it";

const POSIX_CLASSES = new Map(
  Object.entries({ digit: "0-9", lower: "a-z", upper: "A-Z", alpha: "A-Za-z", alnum: "A-Za-z0-9", space: "\\s" }),
);

export function listOf(text: string): string[] {
  return text.split(/[,\s]+/).filter(Boolean);
}

export function expressionOf(name: string, text: string): Expr {
  try {
    return parseExpr(text);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const { problem, cure } = error.complaint;
    throw new UserError({ code: "bad-knob", problem: `${name} is not a valid expression: ${problem}`, cure });
  }
}

/** A number may be given as arithmetic, such as `8 * 1024`. */
export function numberOf(name: string, text: string): number {
  if (/^\s*-?\d{1,15}\s*$/.test(text)) return Number(text);
  const number = constantOf(text);
  if (number !== undefined && Number.isFinite(number)) return number;
  throw badValue(name, text, "a number", "give a number without units, or arithmetic on numbers");
}

export function booleanOf(name: string, text: string): boolean {
  if (/^\s*(true|yes|t)\s*$/i.test(text)) return true;
  if (/^\s*(false|no|f)\s*$/i.test(text)) return false;
  const number = constantOf(text);
  if (number !== undefined) return number !== 0;
  throw badValue(name, text, "true or false", "write true or false");
}

/** A regular expression, with the bits of PCRE that are usual in one for names. */
export function patternOf(text: string): RegExp {
  const source = text
    .replace(/^\(\?i\)/, "")
    .replace(/\[:(\w+):\]/g, (whole, name: string) => POSIX_CLASSES.get(name) ?? whole);
  try {
    return new RegExp(source, text.startsWith("(?i)") ? "i" : "");
  } catch {
    const problem = `"${excerpt(text)}" is not a valid regular expression`;
    throw new UserError({ code: "bad-pattern", problem, cure: "check its brackets, and write .* for any text" });
  }
}

function constantOf(text: string): number | undefined {
  try {
    return toNumber(evaluate(parseExpr(text)));
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

function badValue(name: string, text: string, wanted: string, cure: string): UserError {
  return new UserError({
    code: "bad-knob",
    problem: `${name} must be ${wanted}, not "${excerpt(text)}"`,
    cure: text.includes("#") ? MOVE_COMMENT : cure,
  });
}
