import { type SourcePosition, UserError } from "../../base/errors.ts";
import { CONDOR_VERSION } from "../../base/version.ts";
import { plainSpaces } from "../text.ts";
import type { Expander } from "./expander.ts";
import { MACRO_LIMITS, pastLimit } from "./limits.ts";
import { excerpt } from "./mistakes.ts";

export interface ConditionContext {
  readonly macros: Expander;
  /** Answers `if defined use CATEGORY:NAME`. */
  hasTemplate?(category: string, name: string | undefined): boolean;
}

interface OpenIf {
  readonly at: SourcePosition;
  /** "waiting" until a branch is taken, and "done" after it. */
  state: "waiting" | "taken" | "done";
  hasElse: boolean;
}

const KEYWORD = /^(if|elif|else\s+if|else|endif)(?:\s+(.*))?$/is;
const NUMBER = /^[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?$/i;

/** Follows the `if`, `elif`, `else` and `endif` lines of one file. */
export class Conditionals {
  readonly #open: OpenIf[] = [];

  constructor(private readonly context: ConditionContext) {}

  get isSkipping(): boolean {
    return this.#open.some(({ state }) => state !== "taken");
  }

  /** Acts on the line if it is one of the four, and says whether it was. */
  take(text: string, at: SourcePosition): boolean {
    const [, word, condition = ""] = KEYWORD.exec(text) ?? [];
    if (word === undefined) return false;
    const keyword = word.toLowerCase().replace(/^else\s+if/, "elif");
    if (keyword === "if") this.#begin(condition, at);
    else this.#continue(keyword, condition);
    return true;
  }

  end(): void {
    const unclosed = this.#open.pop();
    if (!unclosed) return;
    throw new UserError({
      code: "syntax",
      problem: "this if has no endif",
      cure: "add one in the same file",
      at: unclosed.at,
    });
  }

  #begin(condition: string, at: SourcePosition): void {
    if (this.#open.length >= MACRO_LIMITS.conditionDepth) {
      throw pastLimit(`ifs are nested more than ${MACRO_LIMITS.conditionDepth} deep`, "look for a missing endif");
    }
    const opened: OpenIf = { at, state: this.isSkipping ? "done" : "waiting", hasElse: false };
    this.#open.push(opened);
    if (opened.state === "waiting" && holds(condition, this.context)) opened.state = "taken";
  }

  #continue(keyword: string, condition: string): void {
    const current = this.#open.at(-1);
    if (!current) {
      throw new UserError({
        code: "syntax",
        problem: `${keyword} has no matching if`,
        cure: "remove it, or add the if",
      });
    }
    if (keyword === "endif") {
      this.#open.pop();
      return;
    }
    if (current.hasElse) {
      throw new UserError({
        code: "syntax",
        problem: `${keyword} follows an else`,
        cure: "put else last, and only once",
      });
    }
    current.hasElse = keyword === "else";
    if (current.state !== "waiting") current.state = "done";
    else if (keyword === "else" || holds(condition, this.context)) current.state = "taken";
  }
}

function holds(condition: string, context: ConditionContext): boolean {
  const expanded = plainSpaces(context.macros.expand(condition)).trim();
  const isNegated = expanded.startsWith("!");
  const truth = condition === "" ? undefined : truthOf(expanded.slice(isNegated ? 1 : 0).trim(), context);
  if (truth !== undefined) return truth !== isNegated;
  throw new UserError({
    code: "bad-condition",
    problem: `"${excerpt(expanded)}" is not a valid if condition`,
    cure: 'use true, false, a number, "defined NAME" or "version >= X.Y"; for more, set T = EXPRESSION and write if $INT(T)',
  });
}

function truthOf(text: string, context: ConditionContext): boolean | undefined {
  if (text === "") return false;
  const [, keyword, rest = ""] = /^(defined|version)(?:\s+(.*))?$/is.exec(text) ?? [];
  if (keyword === undefined) return literalTruthOf(text);
  return keyword.toLowerCase() === "defined" ? isDefined(rest, context) : versionHolds(rest);
}

function literalTruthOf(text: string): boolean | undefined {
  if (/^(true|yes|t)$/i.test(text)) return true;
  if (/^(false|no|f)$/i.test(text)) return false;
  return NUMBER.test(text) ? Number(text) !== 0 : undefined;
}

function isDefined(text: string, context: ConditionContext): boolean | undefined {
  const [, category, name] = /^use\s+(\w+)(?:\s*:\s*(\w+))?$/i.exec(text) ?? [];
  if (category !== undefined) return context.hasTemplate?.(category, name) ?? false;
  if (text === "") return false;
  if (NUMBER.test(text) || /^(true|false|yes|no)$/i.test(text)) return true;
  return /^[\w./]+$/.test(text) ? Boolean(context.macros.scope.lookup(text.toLowerCase())) : undefined;
}

/** A version of two numbers equals every release in its series. What follows the version is passed over. */
function versionHolds(text: string): boolean | undefined {
  const [, operator, version] = /^([<>=!]=|[<>=])\s*v?(\d+\.\d+(?:\.\d+)?)(?!\w)/i.exec(text) ?? [];
  if (operator === undefined || version === undefined) return undefined;
  const own = CONDOR_VERSION.split(".");
  const differences = version.split(".").map((number, index) => Number(own[index]) - Number(number));
  const order = differences.find((difference) => difference !== 0) ?? 0;
  if (operator === "!=") return order !== 0;
  return operator.includes(order === 0 ? "=" : order < 0 ? "<" : ">");
}
