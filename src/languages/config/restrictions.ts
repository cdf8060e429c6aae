import type { ErrorInfo } from "../../base/errors.ts";
import { type Config, isReadForHelper } from "./config.ts";
import type { Knob, Role } from "./knobs/knob.ts";
import { findKnob } from "./knobs/lookup.ts";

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
  const [role, subsystems = []] = SUBSYSTEMS_OF.find(([, names]) => names.includes(subsystem.toUpperCase())) ?? [];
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
  const [, [reader] = []] = SUBSYSTEMS_OF.find(([, names]) => names.includes(prefix)) ?? [];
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
