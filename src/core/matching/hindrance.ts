import type { Defence } from "../accounting/contest.ts";

/** What no knob of preemption changes: the machine likes its job better, or fair share is on that job's side. */
export type Entitlement = "rank" | Defence;

const KNOBS = [
  "NEGOTIATOR_CONSIDER_PREEMPTION",
  "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION",
  "PREEMPTION_REQUIREMENTS",
  "ALLOW_PSLOT_PREEMPTION",
  "MAXJOBRETIREMENTTIME",
] as const;

/** What keeps a job from preempting. */
export type Hindrance = Entitlement | (typeof KNOBS)[number];

export function isEntitlement(hindrance: Hindrance): hindrance is Entitlement {
  return !KNOBS.some((knob) => knob === hindrance);
}

/** How far from allowed an eviction is. One entitlement counts for more than all knobs. */
export function gravityOf(hindrances: readonly Hindrance[] = []): number {
  return hindrances.reduce((sum, hindrance) => sum + (isEntitlement(hindrance) ? KNOBS.length + 1 : 1), 0);
}
