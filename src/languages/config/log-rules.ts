import { UserError } from "../../base/errors.ts";
import { excerpt } from "../macros/index.ts";
import { type Config, MOVE_COMMENT } from "./config.ts";

/** How far a log may grow. Zero is no limit. */
export interface LogLimit {
  readonly unit: "bytes" | "seconds";
  readonly amount: number;
}

export interface LogRules {
  readonly limit: LogLimit;
  /** How many rotated files stay. */
  readonly kept: number;
}

const NO_LIMIT: LogLimit = { unit: "bytes", amount: 0 };

/** The first that fits counts. Only its case tells a lone `m`, a minute, from `M`. */
const UNITS: readonly (readonly [RegExp, LogLimit["unit"], number])[] = [
  [/^(b|$)/i, "bytes", 1],
  [/^k/i, "bytes", 2 ** 10],
  [/^m$/, "seconds", 60],
  [/^(m$|mi?b)/i, "bytes", 2 ** 20],
  [/^mi/i, "seconds", 60],
  [/^g/i, "bytes", 2 ** 30],
  [/^t/i, "bytes", 2 ** 40],
  [/^s/i, "seconds", 1],
  [/^h/i, "seconds", 3600],
  [/^d/i, "seconds", 86_400],
  [/^w/i, "seconds", 604_800],
];

/** `log` is a subsystem, or `KUNTUR_AUDIT`. */
export function logRulesOf(config: Config, log: string): LogRules {
  return {
    limit: logLimitOf(config, `MAX_${log}_LOG`, logLimitOf(config, "MAX_DEFAULT_LOG")),
    kept: Math.max(1, config.integer(`MAX_NUM_${log}_LOG`, 1)),
  };
}

/** By log, the knobs of the HTCondor daemons whose work its role does. */
const DEBUG_KNOBS: Readonly<Record<string, readonly string[]>> = {
  MASTER: ["MASTER_DEBUG"],
  COLLECTOR: ["COLLECTOR_DEBUG", "NEGOTIATOR_DEBUG"],
  SCHEDD: ["SCHEDD_DEBUG", "SHADOW_DEBUG"],
  STARTD: ["STARTD_DEBUG", "STARTER_DEBUG"],
};

/** The categories that HTCondor logs by default, and the flags that only change a line's header. */
const USUAL_CATEGORY = /^D_(ALWAYS|ERROR|STATUS|MATCH)$/;
const HEADER_FLAG = /^D_(PID|FDS|CAT|CATEGORY|LEVEL|IDENT|TIMESTAMP|SUB_SECOND|NOHEADER|BACKTRACE|EXPR)$/;

/** There is one level of detail, and any of HTCondor's flags that would add lines selects it. */
export function wantsDebugLines(config: Config, log: string): boolean {
  return (DEBUG_KNOBS[log] ?? []).some((knob) => {
    const wanted = new Set<string>();
    const words = `${config.string("ALL_DEBUG")} ${config.string(knob)}`.toUpperCase();
    for (const [, minus, flag = "", level = "1"] of words.matchAll(/(-?)\b(D_\w+)(?::(\d))?/g)) {
      if (!minus && Number(level) > (USUAL_CATEGORY.test(flag) ? 1 : 0) && !HEADER_FLAG.test(flag)) wanted.add(flag);
      else wanted.delete(flag);
    }
    return wanted.size > 0;
  });
}

export function logLimitOf(config: Config, knob: string, fallback = NO_LIMIT): LogLimit {
  return config.typed(knob, fallback, limitOf);
}

function limitOf(knob: string, text: string): LogLimit {
  const [, digits, suffix = ""] = /^\s*(\d{1,15})\s*([a-z]*)\s*$/i.exec(text) ?? [];
  const [, unit, factor = 0] = UNITS.find(([spelling]) => spelling.test(suffix)) ?? [];
  if (digits !== undefined && unit !== undefined) return { unit, amount: Number(digits) * factor };
  throw new UserError({
    code: "bad-knob",
    problem: `${knob} must be a size or a time, not "${excerpt(text)}"`,
    cure: text.includes("#") ? MOVE_COMMENT : "give a whole number and a unit, such as 10 Mb or 1 Day; 0 is no limit",
  });
}
