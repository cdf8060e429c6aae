import { isExpr, type Stored, toStored } from "./attributes.ts";
import { TextCache } from "./cache.ts";
import { type Expr, literal } from "./expr.ts";
import { parseExpr } from "./parser.ts";
import { printExactly } from "./printer.ts";
import { formatExactReal } from "./reals.ts";
import { Real } from "./scalar.ts";

/** An attribute as JSON. A number is an integer, or a real if it has a fraction; `expr` is in the new syntax. */
export type Field = boolean | number | string | { readonly expr: string };

/** An ad as it travels and is stored. */
export type AdRecord = Record<string, Field>;

/** Attributes on their way into an ad. A real among them is spared being written out and read again. */
export type AdChanges = Record<string, Field | Real>;

const MAX_CACHED_CHARACTERS = 2 << 20;
/** By far the commonest real. */
const ZERO: Field = { expr: formatExactReal(0) };

const fields = new WeakMap<Expr, Field>();
const parsed = new TextCache((text) => parseExpr(text, "new"), MAX_CACHED_CHARACTERS);

export function toField(expr: Expr): Field {
  return storedToField(toStored(expr));
}

/** Equal texts in steady use give the identical `Expr`, which is then compiled only once. */
export function fromField(field: Field): Expr {
  return typeof field === "object" ? parsed.get(field.expr) : literal(field);
}

export function exprField(oldSyntaxText: string): Field {
  return toField(parseExpr(oldSyntaxText));
}

export function realField(real: number): Field {
  if (Object.is(real, 0)) return ZERO;
  return Number.isFinite(real) && !Number.isInteger(real) ? real : { expr: formatExactReal(real) };
}

export function storedToField(stored: Stored): Field {
  if (!isExpr(stored)) return stored instanceof Real ? realField(stored.value) : stored;
  let field = fields.get(stored);
  if (field === undefined) {
    field = { expr: printExactly(stored) };
    fields.set(stored, field);
  }
  return field;
}

export function fieldToStored(field: Field | Real): Stored {
  if (typeof field === "number" && Number.isSafeInteger(field)) return field + 0;
  if (typeof field === "string" || typeof field === "boolean" || field instanceof Real) return field;
  return toStored(fromField(field));
}

/** Plain assignment would take the name `__proto__` as an order. */
export function putField(record: AdRecord, name: string, field: Field): void {
  if (name !== "__proto__") record[name] = field;
  else Object.defineProperty(record, name, { value: field, enumerable: true, writable: true, configurable: true });
}
