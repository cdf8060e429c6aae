/**
 * Which settings stop a daemon. To run without a restriction would let through what the site forbids, so one that is faulty
 * or cannot be enforced is an error. A fault in a knob that restricts nothing is a warning.
 */
import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { type Config, isReadForHelper } from "./config.ts";
import type { Knob, KnobType, Role } from "./knobs/knob.ts";
import { findKnob, withoutSlotPrefix } from "./knobs/lookup.ts";
import { logLimitOf } from "./log-rules.ts";

/** For each role, the subsystems under whose prefixes HTCondor does its work. */
const SUBSYSTEMS_OF: readonly (readonly [Role, readonly string[]])[] = [
  ["supervisor", ["MASTER"]],
  ["manager", ["COLLECTOR", "NEGOTIATOR"]],
  ["access point", ["SCHEDD", "SHADOW"]],
  ["agent", ["STARTD", "STARTER"]],
];

/** These limits apply to less in HTCondor than they would here, so no role reads them under these prefixes. */
const UNREAD_LIMITS = /^(SHADOW\.(ENABLE_URL_TRANSFERS$|SYSTEM_PERIODIC_)|NEGOTIATOR\.(DENY_|ALLOW_ADMINISTRATOR$))/i;

/** What the site forbids and the daemon `subsystem` cannot prevent. If there is any, the daemon must not run. */
export function unenforceableRestrictions(config: Config, subsystem: string): ErrorInfo[] {
  const [role, subsystems] = roleOf(subsystem);
  const problems = new Map<string, ErrorInfo>();
  for (const view of subsystems.map((name) => config.forSubsystem(name, config.settings.localName))) {
    for (const name of view.names()) {
      const knob = findKnob(name);
      const isMine = knob?.support === "acted" || knob?.role === role || knob?.role === "all";
      const info = knob && isMine ? restrictionIn(view, name, knob) : undefined;
      if (info) problems.set(name.toLowerCase(), info);
    }
  }
  return [...problems.values()];
}

/** The error for a knob that the site has set, if it restricts and would not be enforced. */
export function restrictionIn(config: Config, name: string, knob: Knob): ErrorInfo | undefined {
  const code = "unenforceable-restriction";
  const prefix = knob.support === "acted" ? unreadPrefixOf(config, name) : undefined;
  if (prefix !== undefined) {
    const problem = `Kuntur does not read ${prefix}.${name}, and will not run while it differs from ${name}`;
    return { code, problem, cure: `write ${name} without the prefix`, at: config.originOf(name) };
  }
  if (!isRestricting(knob, name, config)) return undefined;
  return {
    code,
    problem: `Kuntur cannot enforce ${name}, and will not run while it is set so (${knob.help})`,
    cure: `remove it, or add a later line "${name} =", if the pool can do without it`,
    at: config.originOf(name),
  };
}

function unreadPrefixOf(config: Config, name: string): string | undefined {
  const fullName = config.settings.find(name)?.name ?? "";
  const prefix = /^(\w+)\./.exec(fullName)?.[1]?.toUpperCase() ?? "";
  const [, [reader]] = roleOf(prefix);
  // One that is read still comes out differently if it uses a macro that has the prefix too.
  if (reader === undefined || !(UNREAD_LIMITS.test(fullName) || isReadForHelper(fullName))) return undefined;
  return config.get(name) === config.forSubsystem(reader).get(name) ? undefined : prefix;
}

function isRestricting(knob: Knob, name: string, config: Config): boolean {
  const value = knob.support === "restriction" ? config.string(name).trim() : "";
  if (value === "") return false;
  if (knob.restrictsIf) return knob.restrictsIf(value);
  return knob.type !== "boolean" || config.boolean(name);
}

/** Knobs that only word, order, pace, round or log things, or whose default allows the least. */
const UNRESTRICTIVE = new RegExp(
  `^(${String.raw`
    \w+_(REASON|SUBCODE)(_VANILLA)? SUBMIT_REQUIREMENT_\w+_IS_WARNING SYSTEM_PERIODIC_RELEASE\w*
    (NEGOTIATOR_(PRE|POST)_JOB_|PREEMPTION_|DEFRAG_)?RANK PREEMPTION_REQUIREMENTS SLOT_WEIGHT JOB_RENICE_INCREMENT
    PRIORITY_HALFLIFE (DEFAULT|NICE_USER|REMOTE)_PRIO_FACTOR GROUP_PRIO_FACTOR_.+ GROUP_(ACCEPT_SURPLUS|AUTOREGROUP)
    DEFRAG_(DRAINING_)?SCHEDULE
    DEFRAG_DRAINING_(MACHINES_PER_HOUR|START_EXPR) MODIFY_REQUEST_EXPR_\w+ WANT_VACATE(_VANILLA)? MachineMaxVacateTime
    GRACEFULLY_REMOVE_JOBS STARTER_SETS_HOME_ENV SHUTDOWN_(GRACEFUL|FAST)_TIMEOUT SCHEDD_INTERVAL CLASSAD_LIFETIME
    MAX_\w+_LOG TRUNC_\w+_LOG_ON_OPEN RUNBENCHMARKS STARTD_CRON_\w+_(KILL|RECONFIG|RECONFIG_RERUN)`
    .trim()
    .replace(/\s+/g, "|")})$`,
  "i",
);

/** Whether a daemon may run with the knob's default when its value is faulty. */
export function restrictsNothing(config: Config, fullName: string): boolean {
  const name = withoutSlotPrefix(fullName);
  if (UNRESTRICTIVE.test(name)) return true;
  if (/^SUBMIT_REQUIREMENT_/i.test(name)) return config.boolean(`${name}_IS_WARNING`, false);
  return findKnob(name)?.support !== "acted" && !isReadByPolicy(config, name);
}

/** An attribute of the site's own restricts if an expression such as `START` reads it. */
function isReadByPolicy(config: Config, attribute: string): boolean {
  const mention = new RegExp(String.raw`(?<!\w|\$\()${attribute.replace(/\W/g, "\\$&")}(?!\w)`, "i");
  const isExempt = (name: string): boolean => /_(ATTRS|EXPRS)(_\w+)?$/i.test(name) || UNRESTRICTIVE.test(name);
  return config.settings.definitions().some(({ name, value }) => !isExempt(name) && mention.test(value));
}

export const DEFRAG_SPEEDS = ["graceful", "quick", "fast"] as const;

/** What is wrong with a value of this type, if anything. */
export function faultIn(config: Config, name: string, type: KnobType): ErrorInfo | undefined {
  const strict = config.strict();
  try {
    if (/^(PRIORITY_HALFLIFE|(DEFAULT|NICE_USER|REMOTE)_PRIO_FACTOR)$/i.test(name)) strict.positive(name);
    else if (/^DEFRAG_(DRAINING_)?SCHEDULE$/i.test(name)) strict.oneOf(name, DEFRAG_SPEEDS);
    else if (type === "integer" || type === "number") strict.number(name, 0);
    else if (type === "boolean") strict.boolean(name, false);
    else if (type === "size or time") logLimitOf(strict, name);
    else if (type.endsWith("expression")) strict.expr(name);
    return undefined;
  } catch (error) {
    if (error instanceof UserError) return error.complaint;
    throw error;
  }
}

/** The type in which a daemon reads the value, if it reads it. */
export function typeRead(config: Config, name: string): KnobType | undefined {
  const knob = findKnob(name);
  if (/^SUBMIT_REQUIREMENT_(?!NAMES$)/i.test(name)) return /_IS_WARNING$/i.test(name) ? "boolean" : "expression";
  if (knob?.support === "acted") return knob.type;
  const attribute = withoutSlotPrefix(name).toLowerCase();
  const lists = ["STARTD_ATTRS", "STARTD_LATCH_EXPRS", `${name.slice(0, -attribute.length)}STARTD_ATTRS`];
  return lists.some((list) => config.list(list).some((item) => item.toLowerCase() === attribute))
    ? "slot expression"
    : undefined;
}

/** The faults that `restrictsNothing` lets the daemon pass over. */
export function toleratedFaults(config: Config, subsystem: string): ErrorInfo[] {
  const [role] = roleOf(subsystem);
  const faults = config.names().flatMap((name) => {
    const knob = findKnob(name);
    const reader = knob?.support === "acted" ? knob.role : "agent";
    const type = reader === role || reader === "all" ? typeRead(config, name) : undefined;
    const fault = type && faultIn(config, name, type);
    return fault && restrictsNothing(config, name) ? [asPassedOver(fault)] : [];
  });
  return role === "access point" ? [...faults, ...undefinedRules(config)] : faults;
}

export function asPassedOver(fault: ErrorInfo): ErrorInfo {
  return { ...fault, problem: `${fault.problem}; the setting is ignored` };
}

/** Names in a list of rules that stand for nothing. A rule that is emptied is only switched off. */
export function undefinedRules(config: Config): ErrorInfo[] {
  const lists = config
    .names()
    .filter((name) => /^(JOB_TRANSFORM|SUBMIT_REQUIREMENT|SYSTEM_PERIODIC_\w+)_NAMES$/i.test(name));
  return lists.flatMap((list) =>
    config.list(list).flatMap((name) => {
      const knob = list.slice(0, -"NAMES".length) + name;
      if (config.settings.find(knob)) return [];
      const problem = `${list} lists ${name}, but ${knob} is not defined, so no such rule applies`;
      return { code: "undefined-rule", problem, cure: "define it, or take it off the list", at: config.originOf(list) };
    }),
  );
}

function roleOf(subsystem: string): readonly [Role | undefined, readonly string[]] {
  return SUBSYSTEMS_OF.find(([, names]) => names.includes(subsystem.toUpperCase())) ?? [undefined, []];
}
