export { decodeBytes, encodeBytes, systemPath, toBytes } from "./bytes.ts";
export { intern, TextCache } from "./cache.ts";
export {
  type AdChanges,
  type AdRecord,
  ClassAd,
  evaluate,
  exprField,
  type Field,
  fromField,
  ListValue,
  numberAgainst,
  realField,
  toField,
  type Value,
} from "./classad.ts";
export { childrenOf, conjuncts, type Expr, type ExprOf, literal, type Syntax, withoutParentheses } from "./expr.ts";
export { type AdFormat, type AdWriter, adWriter, parseAds } from "./formats/ads.ts";
export { formulaOf, inputFrom } from "./formula.ts";
export { parseExpr } from "./parser.ts";
export { printExpr, printValue } from "./printer.ts";
export { type References, referencesOf } from "./references.ts";
export { type Environment, SYSTEM_ENVIRONMENT, stepsSpent } from "./runtime.ts";
export { AbsoluteTime, ERROR, isTrue, Real, RelativeTime, toNumber } from "./scalar.ts";
export { UserMap, type UserMapSource, userMapper } from "./user-map.ts";
