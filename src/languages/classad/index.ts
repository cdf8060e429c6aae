export { ClassAd, evaluate, ListValue, type Value } from "./classad.ts";
export { type Environment, SYSTEM_ENVIRONMENT } from "./environment.ts";
export { childrenOf, conjuncts, type Expr, type ExprOf, literal, type Syntax, withoutParentheses } from "./expr.ts";
export { type AdRecord, exprField, type Field, fromField, realField, toField } from "./field.ts";
export { type AdFormat, type AdWriter, adWriter, parseAds } from "./formats/ads.ts";
export { parseExpr } from "./parser.ts";
export { printExpr, printValue } from "./printer.ts";
export { type References, referencesOf } from "./references.ts";
export { AbsoluteTime, ERROR, isTrue, Real, RelativeTime, toNumber } from "./scalar.ts";
