/** What is worked out once for each expression: the closures that evaluate it, and the attributes that it refers to. */
import { attributesOf, Finder, isExpr, type Stored } from "./attributes.ts";
import { keyOf } from "./cache.ts";
import { childrenOf, ERROR, type Expr, type ExprOf } from "./expr.ts";
import { choose } from "./functions/builtin.ts";
import { findBuiltin } from "./functions/catalog.ts";
import { BINARY, isComposite, truthOf, UNARY } from "./operators.ts";
import {
  budget,
  type Code,
  ComputedList,
  type Datum,
  descend,
  List,
  type Program,
  run,
  Scope,
  spend,
  spendOnText,
  WrittenList,
} from "./runtime.ts";

/** Names that mean something when no ad defines them. */
const IMPLICIT = new Map<string, Code>([
  ["my", (scope) => scope],
  ["self", (scope) => scope],
  ["target", (scope) => scope.target],
  ["other", (scope) => scope.target],
  ["parent", (scope) => scope.outer],
  ["root", (scope) => scope.root],
  ["toplevel", (scope) => scope.root],
  ["currenttime", (scope) => Math.floor(scope.environment.nowSeconds())],
]);
const CALL_STEPS = 6;

const programs = new WeakMap<Expr, Program>();
const fail: Code = () => ERROR;

export function isImplicit(key: string): boolean {
  return IMPLICIT.has(key);
}

/** Compiles an expression to closures, once. */
export function programOf(expr: Expr): Program {
  let program = programs.get(expr);
  if (!program) {
    const { code, steps, height } = compile(expr);
    program = { expr, code: remembering(expr, code), steps, height };
    programs.set(expr, program);
  }
  return program;
}

function compile(expr: Expr): Program {
  if (expr.kind === "list") return { expr, code: compileList(expr), steps: 2, height: 2 };
  if (expr.kind === "record") return { expr, code: compileRecord(expr), steps: 2, height: 2 };
  const children = childrenOf(expr).map(compile);
  let steps = expr.kind === "call" ? CALL_STEPS : 1;
  let height = 0;
  for (const child of children) {
    steps += child.steps;
    height = Math.max(height, child.height);
  }
  // These take more of the stack than an operator does.
  height += expr.kind === "call" || expr.kind === "attribute" ? 2 : 1;
  return { expr, code: codeFor(expr, children), steps, height };
}

function codeFor(expr: Exclude<Expr, { kind: "list" | "record" }>, children: readonly Program[]): Code {
  const codes = children.map((child) => child.code);
  const [first = fail, second = fail, third = fail] = codes;
  switch (expr.kind) {
    case "literal":
      return constant(expr.value);
    case "attribute":
      return compileAttribute(expr);
    case "select":
      return compileSelect(first, keyOf(expr.name));
    case "index":
      return compileIndex(first, second);
    case "unary":
      return compileUnary(UNARY[expr.operator], first);
    case "binary":
      return compileBinary(expr, first, second);
    case "logical":
      return compileLogical(expr.operator === "||", codes);
    case "conditional":
      return choose(first, second, third);
    case "parentheses":
      return first;
    case "call": {
      const builtin = findBuiltin(expr.name);
      const fits = builtin && children.length >= builtin.least && children.length <= builtin.most;
      return fits ? builtin.compile(children, programOf) : fail;
    }
  }
}

function constant(value: Datum): Code {
  return () => value;
}

function valueIn(scope: Scope, stored: Stored): Datum {
  return isExpr(stored) ? run(programOf(stored), scope) : stored;
}

function compileAttribute({ scope: home, name }: ExprOf<"attribute">): Code {
  const key = keyOf(name);
  const finder = new Finder(key);
  const implicit = IMPLICIT.get(key);
  switch (home) {
    case "my":
      return (scope) => lookUp(finder, scope, implicit);
    case "root":
      return (scope) => lookUp(finder, scope.root, implicit);
    case "target":
      return (scope) => scope.target && lookUp(finder, scope.target, implicit);
    case "bare": {
      const targetFinder = new Finder(key);
      const inTarget: Code = (scope) =>
        scope.fallsThrough && scope.target ? lookUp(targetFinder, scope.target, undefined) : undefined;
      return (scope) => lookUp(finder, scope, implicit ?? inTarget);
    }
  }
}

/** Searches from an ad outwards, through the ads that it is nested in. */
function lookUp(finder: Finder, start: Scope, otherwise: Code | undefined): Datum {
  for (let scope: Scope | undefined = start; scope; scope = scope.outer) {
    const stored = finder.find(scope.ad);
    if (stored !== undefined) return valueIn(scope, stored);
    if (scope.outer) spend(1);
  }
  return otherwise?.(start);
}

/** From a list, it gives the list of what each item has under that name. */
function select(base: Datum, key: string): Datum {
  if (base instanceof List) return new ComputedList(base.values().map((item) => descend(() => select(item, key))));
  if (!(base instanceof Scope)) return base === undefined ? undefined : ERROR;
  for (let scope: Scope | undefined = base; scope; scope = scope.outer) {
    spend(2);
    const stored = scope.ad.find(key);
    if (stored !== undefined) return valueIn(scope, stored);
  }
  return IMPLICIT.get(key)?.(base);
}

function compileSelect(base: Code, key: string): Code {
  return (scope) => select(base(scope), key);
}

function compileIndex(baseCode: Code, indexCode: Code): Code {
  return (scope) => {
    const base = baseCode(scope);
    const index = indexCode(scope);
    if (base === ERROR || index === ERROR) return ERROR;
    if (base === undefined || index === undefined) return undefined;
    if (base instanceof List) {
      return typeof index === "number" && index >= 0 && index < base.length ? base.at(index) : ERROR;
    }
    if (!(base instanceof Scope) || typeof index !== "string") return ERROR;
    spendOnText(index.length);
    const stored = base.ad.find(keyOf(index));
    return stored === undefined ? undefined : valueIn(base, stored);
  };
}

function compileUnary(operation: (operand: Datum) => Datum, operand: Code): Code {
  return (scope) => operation(operand(scope));
}

function compileBinary(expr: ExprOf<"binary">, left: Code, right: Code): Code {
  if (expr.operator === "?:") return (scope) => left(scope) ?? right(scope);
  const operation = BINARY[expr.operator];
  if (expr.right.kind !== "literal") return (scope) => operation(left(scope), right(scope));
  const { value } = expr.right;
  return (scope) => operation(left(scope), value);
}

/** `decisive` is the value that settles the matter: true for `||`, false for `&&`. */
function compileLogical(decisive: boolean, operands: readonly Code[]): Code {
  const neutral = !decisive;
  return (scope) => {
    let result: boolean | undefined = neutral;
    for (const operand of operands) {
      const value = operand(scope);
      if (value === neutral) continue;
      const truth = truthOf(value);
      if (truth === decisive || truth === ERROR) return truth;
      if (truth === undefined) result = undefined;
    }
    return result;
  };
}

function compileList({ items }: ExprOf<"list">): Code {
  const compiled = items.map(compile);
  return (scope) => new WrittenList(items, compiled, scope);
}

function compileRecord({ entries }: ExprOf<"record">): Code {
  const ad = attributesOf(entries);
  return (scope) => scope.nest(ad);
}

/**
 * Lets a function of one attribute, such as the usual `RequestDisk`, keep its result for as long as it finds the same
 * plain value there. The steps are paid for each time, so what was evaluated before makes no difference to the limit.
 */
function remembering(expr: Expr, code: Code): Code {
  const key = soleInputOf(expr);
  if (key === undefined) return code;
  const finder = new Finder(key);
  let last: { readonly input: Stored; readonly result: Datum; readonly steps: number } | undefined;
  return (scope) => {
    const input = finder.find(scope.ad);
    if (last && last.input === input) {
      spend(last.steps);
      return last.result;
    }
    const { steps } = budget;
    const result = code(scope);
    const isPlain = input !== undefined && !isExpr(input) && !isComposite(result);
    if (isPlain) last = { input, result, steps: steps - budget.steps };
    return result;
  };
}

/** None without a call, since operators alone are too cheap to be worth remembering. */
function soleInputOf(whole: Expr): string | undefined {
  let input: string | undefined;
  let hasCall = false;
  const isPure = (expr: Expr): boolean => {
    if (expr.kind === "attribute") {
      input ??= keyOf(expr.name);
      return input === keyOf(expr.name) && (expr.scope === "bare" || expr.scope === "my");
    }
    if (expr.kind === "record" || (expr.kind === "call" && !findBuiltin(expr.name)?.pure)) return false;
    hasCall ||= expr.kind === "call";
    return childrenOf(expr).every(isPure);
  };
  return isPure(whole) && hasCall ? input : undefined;
}

/** The attributes that an expression names itself, in lower case, and what else its value may depend on. */
export interface References {
  readonly my: readonly string[];
  readonly target: readonly string[];
  readonly bare: readonly string[];
  /** It reads the clock or random numbers. */
  readonly volatile: boolean;
  /** It may read any attribute, as `eval()` does. */
  readonly opaque: boolean;
}

const SCOPE_NAMES = new Map<string, "my" | "target">([
  ["my", "my"],
  ["self", "my"],
  ["root", "my"],
  ["toplevel", "my"],
  ["parent", "my"],
  ["target", "target"],
  ["other", "target"],
]);
const NONE: References = { my: [], target: [], bare: [], volatile: false, opaque: false };

const known = new WeakMap<Expr, References>();

export function referencesOf(expr: Expr): References {
  if (expr.kind === "literal") return NONE;
  let references = known.get(expr);
  if (!references) {
    references = collect(expr);
    known.set(expr, references);
  }
  return references;
}

function collect(whole: Expr): References {
  const names = { my: new Set<string>(), target: new Set<string>(), bare: new Set<string>() };
  let volatile = false;
  let opaque = false;
  const note = (scope: keyof typeof names, name: string): void => {
    const key = keyOf(name);
    names[scope].add(key);
    volatile ||= key === "currenttime";
    opaque ||= SCOPE_NAMES.has(key);
  };
  const visit = (expr: Expr): void => {
    if (expr.kind === "attribute") note(expr.scope === "root" ? "my" : expr.scope, expr.name);
    if (expr.kind === "call") {
      const builtin = findBuiltin(expr.name);
      volatile ||= expr.args.length < (builtin?.volatileBelow ?? 0);
      opaque ||= builtin?.opaque === true;
    }
    if (expr.kind === "select" && expr.base.kind !== "record") {
      // A nested ad that lacks the name passes the question to the ad around it, which may be either of the two.
      note("my", expr.name);
      note("target", expr.name);
    } else if (expr.kind === "select") {
      note("my", expr.name);
    }
    for (const child of childrenOf(expr)) visit(child);
  };
  visit(whole);
  return { my: [...names.my], target: [...names.target], bare: [...names.bare], volatile, opaque };
}
