import { UserError } from "../../base/errors.ts";
import { type Config, type NegotiatorEntry, negotiatorsOf } from "../../languages/config/index.ts";
import { type SharingRules, sharingRulesOf } from "../accounting/rules.ts";
import type { MatchPolicy } from "./eligibility.ts";
import type { PreemptionPolicy } from "./preemption.ts";

export interface NegotiatorSettings extends NegotiatorEntry {
  /** As `condor_status -negotiator` shows it. */
  readonly name: string;
  readonly matching: MatchPolicy;
  readonly sharing: SharingRules;
  readonly preemption: PreemptionPolicy;
  /** When a wide job has been next for this long, cores are held back for it, up to a share of the pool's. */
  readonly holdBack: { readonly afterMs: number; readonly maxFraction: number };
}

export function negotiatorSettingsOf(pool: Config): NegotiatorSettings[] {
  const all = negotiatorsOf(pool).map((entry) => settingsOf(entry, pool.forSubsystem("NEGOTIATOR", entry.localName)));
  const twin = all.find(({ name }, index) => all.findIndex((other) => other.name === name) < index);
  if (!twin) return all;
  throw new UserError({
    code: "bad-knob",
    problem: `two negotiators are called ${twin.name}`,
    cure: `set ${twin.localName ?? "NEGOTIATOR"}.NEGOTIATOR_NAME`,
    at: pool.originOf("DAEMON_LIST"),
  });
}

function settingsOf(entry: NegotiatorEntry, config: Config): NegotiatorSettings {
  const host = config.string("FULL_HOSTNAME");
  const given = config.get("NEGOTIATOR_NAME") ?? entry.localName ?? host;
  return {
    ...entry,
    name: given === host || given.includes("@") ? given : `${given}@${host}`,
    matching: {
      slotConstraint: config.expr("NEGOTIATOR_SLOT_CONSTRAINT"),
      jobConstraint: config.expr("NEGOTIATOR_JOB_CONSTRAINT"),
      preJobRank: config.expr("NEGOTIATOR_PRE_JOB_RANK"),
      postJobRank: config.expr("NEGOTIATOR_POST_JOB_RANK"),
    },
    sharing: sharingRulesOf(config),
    preemption: {
      isConsidered: config.boolean("NEGOTIATOR_CONSIDER_PREEMPTION"),
      isEarly: config.boolean("NEGOTIATOR_CONSIDER_EARLY_PREEMPTION"),
      takesSeveral: config.boolean("ALLOW_PSLOT_PREEMPTION"),
      requirements: config.expr("PREEMPTION_REQUIREMENTS"),
      rank: config.expr("PREEMPTION_RANK"),
    },
    holdBack: {
      afterMs: 1000 * config.number("KUNTUR_HOLD_BACK_SECONDS"),
      maxFraction: config.number("KUNTUR_HOLD_BACK_MAX_FRACTION"),
    },
  };
}
