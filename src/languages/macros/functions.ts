import { UserError } from "../../base/errors.ts";
import { evaluate, parseExpr, printValue, toNumber, type Value } from "../classad/index.ts";
import { plainExpression } from "../text.ts";
import type { Expander } from "./expander.ts";
import { baseName, pathParts } from "./file-names.ts";
import { formatInteger, formatReal, formatString } from "./formats.ts";
import { excerpt } from "./mistakes.ts";

type MacroFunction = (inside: string, macros: Expander) => string;

const FUNCTIONS: Readonly<Record<string, MacroFunction>> = {
  ENV(inside, macros) {
    const [name, fallback] = cut(inside, ":");
    const value = macros.scope.environment(name);
    return value === undefined ? (fallback ?? "UNDEFINED") : macros.expand(value);
  },
  INT(inside, macros) {
    const [item, format] = cut(inside, ",");
    return formatInteger(format ?? "%d", integerOf(item, macros));
  },
  REAL(inside, macros) {
    const [item, format] = cut(inside, ",");
    const text = formatReal(format || "%.16G", Number(numberOf(item, macros)));
    return format && !text.includes(".") ? `${text}.0` : text;
  },
  STRING(inside, macros) {
    const [item, format] = cut(inside, ",");
    const value = tryEvaluate(item, macros)?.value;
    return formatString(format ?? "%s", typeof value === "string" ? value : textOf(item, macros));
  },
  EVAL(inside, macros) {
    const result = tryEvaluate(inside, macros);
    if (!result) return "";
    return typeof result.value === "string" ? result.value : printValue(result.value, "new");
  },
  CHOICE(inside, macros) {
    const [index, list] = cut(inside, ",");
    if (list === undefined) throw misuse("it has no list to choose from", "write $CHOICE(INDEX, ITEM, ITEM...)");
    const items = itemsOf(list, /,/, macros);
    const position = integerOf(index, macros);
    const item = items[Number(position)];
    if (item !== undefined) return item;
    throw misuse(`the index ${position} is out of range`, `use an index from 0 to ${items.length - 1}`);
  },
  SUBSTR(inside, macros) {
    const [name, range] = cut(inside, ",");
    if (range === undefined)
      throw misuse("it has no start", "write $SUBSTR(NAME, START) or $SUBSTR(NAME, START, LENGTH)");
    const [start, length] = cut(range, ",");
    const rest = Buffer.from(macros.macro(name.trim()) ?? "").subarray(Number(integerOf(start, macros)));
    return rest.subarray(0, length === undefined ? undefined : Number(integerOf(length, macros))).toString();
  },
  RANDOM_CHOICE(inside, macros) {
    const items = itemsOf(inside, /[,\s]/, macros);
    const item = items[Math.floor(macros.scope.random() * items.length)];
    if (item === undefined) throw misuse("it has nothing to choose from", "write $RANDOM_CHOICE(ITEM, ITEM...)");
    return item;
  },
  RANDOM_INTEGER(inside, macros) {
    const bounds = inside.split(",").map((word) => (/^\s*[-+]?\d+\s*$/.test(word) ? Number(word) : Number.NaN));
    const [least = Number.NaN, most = Number.NaN, step = 1] = bounds;
    if (!(least <= most && step >= 1)) {
      throw misuse("its range is not valid", "write $RANDOM_INTEGER(MIN, MAX) or (MIN, MAX, STEP), in whole numbers");
    }
    return String(least + step * Math.floor(macros.scope.random() * (Math.floor((most - least) / step) + 1)));
  },
  DIRNAME: (inside, macros) => pathParts("p", textOf(inside, macros)),
  BASENAME(inside, macros) {
    const [item, suffix] = cut(inside, ",");
    return baseName(textOf(item, macros), suffix?.trim());
  },
};

/** `inside` is what stands between the parentheses, with its own macros expanded. */
export function callFunction(name: string, inside: string, macros: Expander): string {
  try {
    const call = FUNCTIONS[name];
    if (call) return call(inside, macros);
    return pathParts(name.slice(1).toLowerCase(), textOf(inside, macros), macros.scope.workingDirectory);
  } catch (error) {
    if (!(error instanceof UserError) || error.code !== "macro-argument") throw error;
    const problem = `$${name}(${excerpt(inside)}) fails: ${error.complaint.problem}`;
    throw new UserError({ ...error.complaint, code: "macro-function", problem });
  }
}

function misuse(problem: string, cure: string): UserError {
  return new UserError({ code: "macro-argument", problem, cure });
}

function cut(text: string, separator: string): [string, string?] {
  const index = text.indexOf(separator);
  return index < 0 ? [text] : [text.slice(0, index), text.slice(index + 1)];
}

/** An operand is the name of a macro or, failing that, the text itself. */
function textOf(operand: string, macros: Expander): string {
  return macros.macro(operand.trim()) ?? operand;
}

function itemsOf(list: string, separator: RegExp, macros: Expander): string[] {
  const items = textOf(list, macros).split(separator);
  return items.map((item) => item.trim()).filter(Boolean);
}

function tryEvaluate(operand: string, macros: Expander): { value: Value } | undefined {
  const { scope } = macros;
  // As a macro, an attribute that is a string has lost its quotes.
  const text = scope.evaluate && /^\s*my\./i.test(operand) ? operand : textOf(operand, macros);
  try {
    const expr = parseExpr(plainExpression(text));
    return { value: scope.evaluate ? scope.evaluate(expr) : evaluate(expr) };
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

function numberOf(operand: string, macros: Expander): number | bigint {
  const text = textOf(operand, macros);
  if (/^\s*-?\d{1,15}\s*$/.test(text)) return Number(text);
  const value = tryEvaluate(operand, macros)?.value;
  const number = typeof value === "bigint" ? value : toNumber(value);
  if (number !== undefined) return number;
  throw misuse(
    `"${excerpt(text.trim())}" does not evaluate to a number`,
    "name a macro that holds a number or arithmetic",
  );
}

function integerOf(operand: string, macros: Expander): bigint {
  const number = numberOf(operand, macros);
  if (typeof number === "bigint") return number;
  if (Math.abs(number) < 2 ** 63) return BigInt(Math.trunc(number));
  throw misuse(`${number} does not fit in an integer`, "use $REAL() for it");
}
