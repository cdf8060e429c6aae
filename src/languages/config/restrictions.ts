import type { Complaint } from "../../base/errors.ts";
import type { Config } from "./config.ts";
import type { Knob, Role } from "./knobs/knob.ts";
import { findKnob } from "./knobs/lookup.ts";

/** For each role, the subsystems under whose prefixes HTCondor does its work. */
const SUBSYSTEMS_OF: readonly (readonly [Role, readonly string[]])[] = [
  ["supervisor", ["MASTER"]],
  ["manager", ["COLLECTOR", "NEGOTIATOR"]],
  ["access point", ["SCHEDD", "SHADOW"]],
  ["agent", ["STARTD", "STARTER"]],
];

/** What the site forbids and the daemon `subsystem` cannot prevent. If there is any, the daemon must not run. */
export function unenforceableRestrictions(config: Config, subsystem: string): Complaint[] {
  const [role, subsystems = []] = SUBSYSTEMS_OF.find(([, names]) => names.includes(subsystem.toUpperCase())) ?? [];
  const complaints = new Map<string, Complaint>();
  for (const view of subsystems.map((name) => config.forSubsystem(name, config.settings.localName))) {
    for (const name of view.names()) {
      const knob = findKnob(name);
      if (!knob || (knob.role !== role && knob.role !== "all") || !isRestricting(knob, name, view)) continue;
      complaints.set(name.toLowerCase(), restrictionComplaint(knob, name, view));
    }
  }
  return [...complaints.values()];
}

export function isRestricting(knob: Knob, name: string, config: Config): boolean {
  const value = knob.support === "restriction" ? config.string(name).trim() : "";
  if (value === "") return false;
  if (knob.restrictsIf) return knob.restrictsIf(value);
  return knob.type !== "boolean" || config.boolean(name);
}

export function restrictionComplaint(knob: Knob, name: string, config: Config): Complaint {
  return {
    code: "unenforceable-restriction",
    problem: `Kuntur cannot enforce ${name}, and will not run while it is set so (${knob.help})`,
    cure: `remove it, or add a later line "${name} =", if the pool can do without it`,
    at: config.originOf(name),
  };
}
